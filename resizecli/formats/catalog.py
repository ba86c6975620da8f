"""How to recognise each format, and what it can do. A format is a row here and a module. NumPy is not imported."""

from dataclasses import replace
from typing import NamedTuple

from resizecli.errors import FormatError
from resizecli.formats.options import WriteOptions

EFFORTS = ("fast", "best")
_EIGHT, _SIXTEEN = ("uint8",), ("uint8", "uint16")
_GRAY_RGB = ("gray", "rgb")
_CHROMAS = ("444", "420")
_SLIDES = (".svs", ".scn", ".ndpi", ".bif", ".qptiff", ".ptif")
_BOTH_KINDS = ("laplacian", "gaussian")


class Format(NamedTuple):
    name: str
    title: str
    suffixes: tuple[str, ...]  # The first is the usual one.
    module: str  # In this package. `formats.interface` says what it defines.
    signature: bytes | None = None  # A regular expression that the start of a file matches.
    markers: tuple[str, ...] = ()  # For a format that is a folder: it holds one of these files.
    extra: str | None = None  # The extra that installs its codec.
    pictures: bool = True  # False: it holds only pyramids, so walks and `--format` do not know it.
    writable: bool = True
    reads_regions: bool = False  # Part of a file can be read without the rest.
    writes_regions: bool = False  # A file is written without holding all of its pixels.
    dtypes: tuple[str, ...] | None = None  # Narrowest first. None is every type.
    bit_depths: tuple[int, ...] = (8,)  # Those of its unsigned `dtypes`, ascending.
    # The most bits, lossy and lossless, that a source in this format keeps. Few programs read more than `bit_depths`.
    own_depths: tuple[int, int] | None = None
    colors: tuple[str, ...] | None = _GRAY_RGB  # None is a bare array, whose values are never converted.
    alpha: bool = True
    frames: bool = False  # An animation, with its delays.
    volumes: bool = False  # Any axes before Y and X.
    names_axes: bool = True  # False: what its axes are can only be guessed.
    pages: bool = False  # Several arrays of different sizes.
    # Fields of `Metadata`; "keywords" if its text has keys; and the header's "calibration" and "nodata".
    carries: tuple[str, ...] = ()
    maker_notes: bool = True  # False: writing moves EXIF's tables, and a maker note's offsets would not survive that.
    lossy: bool = False  # Unless asked otherwise.
    lossless: bool = True  # If asked.
    chromas: tuple[str, ...] = ()  # For `--chroma`.
    quantises: bool = False  # It takes `--palette`.
    progressive: bool = False  # It takes `--progressive`.
    own_color: bool = False  # It always states its colour space, so EXIF's is not heeded.
    compressions: tuple[str, ...] = ()  # For `--compression`, where the module does not check it.
    raw_suffixes: tuple[str, ...] = ()  # Of a format that writes regions: those that mean no compression.
    max_side: int | None = None
    bands: bool = False  # A file can hold one signed band of a Laplacian pyramid exactly.
    pyramids: tuple[str, ...] = ()  # The kinds of pyramid that one file can hold whole.

    # A module that is `Gathering`, where a source may be several files.
    gathers: str | None = None
    by_content: bool = False  # Its files are often saved without its suffix, so a walk looks inside others.
    result_suffix: str | None = None  # If it is not `writable`: that of its results in a folder.

    @property
    def is_folder(self) -> bool:
        return bool(self.markers)

    def heeded(self, options: WriteOptions) -> WriteOptions:
        """The options less those that this format ignores, which are no reason to compress a picture again."""
        return replace(
            options,
            palette=options.palette if self.quantises else None,
            chroma=options.chroma if options.chroma in self.chromas else None,
            progressive=options.progressive and self.progressive,
        )


