"""The `resize` and `crop` commands."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from resizecli.batch.job import EVERY_OTHER, NamedRequest
from resizecli.cli import options
from resizecli.cli.options import combine, gather
from resizecli.cli.usage import EVERYDAY, Choice, Command, Parsed, option
from resizecli.errors import RequestError
from resizecli.filters.curves import NAMES
from resizecli.formats.catalog import split_suffix
from resizecli.ops.resize import requests
from resizecli.ops.resize.parsing import parse_gravity, parse_margin
from resizecli.ops.resize.requests import Box, Corners, Crop, Region, Request, Resize, Size

Builder = Callable[[Resize, Region | None], Request]  # Completes a request, with a table's region if there is one.

GEOMETRY, FINISHING, FILTERING, VALUES = "Geometry", "Finishing", "Filtering", "Values"
_TABLE = click.Path(exists=True, dir_okay=False)
_FILTER = Choice(requests.FILTERS)

_GEOMETRIES = ("sizes", "spacing", "roi", "rois", "crop", "trim", "trim_tolerance", "margin", "reorient")
_NOT_WITH_REFERENCE = (
    *_GEOMETRIES,
    "fit",
    "no_enlarge",
    "gravity",
    "gravities",
    "like",
    "coords",
    "border",
    "rounding",
)


class _Filters(Choice):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return ",".join([Choice.convert(self, name.strip(), param, ctx) for name in value.split(",")])


_sizing = combine(
    option("-s", "--size", "sizes", group=EVERYDAY, multiple=True, type=Parsed(Size.parse, "SIZE"),
           help="800x600 or 800 (a box), 800x, x600, 50%, or 256x256x64 (a volume). Repeat it for several sizes."),
    option("--fit", group=EVERYDAY, type=Choice(requests.FITS), metavar="MODE",
           help="inside the box, outside it, cover (crop to it), contain (pad to it) or fill (stretch).  "
                "[default: inside]"),
    option("--no-enlarge", group=EVERYDAY, is_flag=True, help="Leave smaller pictures at their size."),
)  # fmt: skip

_resampling = combine(
    option("--gravity", group=GEOMETRY, type=Parsed(parse_gravity, "SIDE|X%,Y%|auto"),
           help="What a crop keeps, or where a padded picture sits: a side such as top or southwest, a focal point, "
                "or auto to choose by content.  [default: centre]"),
    option("--gravities", group=GEOMETRY, type=_TABLE, metavar="TABLE",
           help="Exceptions for some files: CSV with file,x,y in percent, or file,gravity."),
    option("--trim", group=FINISHING, is_flag=True, help="First remove a plain or transparent border."),
    option("--trim-tolerance", group=FINISHING, metavar="PERCENT",
           help="How far that border may differ from the corners' colour.  [default: 5]"),
    option("--sharpen", group=FINISHING, metavar="AMOUNT[,SIGMA]",
           help="Sharpen the result with an unsharp mask; 0.5 is moderate.  [default SIGMA: 0.6 pixels]"),
    option("--margin", group=FINISHING, type=Parsed(parse_margin, "N|N%"),
           help="Pad every side with --fill, inside the size asked for."),
    option("--crop", group=GEOMETRY, type=Parsed(Box.parse, "WxH[+X+Y]"), help="Crop after resizing."),
    option("--spacing", group=GEOMETRY, type=Parsed(requests.parse_spacing, "X[xYxZ]"),
           help="Instead of -s: an exact voxel size, as in 1mm or 0.5x0.5x2um. --fit fill keeps the extent instead.  "
                "[default unit: the file's]"),
    option("--annotations", group=GEOMETRY, nargs=2, type=click.Path(readable=False), metavar="IN.json OUT.json",
           help="Write the COCO file that matches the results."),
    option("--normalized", group=GEOMETRY, is_flag=True, help="The table holds fractions of the picture's sides."),
    option("--fill", group=GEOMETRY, type=Parsed(requests.parse_fill, "VALUE"),
           help="For what lies outside the picture: a number, one for each channel, or a colour.  "
                "[default: --background if given, or no-data, or 0]"),
    option("--filter", group=FILTERING, type=_Filters(requests.FILTERS), metavar="NAME",
           help=f"{', '.join(NAMES)}; or one for each axis, as in cubic,cubic,nearest.  "
                "[default: lanczos; linear for measurements, such as scans and heights]"),
    option("--labels", group=FILTERING, is_flag=True, help="For masks: keep ids and the palette, and invent no value."),
    option("--like", group=FILTERING, type=Choice(requests.LIKES), metavar="NAME",
           help=f"Reproduce another library: {', '.join(requests.LIKES)}."),
    option("--linear-light", group=FILTERING, is_flag=True, help="Filter in linear light."),
    option("--full-decode", group=FILTERING, is_flag=True, help="Use no reduced decode and no stored level."),
    option("--antialias/--no-antialias", group=FILTERING, default=None,
           help="Widen the filter when shrinking.  [default: on]"),
    option("--down-filter", group=FILTERING, type=_FILTER, metavar="NAME", help="The filter of axes that shrink."),
    option("--up-filter", group=FILTERING, type=_FILTER, metavar="NAME", help="The filter of the other axes."),
    option("--cubic-a", group=FILTERING, type=float, metavar="A", help="The cubic's parameter.  [default: -0.5]"),
    option("--coords", group=FILTERING, type=Choice(requests.COORDS), metavar="RULE",
           help=f"{', '.join(requests.COORDS)}.  [default: half-pixel]"),
    option("--rounding", group=FILTERING, type=Choice(requests.ROUNDINGS), metavar="RULE",
           help=f"For nearest: {', '.join(requests.ROUNDINGS)}.  [default: half-up]"),
    option("--border", group=FILTERING, type=Choice(requests.BORDERS), metavar="RULE",
           help="replicate, constant (--fill), renormalize, reflect or wrap.  [default: replicate]"),
    option("--color", group=VALUES, type=Choice(["rgb", "gray"], grey="gray"), metavar="rgb|gray",
           help="Force the channels."),
    option("--dtype", group=VALUES, type=Choice(requests.DTYPES), metavar="TYPE",
           help="Change the type and keep the values: uint8, int16, float32 and so on."),
    option("--range", group=VALUES, type=Parsed(requests.parse_range, "LO:HI|auto"),
           help="Map this span of values to the type's full span. 0.5%:99.5% gives it as percentiles."),
    option("--mean", group=VALUES, metavar="M[,M,M]",
           help="Write floats: scale values to 0 to 1, and subtract this, for all channels or for each."),
    option("--std", group=VALUES, metavar="S[,S,S]", help="Then divide by this, as torchvision's Normalize does."),
    option("--clip", group=VALUES, is_flag=True, help="Hold results between the source's least and greatest values."),
)  # fmt: skip


@click.command(
    cls=Command,
    examples=[
        (
            "A tree of photos, to fit 1024x1024. A rerun does only what changed",
            "resizecli resize photos/ -s 1024 -o web/",
        ),
        ("A square thumbnail", "resizecli resize cat.jpg -s 256 --fit cover -o cat.webp"),
        ("Two widths from one decode", "resizecli resize photos/ -s 640x -s 1280x -o 'web/{dir}/{stem}-{width}.webp'"),
        ("Product pictures, trimmed and padded, each within 200 kB",
         "resizecli resize in/ --trim -s 1600 --fit contain --margin 5% --background white --max-bytes 200k -o shop/"),
        ("A volume, to 1 mm voxels", "resizecli resize scan.nii.gz --spacing 1 -o iso.nii.gz"),
        ("Each mask, onto the grid of its scan",
         "resizecli resize masks/ --reference 'ct/{stem}.nii.gz' --labels -o aligned/"),
    ],
)  # fmt: skip
@_sizing
@options.writing(several_formats=True)
@options.max_bytes
@_resampling
@option("--reference", group=GEOMETRY, type=click.Path(readable=False), metavar="FILE",
        help="Instead of -s: resample onto this file's grid, in world space. It may be a template.")  # fmt: skip
@option("--roi", group=GEOMETRY, type=Parsed(Region.parse, "X0,Y0:X1,Y1"),
        help="Resize this region, in fractional pixel edges. A reversed pair flips.")  # fmt: skip
@option("--rois", group=GEOMETRY, type=_TABLE, metavar="TABLE", help="A region for each file, from CSV or COCO JSON.")
@options.sources
@options.reading
def resize(**flags: Any) -> None:
    """Resize pictures and volumes.

    SOURCE is a file, a folder or - for standard input. Sizes are width first.
    """
    if flags["reference"]:
        if other := next(filter(flags.get, _NOT_WITH_REFERENCE), None):
            flag = "--size" if other == "sizes" else "--" + other.replace("_", "-")
            raise RequestError(f"--reference decides the whole grid, so {flag} cannot apply", "leave one of them out")
    elif not any(map(flags.get, (*_GEOMETRIES, "select"))) and not re.search(r"\{[ztc][:}]", flags["output"] or ""):
        raise RequestError("no size is given", "pass -s, as in -s 800, -s 800x600 or -s 50%; -s 100% only converts")
    if flags["roi"] and flags["rois"]:
        raise RequestError("--roi and --rois both give the region", "give one of them")
    _execute(flags, flags["rois"], lambda resize, region: replace(resize, roi=region) if region else resize)


@click.command(
    cls=Command,
    examples=[
        ("One box", "resizecli crop scan.tif --box 512x512+100+50 -o detail.png"),
        ("The centre of each picture", "resizecli crop photos/ --box 1000x1000 -o centres/"),
        ("Every box of a table, by class",
         "resizecli crop images/ --boxes coco.json -s 224 -o 'crops/{name}/{stem}-{index}.png'"),
    ],
)  # fmt: skip
@option("--box", group=EVERYDAY, type=Parsed(Box.parse, "WxH+X+Y"),
        help="Or WxHxD+X+Y+Z. With no offset, it sits at --gravity.")  # fmt: skip
@option("--corners", group=EVERYDAY, type=Parsed(Corners.parse, "X0,Y0:X1,Y1"),
        help="Both are included. A reversed pair flips.")  # fmt: skip
@option("--boxes", group=EVERYDAY, type=_TABLE, metavar="TABLE",
        help="COCO JSON, or CSV with file and either x,y,width,height or x0,y0,x1,y1.")  # fmt: skip
@option("--tile", group=EVERYDAY, type=Parsed(Box.parse, "WxH[xD]"),
        help="Cover the source with tiles of this size. Templates gain {x} and {y}.")  # fmt: skip
@option("--overlap", group=GEOMETRY, type=click.IntRange(min=0), metavar="N",
        help="The pixels that neighbouring tiles share.  [default: 0]")  # fmt: skip
@option("--overhang", group=EVERYDAY, type=Choice(requests.OVERHANGS), metavar="error|fill|clip",
        help="For a box that leaves the picture.  [default: error; fill with --fill]")  # fmt: skip
@_sizing
@options.writing(several_formats=True)
@options.max_bytes
@option("--canvas", group=GEOMETRY, type=Parsed(Box.parse, "WxH+X+Y"),
        help="Place the crop at that offset in a filled canvas.")  # fmt: skip
@_resampling
@options.sources
@options.reading
def crop(**flags: Any) -> None:
    """Cut boxes out of pictures and volumes, and perhaps resize them.

    SOURCE is a file, a folder or - for standard input. Coordinates are x first, in the picture as displayed.
    """
    if (given := sum(flags[name] is not None for name in ("box", "corners", "boxes", "tile"))) != 1:
        raise RequestError(f"a crop needs one kind of box, but has {given}", "give --box, --corners, --boxes or --tile")
    if flags["overlap"] is not None and not flags["tile"]:
        raise RequestError("--overlap is between tiles, but --tile is not given", "pass --tile, or leave it out")
    if flags["tile"]:  # It stands for the first tile. A source that is smaller than that is padded.
        flags |= {"box": flags["tile"], "overhang": flags["overhang"] or "fill"}
    _execute(flags, flags["boxes"], partial(_crop, flags), crops=True)


def _crop(flags: Mapping[str, Any], resize: Resize, region: Region | None) -> Crop:
    return gather(Crop, {**flags, "fill": resize.fill, "gravity": resize.gravity, "region": region, "resize": resize})


def _fill(flags: Mapping[str, Any], crops: bool) -> Any:
    """--background stands in for --fill, but only where something may be padded: a plain resize stays plain."""
    pads = flags["fit"] == "contain" or crops or any(map(flags.get, ("reference", "margin", "crop", "border", "like")))
    return flags["background"] if flags["fill"] is None and pads else flags["fill"]


def _execute(flags: Mapping[str, Any], table: str | None, build: Builder, crops: bool = False) -> None:
    """Results from a table are numbered in their names if they are `crops`, or if some file has several."""
    from resizecli.batch.commands.base import ResizeCommand

    if flags["normalized"] and table is None and not flags["gravities"]:
        hint = "pass --boxes, --rois or --gravities, or leave it out"
        raise RequestError("--normalized describes a table, but none is given", hint)
    usual = _sized(flags, crops)
    sized = {EVERY_OTHER: usual}
    if flags["gravities"]:
        from resizecli.cli.tables.gravities import read_gravities

        exceptions = read_gravities(flags["gravities"], flags["normalized"])
        sized |= {file: _sized({**flags, "gravity": gravity}, crops) for file, gravity in exceptions.items()}
    command = ResizeCommand(read=options.read_options(flags), write=options.write_options(flags))
    if flags.get("reference"):
        from resizecli.batch.commands.regrid_spec import RegridCommand

        command = RegridCommand(read=command.read, write=command.write, reference=flags["reference"])
    if table is None:
        whole = {file: [it._replace(request=build(it.request, None)) for it in each] for file, each in sized.items()}
        if flags.get("tile"):
            from resizecli.batch.commands.tiling import tiled

            command, whole = tiled(command, flags, whole)
        options.execute(command, flags, whole if len(whole) > 1 else whole[EVERY_OTHER])
    else:
        by_file = _from_table(table, flags, sized, build)
        numbered = crops or any(len(each) > len(usual) for each in by_file.values())
        options.execute(command, flags, by_file, numbered)


def _sized(flags: Mapping[str, Any], crops: bool) -> list[NamedRequest]:
    """Make a Resize for each size."""
    sized, shared = [], {**flags, "stages": requests.stages_for(flags), "fill": _fill(flags, crops)}
    steps, unit = flags["spacing"] or (None, None)
    shared |= {"spacing": steps, "spacing_unit": unit}
    for size in flags["sizes"] or [None]:
        name = str(size) if size else "x".join(f"{step:g}" for step in steps or ()) + (unit or "").replace("µ", "u")
        sized.append(NamedRequest(gather(Resize, {**shared, "size": size}), {"size": name} if name else {}))
    return sized


def _like(resize: Resize, size: tuple[int, ...] | None) -> Resize:
    """A row from a run's report gives the size, unless the flags do."""
    return replace(resize, size=Size(size), fit="fill") if size and not (resize.size or resize.spacing) else resize


def _from_table(
    path: str,
    flags: Mapping[str, Any],
    sized: Mapping[str, Sequence[NamedRequest]],
    build: Builder,
) -> dict[str, list[NamedRequest]]:
    from resizecli.batch.schedule.naming import safe_name
    from resizecli.cli.report import remark
    from resizecli.cli.tables.boxes import read_table

    table = read_table(path, flags["normalized"])
    for text in () if flags["quiet"] else table.notes:
        click.echo(remark(path, text), err=True)
    by_file: dict[str, list[NamedRequest]] = {}
    for file, rows in table.rows.items():
        stem = split_suffix(os.path.basename(file))[0]
        size = table.sizes.get(file)
        for index, row in enumerate(rows):
            fields = {"index": str(index), "name": safe_name(row.name or f"{stem}-{index}")}
            by_file.setdefault(file, []).extend(
                NamedRequest(
                    build(_like(each.request, row.size), row.region), {**each.fields, **fields}, row.page, size
                )
                for each in sized.get(file, sized[EVERY_OTHER])
            )
    return by_file
