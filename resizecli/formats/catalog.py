"""What each format is called and what it can hold. No array library is imported here."""

from typing import NamedTuple

EFFORTS = ("fast", "best")
_EIGHT, _SIXTEEN = ("uint8",), ("uint8", "uint16")
_GRAY_RGB = ("gray", "rgb")


class Format(NamedTuple):
    name: str
    title: str
    suffixes: tuple[str, ...]  # The first is the usual one.
    module: str  # In this package.
    extra: str | None = None  # The extra that installs its codec.
    dtypes: tuple[str, ...] | None = None  # Narrowest first. None is every type.
    colors: tuple[str, ...] | None = _GRAY_RGB  # None is a bare array, whose values are never converted.
    alpha: bool = True
    frames: bool = False  # An animation, with its delays.
    volumes: bool = False  # Any axes before Y and X.
    pages: bool = False  # Several arrays of different sizes.
    carries: tuple[str, ...] = ()  # Fields of `Metadata`.
    lossy: bool = False  # Unless asked otherwise.
    lossless: bool = True  # If asked.
    compressions: tuple[str, ...] = ()  # For `--compression`, where the module does not check it.
    max_side: int | None = None
    streams: bool = False  # Read and written by region. Such a module opens the file itself.


# fmt: off
FORMATS = {row.name: row for row in (
    Format("jpeg", "JPEG", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), "jpeg.codec", dtypes=_EIGHT,
           colors=("gray", "rgb", "cmyk"), alpha=False, carries=("icc", "exif", "xmp", "iptc", "dpi", "text"),
           lossy=True, lossless=False, max_side=65500),
    Format("png", "PNG", (".png", ".apng"), "png.container", dtypes=_SIXTEEN, colors=("gray", "rgb", "palette"),
           frames=True, carries=("icc", "cicp", "exif", "xmp", "dpi", "text"), max_side=1_000_000,
           compressions=("none", "deflate", *EFFORTS, *"0123456789")),
    Format("webp", "WebP", (".webp",), "webp", dtypes=_EIGHT, colors=("rgb",), frames=True,
           carries=("icc", "exif", "xmp"), lossy=True, compressions=EFFORTS, max_side=16383),
    Format("avif", "AVIF", (".avif", ".avifs"), "heif.avif", dtypes=_SIXTEEN, frames=True,
           carries=("icc", "cicp", "exif", "xmp"), lossy=True, compressions=EFFORTS, max_side=32768),
    Format("heic", "HEIC", (".heic", ".heif", ".hif"), "heif.heic", extra="heic", dtypes=_SIXTEEN, pages=True,
           carries=("icc", "cicp", "exif", "xmp"), lossy=True, compressions=EFFORTS, max_side=16384),
    Format("gif", "GIF", (".gif",), "gif", dtypes=_EIGHT, colors=("gray", "rgb", "palette"), frames=True,
           carries=("text",), max_side=65535),
    Format("bmp", "BMP", (".bmp", ".dib"), "bmp", dtypes=_EIGHT, colors=("gray", "rgb", "palette"), carries=("dpi",)),
    Format("pnm", "PNM", (".pnm", ".ppm", ".pgm", ".pbm"), "pnm", dtypes=_SIXTEEN, alpha=False),
    Format("pfm", "PFM", (".pfm",), "pnm", dtypes=("float32",), alpha=False),
    Format("tiff", "TIFF", (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf", ".ome.btf", ".tf8"), "tiff",
           colors=("gray", "rgb", "cmyk", "lab", "palette", "data"), volumes=True, pages=True,
           carries=("icc", "exif", "xmp", "iptc", "dpi", "text"), streams=True),
    Format("nifti", "NIfTI", (".nii", ".nii.gz"), "nifti.nifti", colors=None, volumes=True, carries=("text",),
           streams=True),
    Format("npy", "NumPy", (".npy",), "npy", colors=None, volumes=True, streams=True),
    Format("zarr", "Zarr", (".zarr", ".ome.zarr"), "zarr.store", extra="zarr", colors=None, volumes=True,
           carries=("text",), streams=True),
)}
# fmt: on

PYRAMID_SUFFIXES = (".npz", ".json")  # Beside TIFF: a whole pyramid, and the manifest of a file per level.

_BY_SUFFIX = {suffix: row for row in FORMATS.values() for suffix in row.suffixes}
_DOUBLE_SUFFIXES = tuple(suffix for suffix in _BY_SUFFIX if suffix.count(".") == 2)


def split_suffix(name: str) -> tuple[str, str]:
    """A file name's stem and its suffix, with the dot and as spelled. `.nii.gz` and `.ome.tif` count as one."""
    dot = name.rfind(".")
    if name.lower().endswith(_DOUBLE_SUFFIXES):
        dot = name.rfind(".", 0, dot)
    return (name[:dot], name[dot:]) if dot > 0 else (name, "")


def format_for_suffix(suffix: str) -> Format | None:
    """The format of a suffix in any letter case, with or without its dot."""
    return _BY_SUFFIX.get("." + suffix.lower().removeprefix("."))


def suffix_for(name: str) -> str | None:
    """The suffix that `--format NAME` gives. NAME is a format's name or one of its suffixes."""
    name = name.lower().removeprefix(".")
    if name in FORMATS:
        return FORMATS[name].suffixes[0]
    return f".{name}" if f".{name}" in _BY_SUFFIX else None
