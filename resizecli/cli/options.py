"""Each shared flag, declared once.

A writing command is decorated with `sources`, `reading` and `writing` as it needs them, gathers what they pass in
`**flags`, builds its Command with `read_options(flags)` and `write_options(flags)`, and ends with `execute`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, get_args

import click

from resizecli.batch.job import NamedRequest
from resizecli.batch.settings import Selection, Settings
from resizecli.cli.usage import ENCODING, EVERYDAY, OUTPUTS, READING, RUNNING, SOURCES, Choice, Parsed, option
from resizecli.errors import RequestError
from resizecli.formats.catalog import PICTURE_FORMATS, format_for_suffix, split_suffix, suffix_for
from resizecli.formats.options import Policy, ReadOptions, WriteOptions
from resizecli.machine import parse_bytes
from resizecli.ops.resize.parsing import parse_orientation, parse_positions, parse_spacing, rgba_of

if TYPE_CHECKING:
    from resizecli.batch.commands.base import Command

T = TypeVar("T")
Decorator = Callable[[Any], Any]


def combine(*decorators: Decorator) -> Decorator:
    """One decorator for several, listed in the order that --help shows them."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text.lower()):
        raise ValueError(f"{text!r} is not a device; choose auto, cpu, cuda or cuda:N")
    return text.lower()


def _colour(text: str) -> str:
    try:
        rgba_of(text)
    except RequestError:
        raise ValueError(f"{text!r} is not a colour, such as black or '#ff8000'") from None
    return text


def _colour_count(text: str) -> int:
    if not (text.isdecimal() and 2 <= int(text) <= 256):
        raise ValueError(f"{text!r} is not a number of colours from 2 to 256; name the sources before --palette")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ValueError(f"{text!r} is not K/N with K from 0 to N-1, as in 0/4")
    return int(match[1]), int(match[2])


def _memory(text: str) -> int:
    if (count := parse_bytes(text)) < 1024:
        raise ValueError(f"{text} is less than 1K; give a unit, as in 512M or 4G")
    return count


def _pixel_count(text: str) -> int:
    if not re.fullmatch(r"\d[\d_]*\.?\d*([eE]\+?\d\d?)?", text) or float(text) < 1:
        raise ValueError(f"{text!r} is not a number of pixels, such as 50000000 or 5e7")
    return int(float(text))


def _file_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmg])(i?))?b?", text.strip().lower())
    if (
        not match
        or (count := round(float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " "))) < 1
    ):
        raise ValueError(f"{text!r} is not a number of bytes, such as 200k or 1.5M")
    return count