# In the order in which signatures are tried.
# fmt: off
FORMATS = {row.name: row for row in (
    Format("jpeg", "JPEG", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), "jpeg.codec", rb"\xff\xd8\xff",
           dtypes=_EIGHT, own_depths=(12, 16), colors=("gray", "rgb", "cmyk"), alpha=False,
           carries=("icc", "exif", "xmp", "iptc", "dpi", "aspect", "text"), lossy=True, lossless=False,
           chromas=_CHROMAS, progressive=True, max_side=65500),
    Format("png", "PNG", (".png", ".apng"), "png.container", rb"\x89PNG\r\n\x1a\n",
           dtypes=_SIXTEEN, bit_depths=(8, 16), colors=("gray", "rgb", "palette"), frames=True,
           carries=("icc", "cicp", "gamma", "exif", "xmp", "iptc", "dpi", "aspect", "text", "keywords"),
           max_side=1_000_000, compressions=("none", "deflate", *EFFORTS, *"0123456789"), quantises=True, bands=True,
           progressive=True),
    Format("webp", "WebP", (".webp",), "webp", rb"RIFF....WEBP",
           dtypes=_EIGHT, colors=("rgb",), frames=True, carries=("icc", "exif", "xmp"), lossy=True,
           chromas=("420",), compressions=EFFORTS, max_side=16383),
    # A list of brands, of four bytes each, in which the version is zero and the next box starts with zeros.
    Format("avif", "AVIF", (".avif", ".avifs"), "heif.avif", rb"....ftyp(........([^\0]...)*)?avi[fs]",
           dtypes=_SIXTEEN, bit_depths=(8, 10, 12), frames=True, carries=("icc", "cicp", "exif", "xmp", "aspect"),
           lossy=True, chromas=_CHROMAS, own_color=True, compressions=EFFORTS, max_side=32768),
    Format("heic", "HEIC", (".heic", ".heif", ".hif"), "heif.heic", rb"....ftyp(........([^\0]...)*)?(he[iv]|m[is]f1)",
           extra="heic", dtypes=_SIXTEEN, bit_depths=(8, 10, 12), pages=True, lossy=True, chromas=_CHROMAS,
           carries=("icc", "cicp", "exif", "xmp", "aspect"), own_color=True, compressions=EFFORTS, max_side=16384),
    Format("jxl", "JPEG XL", (".jxl",), "jxl", rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n",
           dtypes=_SIXTEEN, bit_depths=(8, 10, 12, 16), carries=("icc", "exif", "xmp"), lossy=True, chromas=("444",),
           own_color=True, compressions=EFFORTS),
    # These have their mark far in, after bytes that may look like the start of any format below.
    Format("mrc", "MRC", (".mrc", ".mrcs"), "voxels.mrc", rb"(?!.{344}n\+1).{208}MAP[ \0][D\x11\0]",
           reads_regions=True, writes_regions=True, colors=None, volumes=True, raw_suffixes=(".mrc", ".mrcs")),
    Format("dicom", "DICOM", (".dcm", ".dicom", ".ima"), "dicom.reader",
           rb".{128}DICM|\x08\0[\0\x05\x08]\0(UL|CS|[^\0]\0\0\0)", extra="dicom", writable=False, reads_regions=True,
           colors=None, volumes=True, gathers="dicom.series", by_content=True, result_suffix=".nii.gz"),
    Format("gif", "GIF", (".gif",), "gif", rb"GIF8[79]a",
           dtypes=_EIGHT, colors=("gray", "rgb", "palette"), frames=True, carries=("xmp", "aspect", "text"),
           quantises=True, max_side=65535),
    Format("bmp", "BMP", (".bmp", ".dib"), "bmp", rb"BM",
           dtypes=_EIGHT, colors=("gray", "rgb", "palette"), carries=("dpi",)),
    Format("pnm", "PNM", (".pnm", ".ppm", ".pgm", ".pbm"), "pnm", rb"P[1-6]",
           dtypes=_SIXTEEN, bit_depths=(8, 16), alpha=False, carries=("text",)),
    Format("pfm", "PFM", (".pfm",), "pnm", rb"P[Ff]", dtypes=("float32",), alpha=False),
    Format("tiff", "TIFF", (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf", ".ome.btf", ".tf8", *_SLIDES), "tiff",
           rb"II[*+]\0|MM\0[*+]", reads_regions=True, writes_regions=True,
           colors=("gray", "rgb", "cmyk", "lab", "palette", "data"), volumes=True, pages=True,
           carries=("icc", "exif", "xmp", "iptc", "dpi", "aspect", "text", "nodata"), maker_notes=False, bands=True,
           pyramids=_BOTH_KINDS),
    # The lengths of its two headers in either byte order, and gzip, which wraps no other format.
    Format("nifti", "NIfTI", (".nii", ".nii.gz"), "nifti.nifti",
           rb"\x5c\x01\0\0|\0\0\x01\x5c|\x1c\x02\0\0|\0\0\x02\x1c|\x1f\x8b", reads_regions=True, writes_regions=True,
           colors=None, volumes=True, carries=("text", "calibration", "labels"), bands=True, raw_suffixes=(".nii",)),
    Format("nrrd", "NRRD", (".nrrd", ".nhdr"), "voxels.nrrd", rb"NRRD000", gathers="voxels.text", reads_regions=True,
           writes_regions=True, colors=None, volumes=True, carries=("labels",), bands=True),
    Format("metaimage", "MetaImage", (".mha", ".mhd"), "voxels.metaimage", rb"(?=.*NDims\s*=)[\xef\xbb\xbf\w\s]+=",
           gathers="voxels.text", reads_regions=True, writes_regions=True, colors=None, volumes=True, bands=True,
           carries=("labels",), raw_suffixes=(".mhd",)),
    Format("npy", "NumPy", (".npy",), "npy", rb"\x93NUMPY", reads_regions=True, writes_regions=True,
           colors=None, volumes=True, names_axes=False, bands=True, raw_suffixes=(".npy",)),
    Format("zarr", "Zarr", (".zarr", ".ome.zarr"), "zarr", markers=("zarr.json", ".zgroup", ".zarray"),
           extra="zarr", reads_regions=True, writes_regions=True, colors=None, volumes=True,
           carries=("text", "nodata", "labels"), bands=True, pyramids=("gaussian",)),
    Format("npz", ".npz", (".npz",), "pyramid.npz", rb"PK", pictures=False, writes_regions=True,
           colors=None, volumes=True, compressions=("none", "deflate"), pyramids=_BOTH_KINDS),
    Format("json", "pyramid manifest", (".json",), "pyramid.levels", rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\0\s]*\{",
           pictures=False, writes_regions=True),
)}
# fmt: on

