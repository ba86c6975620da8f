"""The `pyramid`, `reconstruct` and `blend` commands."""

import math
import os
from dataclasses import replace
from typing import Any

import click

from resizecli.batch.commands.pyramid_specs import (
    SHEET_ONLY,
    BlendCommand,
    PyramidCommand,
    ReconstructCommand,
    check_output,
)
from resizecli.batch.schedule.naming import Template
from resizecli.cli import options
from resizecli.cli.usage import EVERYDAY, Choice, Command, Parsed, option
from resizecli.formats.catalog import format_for_suffix, split_suffix
from resizecli.locations import local, refuse_url
from resizecli.ops.pyramid.request import BORDERS, KINDS, PRESETS, PyramidRequest

PRESET = "Reproducing a library"


def _gains(text: str) -> tuple[float, ...]:
    try:
        gains = tuple(map(float, text.split(",")))
    except ValueError:
        gains = (math.nan,)
    if not all(map(math.isfinite, gains)):
        raise ValueError(f"{text!r} is not a list of numbers, such as 2,1.5,1")
    return gains


def _preview(text: str) -> str:
    """A file's name or a template; a folder mirrors the sources."""
    refuse_url(text)
    suffix = split_suffix(os.path.basename(text))[1]
    if not suffix or os.path.isdir(text):
        return local.join(text, "{dir}", "{stem}.png")
    row = format_for_suffix(suffix)
    if row is None or row.colors is None or "level" in Template(text).fields:
        raise ValueError(f"{text!r} is not the name of one picture, such as sheet.png or 'sheets/{{stem}}.jpg'")
    return text


levels = option(
    "--levels", group=EVERYDAY, type=click.IntRange(min=1), metavar="N",
    help="Resolutions, the full one included.  [default: halve while the shorter side stays at least 16]",
)  # fmt: skip
volume = option("--volume", group=EVERYDAY, is_flag=True, help="Halve depth too, once the voxels are about cubic.")


@click.command(
    cls=Command,
    examples=[
        ("Five levels, and a sheet that shows them", "resizecli pyramid a.jpg --levels 5 -o a.tif --preview a.png"),
        ("A PNG for each band, to edit and then reconstruct", "resizecli pyramid a.jpg -o 'bands/{level}.png'"),
        ("A slide for QuPath", "resizecli pyramid a.tif --kind gaussian --compression jpeg -o a.ome.tif"),
        ("A multiscale volume", "resizecli pyramid stack.tif --kind gaussian --volume -o stack.ome.zarr"),
    ],
)  # fmt: skip
@option("--kind", group=EVERYDAY, type=Choice(KINDS), metavar="laplacian|gaussian",
        help="Bands that rebuild the picture exactly, or the picture at each size.  [default: laplacian]")  # fmt: skip
@levels
@volume
@option("--labels", group=EVERYDAY, is_flag=True,
        help="For masks: each voxel is the commonest id of its block. Implies --kind gaussian.")  # fmt: skip
@option("--preview", group=EVERYDAY, type=Parsed(_preview, "FILE"),
        help="Write a contact sheet, with or without -o. Several sources need a folder or a template.")  # fmt: skip
@option("--like", group=PRESET, type=Choice(PRESETS), default="opencv", metavar="opencv|acl",
        help="Bit for bit OpenCV's pyrDown and pyrUp, or Arm's CLLaplacianPyramid.  [default: opencv]")  # fmt: skip
@option("--border", group=PRESET, type=Choice(BORDERS), metavar="replicate|constant",
        help="For --like acl.  [default: replicate]")  # fmt: skip
@option("--fill", group=PRESET, type=click.IntRange(0, 255), metavar="VALUE",
        help="The constant border's value.  [default: 0]")  # fmt: skip
@options.sources
@options.reading
@options.writing("npz")
def pyramid(preview: str | None, **flags: Any) -> None:
    """Split pictures and volumes into Laplacian or Gaussian pyramids.

    OUT ending in .tif or .npz holds a whole pyramid. A template with {level} gives a file for each level.
    """
    if flags["labels"]:
        if flags["kind"] == "laplacian" or flags["like"] == "acl":
            raise click.UsageError("--labels keeps ids, which bands and Arm's blur cannot; drop --kind and --like")
        flags["kind"] = "gaussian"
    request, write = options.gather(PyramidRequest, flags), options.write_options(flags)
    # What no source could be written as is bad usage, and is said once.
    out = flags["output"] or ""
    suffix = f".{flags['format']}" if flags["format"] else split_suffix(os.path.basename(out))[1].lower()
    if preview and not (out or flags["in_place"]):
        if flags["format"]:
            raise click.UsageError("--format is for the pyramid that -o names; give --preview a name with that suffix")
        flags["output"], preview = preview, SHEET_ONLY
    elif ((row := format_for_suffix(suffix)) or suffix == ".npz") and (flags["format"] or not os.path.isdir(out)):
        by_level = "level" in Template(out).fields
        check_output(request, row.name if row else "npz", by_level, replace(write, suffix=suffix))
    options.execute(
        PyramidCommand(read=options.read_options(flags), write=write, request=request, preview=preview), flags
    )


@click.command(
    cls=Command,
    examples=[
        ("The picture again, exactly", "resizecli reconstruct a.tif -o again.png"),
        ("Sharpen: strengthen the two finest bands", "resizecli reconstruct a.tif --gains 2,1.5 -o sharp.jpg"),
        ("From levels that were edited", "resizecli reconstruct bands/manifest.json -o edited.png"),
    ],
)
@option("--gains", group=EVERYDAY, type=Parsed(_gains, "G,G,..."),
        help="Scale the bands, finest first; the rest keep 1. Above 1 sharpens, and below 1 smooths.")  # fmt: skip
@options.sources
@options.writing()
def reconstruct(gains: tuple[float, ...] | None, **flags: Any) -> None:
    """Rebuild pictures from Laplacian pyramids.

    A SOURCE is the .tif, the .npz or the .json manifest that `pyramid` wrote, edited or not.
    """
    command = ReconstructCommand(
        read=options.read_options(flags), write=options.write_options(flags), gains=gains or ()
    )
    options.execute(command, flags)


@click.command(
    cls=Command,
    examples=[("Join two pictures without a seam", "resizecli blend a.jpg b.jpg --mask mask.png -o joined.jpg")],
)
@click.argument("a", type=click.Path(readable=False))
@click.argument("b", type=click.Path(readable=False))
@option("--mask", group=EVERYDAY, required=True, type=click.Path(readable=False), metavar="FILE",
        help="White selects A; black or transparent selects B. It is resized to fit them.")  # fmt: skip
@levels
@volume
@options.reading
@options.writing()
def blend(a: str, b: str, mask: str, **flags: Any) -> None:
    """Join two pictures through a mask, band by band.

    Coarse features are mixed over a long distance and fine ones over a short one, so that no seam shows.
    """
    if "-" in (b, mask):
        raise click.UsageError("only A may be standard input; give B and --mask as files")
    if flags["scheduler"]:  # Workers have working directories of their own.
        b, mask = local.abspath(b), local.abspath(mask)
    read, write = options.read_options(flags), options.write_options(flags)
    command = BlendCommand(read=read, write=write, b=b, mask=mask, request=options.gather(PyramidRequest, flags))
    options.execute(command, {**flags, "sources": (a,)})