def _block(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d{0,8}(x[1-9]\d{0,8}){1,2}", text.lower()):
        raise ValueError(f"{text!r} is not WxH or WxHxD, such as 512x512 or 128x128x64")
    return tuple(map(int, text.lower().split("x")))


class _Format(Choice):
    """A format's name as typed, and its quality or None."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        name, colon, quality = value.partition(":")
        name = super().convert(name.removeprefix("."), param, ctx)
        if colon and not (quality.isdecimal() and 1 <= int(quality) <= 100):
            self.fail(f"{quality!r} is not a quality from 1 to 100, as in avif:60", param, ctx)
        return name, int(quality) if colon else None


_FORMAT_NAMES = sorted(
    {name.removeprefix(".") for row in PICTURE_FORMATS if row.writable for name in (row.name, *row.suffixes)}
)
_INDEX = click.IntRange(min=0)

source_arguments = click.argument("sources", nargs=-1, metavar="SOURCE...", type=click.Path(readable=False))

sources = combine(
    source_arguments,
    option("--files-from", group=SOURCES, type=click.Path(readable=False), metavar="FILE",
           help="Take the paths listed in FILE, one a line; - is standard input."),
    option("-0", "--null", group=SOURCES, is_flag=True, help="That list is separated by NUL, as from find -print0."),
    option("--root", group=SOURCES, type=click.Path(exists=True, file_okay=False), metavar="FOLDER",
           help="Mirror listed files from this folder down."),
    option("--include", group=SOURCES, multiple=True, metavar="GLOB", help="Take only files that match. Repeatable."),
    option("--exclude", group=SOURCES, multiple=True, metavar="GLOB", help="Pass over files and folders that match."),
)  # fmt: skip

max_pixels = option(
    "--max-pixels", group=RUNNING, type=Parsed(_pixel_count, "N"),
    help="Refuse inputs and outputs above this width x height.  [default: 1e10]",
)  # fmt: skip

reading = combine(
    option("--no-orient", "orient", group=READING, flag_value=False, default=True,
           help="Use the stored orientation, not EXIF's."),
    option("--page", group=READING, type=_INDEX, metavar="N", help="Take one page or frame, from 0."),
    option("--series", group=READING, type=_INDEX, metavar="N", help="Take one series, from 0."),
    option("--select", group=READING, type=Parsed(parse_positions, "t=N,c=N"),
           help="Take one position on these axes, from 0."),
    option("--reorient", group=READING, type=Parsed(parse_orientation, "RAS"),
           help="Permute and flip the voxel axes to run toward these sides. Nothing moves in world space."),
    option("--axes", group=READING, type=Parsed(str.upper, "AXES"), help="Override the file's axes, as in ZCYX."),
    option("--stack", group=READING, is_flag=True, help="Read a folder of slices as one volume."),
    option("--source-spacing", group=READING, type=Parsed(parse_spacing, "X[xYxZ]"),
           help="The voxel size of sources that do not state one, as in 0.5um or 0.5x0.5x2um."),
    option("--nodata", group=READING, type=float, metavar="VALUE|nan",
           help="The stored value that means no data. It is left out of the filter.  [default: as the file declares]"),
)  # fmt: skip

encoding = combine(
    option("--quality", group=EVERYDAY, type=click.IntRange(1, 100), metavar="N",
           help="From 1 to 100, for lossy formats.  [default: 85 for JPEG, and its equivalent elsewhere]"),
    option("--lossless", group=ENCODING, is_flag=True, help="Keep every value in WebP, AVIF, HEIC and JPEG XL."),
    option("--progressive", group=ENCODING, is_flag=True, help="Write progressive JPEG."),
    option("--compression", group=ENCODING, metavar="NAME|LEVEL",
           help="fast or best trades time for size in PNG, WebP, AVIF, HEIC, JPEG XL, TIFF, .nii.gz and Zarr. "
                "best also makes JPEG smaller. PNG and .nii.gz take 0 to 9 or none. TIFF takes none, deflate, zstd, "
                "lzw, packbits or jpeg; Zarr none, zstd or blosc; and .npz none or deflate."),
    option("--chroma", group=ENCODING, type=Choice(["444", "420"]), metavar="444|420",
           help="Full or halved colour detail.  [default: 444 for AVIF, and for JPEG from quality 90]"),
    option("--palette", group=ENCODING, type=Parsed(_colour_count, "[N]"), is_flag=False, flag_value="256",
           help="Write a PNG or GIF of at most N colours, or 256."),
    option("--depth", group=ENCODING, type=click.Choice([8, 10, 12, 16]), metavar="8|10|12|16",
           help="Scale unsigned samples to this many bits, so that white stays white."),
    option("--zarr-chunks", group=ENCODING, type=Parsed(_block, "WxH[xD]"),
           help="The chunks of a Zarr result.  [default: 1024x1024, or 256x256x16 for a volume]"),
    option("--zarr-shards", group=ENCODING, type=Parsed(_block, "WxH[xD]"),
           help="Pack the chunks of a Zarr result into files of this shape."),
    option("--ngff", group=ENCODING, type=Choice(["0.4", "0.5"]), metavar="0.4|0.5",
           help="The version of OME-Zarr.  [default: the source's, or 0.5]"),
    option("--dpi", group=ENCODING, type=click.FloatRange(0, 1e6, min_open=True), metavar="N",
           help="State this resolution."),
    option("--metadata", group=ENCODING, type=Choice(get_args(Policy)), metavar="safe|no-location|all|none",
           help="safe keeps colour, resolution, time, camera, author and rights. "
                "no-location keeps all but any location.  [default: safe]"),
    option("--srgb", group=ENCODING, is_flag=True, help="Convert colours to sRGB."),
    option("--background", group=ENCODING, type=Parsed(_colour, "COLOUR"),
           help="What shows through in a format without alpha.  [default: white]"),
)  # fmt: skip

max_bytes = option(
    "--max-bytes", group=ENCODING, type=Parsed(_file_size, "SIZE"),
    help="Use the highest quality, up to --quality, whose file fits. 200k is 200,000 bytes.",
)  # fmt: skip

device = option(
    "--device", group=RUNNING, type=Parsed(_device, "auto|cpu|cuda[:N]"), default="auto", envvar="RESIZECLI_DEVICE",
    help="auto uses a GPU when the job repays its start-up. Also RESIZECLI_DEVICE.  [default: auto]",
)  # fmt: skip


def writing(*extra_formats: str, several_formats: bool = False) -> Decorator:
    """Every flag about outputs and running. `extra_formats` are the command's own values of --format."""
    names, text = [*_FORMAT_NAMES, *extra_formats], "Write this format, such as jpg, png, webp, avif or tif."
    format = option("--format", group=EVERYDAY, type=Choice(names), metavar="SUFFIX", help=text)
    if several_formats:
        format = option("--format", "formats", group=EVERYDAY, multiple=True, type=_Format(names), metavar="SUFFIX",
                        help=f"{text} Repeat it for several. avif:60 sets that format's quality.")  # fmt: skip
    return combine(
        option("-o", "--output", group=EVERYDAY, type=click.Path(readable=False), metavar="OUT",
               help="A file, a folder, - for standard output, or a template such as 'web/{dir}/{stem}-{width}.webp'."),
        format,
        option("-n", "--dry-run", group=EVERYDAY, is_flag=True, help="Only print what would be written."),
        encoding,
        option("--overwrite", group=OUTPUTS, is_flag=True,
               help="Rewrite every output, even one that is up to date, edited, or not from resizecli."),
        option("--in-place", group=OUTPUTS, is_flag=True, help="Instead of -o: replace each source with its result."),
        option("--discard-extras", group=OUTPUTS, is_flag=True,
               help="Let --in-place lose what a result cannot carry, such as a motion photo's video."),
        option("--prune", group=OUTPUTS, is_flag=True,
               help="Delete the unedited outputs in OUT that this command no longer makes."),
        option("--keep-times", group=OUTPUTS, is_flag=True, help="Give each result its source's modification time."),
        device,
        option("-j", "--jobs", group=RUNNING, type=click.IntRange(min=1), metavar="N",
               help="Workers.  [default: the CPUs that this process may use]"),
        option("--memory", group=RUNNING, type=Parsed(_memory, "SIZE"),
               help="Budget for pixels in flight, such as 512M.  [default: half of what is available]"),
        max_pixels,
        option("--shard", group=RUNNING, type=Parsed(_shard, "K/N"), help="Take the K-th of N shares, from 0."),
        option("--scheduler", group=RUNNING, metavar="ADDRESS", help="Run on a Dask cluster; local starts one."),
        option("--json", group=RUNNING, is_flag=True, help="One line of JSON for each result, on standard output."),
        option("-q", "--quiet", group=RUNNING, is_flag=True, help="Errors only."),
        option("-v", "--verbose", group=RUNNING, is_flag=True, help="Each file, the device and why it was chosen."),
    )  # fmt: skip


def gather(kind: type[T], flags: Mapping[str, Any]) -> T:
    """Make a record from the flags that are named as its fields and were given."""
    return kind(**{name: flags[name] for name in kind.__annotations__ if flags.get(name) is not None})


def read_options(flags: Mapping[str, Any]) -> ReadOptions:
    # Elsewhere the globs choose whole files, and must not change what the journal knows a result by.
    globs = (flags.get("include") or (), flags.get("exclude") or ())
    steps, unit = flags.get("source_spacing") or (None, None)
    flags = {**flags, "source_spacing": steps, "source_unit": unit}
    return gather(ReadOptions, {**flags, "slices": globs if flags.get("stack") else None})


def _check_zarr_flags(flags: Mapping[str, Any]) -> None:
    chunks, shards = flags.get("zarr_chunks"), flags.get("zarr_shards")
    if shards and flags["ngff"] == "0.4":
        raise RequestError("NGFF 0.4 has no shards", "drop --zarr-shards, or pass --ngff 0.5")
    if shards and chunks and any(whole % part for whole, part in zip(shards, chunks, strict=False)):
        raise RequestError(
            "a shard must hold whole chunks", "make each side of --zarr-shards a multiple of the chunk's"
        )
    names = [name for name in (flags.get("format"), *dict(flags.get("formats", ()))) if name]
    suffixes = [suffix_for(name) or name for name in names] or [split_suffix(flags["output"] or "")[1]]
    if all((row := format_for_suffix(suffix, pyramids=True)) and not row.is_folder for suffix in suffixes):
        raise RequestError("--zarr-chunks, --zarr-shards and --ngff are for Zarr results", "write .ome.zarr")


def write_options(flags: Mapping[str, Any]) -> WriteOptions:
    if flags.get("zarr_chunks") or flags.get("zarr_shards") or flags.get("ngff"):
        _check_zarr_flags(flags)
    qualities: dict[str, int | None] = {}
    for name, quality in flags.get("formats", ()):
        row = format_for_suffix(suffix_for(name) or "")
        if quality and not (row and row.lossy):
            raise RequestError(f"--format {name}:{quality} gives a quality, but {name} has none", f"write {name} alone")
        if row and qualities.setdefault(row.name, quality) != quality:
            raise RequestError(f"--format gives {row.title} two qualities", "give it once")
    return gather(WriteOptions, {**flags, "qualities": tuple(sorted(each for each in qualities.items() if each[1]))})


def execute(
    command: "Command",
    flags: Mapping[str, Any],
    requests: Sequence[NamedRequest] | Mapping[str, Sequence[NamedRequest]] | None = None,
    numbered: bool = False,
) -> NoReturn:
    """Run the command over the sources, report, and exit. `requests` are for every source, or by its relative path."""
    from resizecli.batch.run import Run
    from resizecli.cli.report import report

    selection = gather(Selection, flags)
    formats = (flags["format"],) if flags.get("format") else tuple(dict(flags.get("formats", ())))
    settings = gather(Settings, {**flags, "formats": formats, "metadata_given": flags["metadata"] is not None})
    if settings.output == "-" and flags["json"] and not settings.dry_run:
        raise click.UsageError("--json and -o - would share standard output; write the picture to a file")
    start: Callable[..., Run] = Run
    if settings.annotations:
        from resizecli.cli.tables.annotations import AnnotatedRun

        start = partial(AnnotatedRun, [flags[name] for name in ("boxes", "rois", "gravities") if flags.get(name)])
    run = start(command, [NamedRequest()] if requests is None else requests, selection, settings, numbered)
    click.get_current_context().exit(report(run, flags["json"], flags["quiet"], flags["verbose"]))