# Canon, Phase One, Olympus, Panasonic, Fujifilm, Minolta and Sigma. Other makers' files start as any TIFF does.
CAMERA_RAW = (
    rb"II\*\0....CR\x02|....ftypcrx |II....HEAPCCDR|(II\*\0....IIII|MM\0\*....MMMM)|IIR[OS]|MMOR|IIU\0"
    rb"|FUJIFILMCCD-RAW|\0MRM|FOVb"
)

PICTURE_FORMATS = tuple(row for row in FORMATS.values() if row.pictures)
FOLDER_FORMATS = tuple(row for row in FORMATS.values() if row.is_folder)
FOLDER_SUFFIXES = tuple(suffix for row in FOLDER_FORMATS for suffix in row.suffixes)
PYRAMID_SUFFIXES = tuple(suffix for row in FORMATS.values() if not row.pictures for suffix in row.suffixes)
DATA_SUFFIXES = {".mhd": ".raw", ".nhdr": ".raw.gz"}  # A header with the first suffix is written with a data file.
SCAN_SUFFIXES = tuple(suffix for name in ("nifti", "nrrd", "metaimage") for suffix in FORMATS[name].suffixes)

_BY_SUFFIX = {suffix: row for row in FORMATS.values() for suffix in row.suffixes}
_DOUBLE_SUFFIXES = tuple(suffix for suffix in _BY_SUFFIX if suffix.count(".") == 2)


def camera_raw() -> FormatError:
    return FormatError(
        "this is a camera raw file, which is not read", "develop it to TIFF or JPEG first, as darktable does"
    )


def split_suffix(name: str) -> tuple[str, str]:
    """A file name's stem and its suffix, with the dot and as spelled. `.nii.gz` and `.ome.tif` count as one."""
    dot = name.rfind(".")
    if name.lower().endswith(_DOUBLE_SUFFIXES):
        dot = name.rfind(".", 0, dot)
    return (name[:dot], name[dot:]) if dot > 0 else (name, "")


def data_path(path: str) -> str | None:
    """The data file that is written with a header at this path, if it has one."""
    suffix = DATA_SUFFIXES.get(path[path.rfind(".") :].lower())
    return suffix and path[: path.rfind(".")] + suffix


def format_for_suffix(suffix: str, pyramids: bool = False) -> Format | None:
    """The picture format of a suffix in any letter case, with or without its dot. `pyramids` admits their files."""
    row = _BY_SUFFIX.get("." + suffix.lower().removeprefix("."))
    return row if row and (row.pictures or pyramids) else None


def suffix_for(name: str) -> str | None:
    """The suffix that `--format NAME` gives. NAME is a picture format's name or one of its suffixes."""
    name = name.lower().removeprefix(".")
    if name in FORMATS and FORMATS[name].pictures:
        return FORMATS[name].suffixes[0]
    return f".{name}" if format_for_suffix(name) else None
