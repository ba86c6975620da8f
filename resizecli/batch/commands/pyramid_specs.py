"""The commands that work with pyramids, and their options. No array library is imported here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from resizecli.batch.commands.base import Command
from resizecli.errors import RequestError
from resizecli.formats.catalog import FORMATS, PYRAMID_SUFFIXES
from resizecli.formats.options import WriteOptions
from resizecli.ops.pyramid.request import PyramidRequest

SHEET_ONLY = ""  # As `preview`: OUT itself is the contact sheet, and the pyramid is not kept.


@dataclass(frozen=True, kw_only=True)
class PyramidCommand(Command):
    request: PyramidRequest
    preview: str | None = None

    handler_name = "pyramid.Decomposer"
    part_fields = ("level",)
    default_suffix = ".tif"
    output_suffixes: ClassVar[Mapping[str, str]] = {".npz": "npz"}

    def names_parts(self) -> bool:
        return bool(self.preview)


@dataclass(frozen=True, kw_only=True)
class ReconstructCommand(Command):
    gains: tuple[float, ...] = ()

    handler_name = "reconstruct.Rebuilder"
    default_suffix = ".tif"
    source_suffixes = (".tif", ".tiff", *PYRAMID_SUFFIXES)

    def inputs(self, source: str) -> Sequence[str]:
        """The levels that a manifest lists."""
        from resizecli.formats.pyramid.listing import level_paths  # Other commands need not load its parser.

        return level_paths(source) if source.lower().endswith(FORMATS["json"].suffixes) else ()


@dataclass(frozen=True, kw_only=True)
class BlendCommand(Command):
    """Its source is A."""

    b: str
    mask: str
    request: PyramidRequest

    handler_name = "blend.Blender"

    def inputs(self, source: str) -> Sequence[str]:
        return self.b, self.mask


@dataclass(frozen=True, kw_only=True)
class FuseCommand(Command):
    """Its source is the first picture."""

    others: tuple[str, ...]
    by: str = "exposure"

    handler_name = "fuse.Fuser"

    def inputs(self, source: str) -> Sequence[str]:
        return self.others


def check_output(request: PyramidRequest, format: str, by_level: bool, options: WriteOptions) -> None:
    """Refuse what no picture's pyramid could be written as."""
    row, kind = FORMATS[format], request.kind
    if kind == "laplacian" and (options.compression == "jpeg" or row.lossy):
        raise RequestError(
            f"{row.title if row.lossy else 'JPEG compression'} is lossy, and bands must be kept exactly",
            "write .tif or .npz, or a .png for each {level}; --preview shows the bands",
        )
    if by_level:
        if not row.pictures:
            raise RequestError(f"{row.title} holds a whole pyramid", "leave {level} out, or write .npy")
        if kind == "laplacian" and not row.bands:
            raise RequestError(f"{row.title} would clip the bands, which are signed", "write .png, .tif or .npy levels")
    elif kind not in row.pyramids:
        raise RequestError(
            f"one {row.title} file cannot hold a {kind.title()} pyramid",
            "write .tif or .npz, or a file for each level, as in -o 'out/{stem}-{level}.png'",
        )
    elif options.suffix.startswith(".ome.") and not row.is_folder:
        if kind == "laplacian":
            raise RequestError("OME-TIFF holds no bands", "pass --kind gaussian, or end its name in .tif")
        if request.volume:
            raise RequestError("each level of an OME-TIFF has every plane", "drop --volume, or write .ome.zarr")
