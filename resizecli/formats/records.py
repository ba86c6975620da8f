"""What only one format reads and writes, kept in `Header.records`.

A record is a named tuple with a default for every field. `--metadata safe` and `none` reset each field that is not
marked. A field `dtype` names the type for which the record's display settings hold. A record that is listed in `STORED`
also travels in a pyramid's manifest, so its fields are JSON values and keep their names.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from resizecli.image.header import Byte
from resizecli.image.samples import Color

_T = TypeVar("_T")
Technical = Annotated[_T, "none", "safe"]  # About the pixels or their storage, and so always kept.
Safe = Annotated[_T, "safe"]
EMPTY: Mapping[str, Any] = {}
_Row = tuple[float, float, float]
_Row4 = tuple[float, float, float, float]


def filtered(record: Any, policy: str) -> Any:
    """The record as `--metadata safe` or `none` keeps it."""
    marks = type(record).__annotations__
    kept = {
        name: value for name, value in record._asdict().items() if policy in getattr(marks[name], "__metadata__", ())
    }
    return type(record)(**kept)


class TiffRecord(NamedTuple):
    dialect: Technical[str | None] = None  # tifffile's name for it, or "plain".
    compression: Technical[int] = 1
    tiled: Technical[bool] = False
    model: Technical[Color | None] = None  # That of the first samples, where extra channels follow them.
    rgb: Technical[bool] = False  # How older manifests state the model "rgb".
    alpha_at: Technical[int | None] = None  # Among the stored samples, where extra channels follow alpha.
    calibrated: Technical[bool] = False  # It states a slope and intercept.
    inverted: Technical[bool] = False  # Displayed with zero as white.
    premultiplied: Technical[bool] = False


class GeoRecord(NamedTuple):
    """A GeoTIFF's place on a map. Whatever moves the pixels leaves the step from their grid to the map alone."""

    from_grid: Safe[tuple[float, ...]] = ()  # A 4x4 affine, row by row.
    keys: Safe[tuple[Annotated[int, range(2**16)], ...]] = ()  # With the next two, the coordinate system.
    numbers: Safe[tuple[float, ...]] = ()
    names: Safe[str] = ""


class ImageJRecord(NamedTuple):
    settings: Technical[Mapping[str, str | float | bool]] = EMPTY
    dtype: Technical[str | None] = None
    info: str | None = None
    labels: tuple[str, ...] = ()


class OmeRecord(NamedTuple):
    name: Safe[str | None] = None
    date: Safe[str | None] = None
    description: str | None = None
    times: Technical[Mapping[str, Mapping[str, str]]] = EMPTY  # By the frame's index, attributes of its planes.


class NiftiRecord(NamedTuple):
    """Fields have their names in NIfTI's header, up to `version`."""

    intent_code: Technical[int] = 0
    intent_p1: Technical[float] = 0
    intent_p2: Technical[float] = 0
    intent_p3: Technical[float] = 0
    intent_name: Safe[str] = ""
    dim_info: Technical[Byte] = 0
    toffset: Technical[float] = 0
    slice_start: Technical[int] = 0
    slice_end: Technical[int] = 0
    slice_code: Technical[int] = 0
    slice_duration: Technical[float] = 0
    qform_code: Technical[int] = 0
    sform_code: Technical[int] = 0
    version: Technical[int] = 1
    dtype: Technical[str | None] = None
    display: Technical[tuple[float, float]] = (0, 0)
    lengths: Technical[tuple[int, ...]] = ()  # With `directions`, the slices that the slice timing is about.
    directions: Technical[tuple[_Row, _Row, _Row] | None] = None
    # The two forms may lead to different spaces. Whatever moves the voxels leaves this step between them alone.
    to_qform: Technical[tuple[_Row4, _Row4, _Row4, _Row4] | None] = None
    extensions: tuple[tuple[int, bytes], ...] = ()


class NrrdRecord(NamedTuple):
    space: Technical[str] = "left-posterior-superior"  # The one in which it is written. Empty if it has no name.
    kind: Technical[str] = ""  # Of the components.
    frame: Technical[tuple[float, ...]] = ()  # From the components' axes to the space's.
    own_frame: Technical[bool] = False  # The components are directions, and not in LPS as other formats have them.
    meanings: Technical[tuple[str, ...]] = ()  # Whole lines, as are the last two: gradients, and segments' values.
    unit: Safe[str] = ""  # Of the values.
    segment_names: Safe[tuple[str, ...]] = ()
    notes: tuple[str, ...] = ()


class MetaImageRecord(NamedTuple):
    compressed: Technical[bool] = False
    notes: tuple[str, ...] = ()  # Whole lines.


class MrcRecord(NamedTuple):
    imod_origin: Technical[bool] = False  # The origin is stored with the opposite sign.
    comments: tuple[str, ...] = ()


class NpyRecord(NamedTuple):
    dtype: Technical[str | None] = None  # "uint8", if that stands for booleans.


class _Limits(NamedTuple):
    min: float | None = None
    max: float | None = None


class OmeroChannel(NamedTuple):
    """This and the next two have NGFF's names for their fields. A header's channels hold the rest."""

    active: bool = True
    inverted: bool | None = None
    family: Literal["linear", "polynomial", "exponential", "logarithmic"] | None = None
    coefficient: float | None = None
    window: _Limits | None = None


class _OmeroDefaults(NamedTuple):
    model: Literal["color", "colour", "greyscale", "grayscale", "rgb"] | None = None
    defaultT: int | None = None
    defaultZ: int | None = None


class Omero(NamedTuple):
    channels: tuple[OmeroChannel, ...] = ()
    rdefs: _OmeroDefaults | None = None


class LabelColor(NamedTuple):
    value: float
    rgba: tuple[Byte, Byte, Byte, Byte] | None = None


class ZarrRecord(NamedTuple):
    version: Technical[str] = "0.5"
    name: Safe[str | None] = None
    time_start: Technical[float] = 0
    dtype: Technical[str | None] = None
    omero: Technical[Omero | None] = None
    shown_depth: Technical[float | None] = None  # Where the slice that is shown first lies along z.
    label_colors: Technical[tuple[LabelColor, ...] | None] = None
    label_properties: Safe[tuple[Mapping[str, Any], ...] | None] = None


class MemberRecord(NamedTuple):
    """Where a result goes in a store. Arrays with the same path are the levels of one image, finest first."""

    path: Technical[str] = ""
    groups: Technical[Mapping[str, Any]] = EMPTY  # As in `reader.Members`.
    is_pyramid: Technical[bool] = False  # It is meant for a viewer, and so gets a display range.


class PnmRecord(NamedTuple):
    maxval: Technical[Annotated[int, range(1, 2**16)]] = 0xFFFF


STORED: dict[str, Any] = {
    "tiff": TiffRecord,
    "geo": GeoRecord,
    "imagej": ImageJRecord,
    "ome": OmeRecord,
    "nifti": NiftiRecord,
    "nrrd": NrrdRecord,
    "metaimage": MetaImageRecord,
    "mrc": MrcRecord,
    "npy": NpyRecord,
    "zarr": ZarrRecord,
    "pnm": PnmRecord,
}
