"""A store of several images as one result: an image with its labels, or a plate with all of its fields.

The command's handler outlines each image as if it were a source of its own.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from resizecli.backends.base import Array
from resizecli.backends.plan import Gather, Picks, Plan
from resizecli.batch.commands.handler import Handler, OutputFile, Result, block_bytes_for, pixel_bytes
from resizecli.batch.job import NamedRequest
from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.options import WriteOptions
from resizecli.formats.pyramid.arrays import naming
from resizecli.formats.reader import Members, Reader
from resizecli.formats.records import MemberRecord
from resizecli.image.header import Header
from resizecli.locations import local, locate
from resizecli.ops.resize.requests import Request, Resize, scaling_of
from resizecli.ops.resize.routine import Scene
from resizecli.ops.routine import Call, Input, Routine
from resizecli.sampling.tables import picks


class _Image(NamedTuple):
    path: str  # Within the store.
    reader: Reader
    result: Result
    onto_grid: Plan = ()  # Takes labels to the grid of their image.


def outline(handler: Handler, reader: Reader, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
    members = reader.members
    assert members
    if (
        format != reader.format
        or handler.command.read.page is not None
        or not fields.isdisjoint(handler.command.part_fields)
    ):
        if members.is_plate:
            raise FormatError(
                "it is a plate, which only one Zarr store can hold",
                f"write x.ome.zarr, or give one of its images, such as {local.join(members.root, members.paths[0])}",
            )
        return handler.outline(_alone(reader), request, format, fields)

    groups: dict[str, Any] = {}
    images = list(_images(handler, reader, request, "", groups))
    first, *others = images
    headers = [_as_member(image, header, groups) for image in images for header in image.result.files[0].headers]
    extras = [extra for image in images for extra in _left_out(image)]
    notes = [note for image in images for note in (*image.reader.notes, *image.result.files[0].notes)]
    own, *previews = first.result.files
    file = replace(own, headers=headers, encode=partial(_encode, len(own.headers)), extras=list(dict.fromkeys(extras)))
    file.notes = [note for note in dict.fromkeys(notes) if note not in reader.notes]

    def compute(arrays: Sequence[Array], reduction: int) -> Routine[list[list[Array]]]:
        pixels, *beside = yield from first.result.compute(arrays, reduction)
        for image in others:
            array = yield Input(partial(_array, handler, image))
            if image.onto_grid:
                array = yield Call(image.onto_grid, array)
            pixels = [*pixels, *(yield from image.result.compute([array], 1))[0]]
        return [pixels, *beside]

    memory = first.result.memory + sum(image.result.memory + 2 * pixel_bytes(image.reader.headers) for image in others)
    previews = [replace(each, encode=partial(_encode_preview, each, own, file), extras=()) for each in previews]
    return Result([file, *previews], compute, memory, block_bytes=block_bytes_for(reader))


def _images(
    handler: Handler, reader: Reader, request: NamedRequest, prefix: str, groups: dict[str, Any]
) -> Iterator[_Image]:
    """The reader's own image comes first. The attributes of the groups that list them are added to `groups`."""
    if handler.command.read.axes and reader.members and not reader.members.is_plate:
        reader = _alone(reader)  # The axes that were given are the image's, and its labels may have others.
    members = reader.members
    groups |= {prefix + path: stated for path, stated in members.groups.items()} if members else {}
    if members and members.is_plate:
        for path in members.paths:
            with naming(path):
                field = handler.open(locate(local.join(members.root, path)), request)
                yield from _images(handler, field, request, f"{path}/", groups)
        return
    result = handler.outline(_alone(reader), request, reader.format, frozenset())
    if result.revise:  # Its labels must follow what it chooses.
        handler.settle(reader, result)
    yield _Image(prefix[:-1], reader, result)
    if members:
        for path in members.paths:
            with naming(path):
                yield _labels(handler, members, path, _Image(prefix, reader, result), request)


def _labels(handler: Handler, members: Members, path: str, image: _Image, request: NamedRequest) -> _Image:
    command, cut, wanted = handler.command, cast(Plan, ()), image.reader.headers[0]
    select = tuple(each for each in command.read.select or () if each[0] != "C")  # Labels serve every channel.
    read = replace(command.read, nodata=None, labels=True, select=select)
    handler = replace(command, read=read, write=command.write.for_labels()).handler()
    if request.request:
        request = NamedRequest(_for_labels(request.request), companion=request.companion)
    stored = handler.open(locate(local.join(members.root, path)), request)
    reader, own = _alone(stored), stored.headers[0]
    tables, shape = {}, list(own.shape)
    if any(own.length(letter) != wanted.length(letter) for letter in "XYZ"):
        for letter in set("XYZ") & set(own.axes):
            axis = own.axes.index(letter) - len(own.axes)
            tables[axis], shape[axis] = _nearest(own, wanted, letter), wanted.length(letter)
    if request.request:  # Stages may have chosen a part of the image, or a gravity.
        (chosen,) = cast(Sequence[Scene], image.result.compute)
        request, cut, shape[-3:-1] = NamedRequest(_for_labels(chosen.request)), chosen.cut, chosen.layout.shape[-3:-1]
    reader.headers = [own._replace(shape=tuple(shape), grid=wanted.grid, labels=True)]
    result = handler.outline_labels(reader, request, image.result)
    file, levels = result.files[0], image.result.files[0].headers
    file.headers = [header._replace(grid=level.grid) for header, level in zip(file.headers, levels, strict=True)]
    file.notes = ()
    onto_grid = (Gather(tables, np.zeros(shape[-1], own.dtype)),) if tables else ()
    return _Image(image.path + path, stored, result, onto_grid + cut)


def _for_labels(request: Request) -> Request:
    """The same geometry, with nothing that changes a value. What is padded gets the id 0."""
    unset: Any = dict.fromkeys(("filter", "down_filter", "up_filter", "cubic_a", "antialias", "fill", "color"))
    unset |= dict.fromkeys(("premultiply", "dtype", "range"))
    scaling = replace(scaling_of(request), **unset, labels=True, stages=(), linear_light=False, clip=False)
    if isinstance(request, Resize):
        return scaling
    return replace(request, resize=scaling, fill=None, overhang="fill" if request.fill else request.overhang)


def _nearest(labels: Header, image: Header, letter: str) -> Picks:
    """For each sample of the image along this axis, the label that lies there. Without spacings, both span the same."""
    had, centres = labels.length(letter), np.arange(image.length(letter)) + 0.5
    places, theirs, ours = centres * had / len(centres), labels.grid, image.grid
    if had > 1 and theirs and ours and theirs.unit == ours.unit and letter in theirs.corner and letter in ours.corner:
        places = (ours.corner[letter] + centres * ours.spacing[letter] - theirs.corner[letter]) / theirs.spacing[letter]
    index = np.floor(places + 1e-6).astype(int)
    return picks(np.where((index >= 0) & (index < had), index, -1), had)


def _alone(reader: Reader) -> Reader:
    alone = copy.copy(reader)
    alone.members = None
    return alone


def _array(handler: Handler, image: _Image) -> Array:
    return image.reader.array() if image.result.files[0].headers[0].labels else handler.arrays(image.reader, 1)[0]


def _as_member(image: _Image, header: Header, groups: dict[str, Any]) -> Header:
    return header.with_record(header.record(MemberRecord)._replace(path=image.path, groups=groups))


def _left_out(image: _Image) -> list[str]:
    extras, members = image.result.files[0].left_out(image.reader), image.reader.members
    return [extra for extra in extras if not (members and extra == members.title)]


def _encode(kept: int, file: OutputFile, target: Any, options: WriteOptions) -> Sequence[str]:
    """Only the first `kept` arrays outlive their writing, so that a plate holds the spools of few fields at once."""
    warnings: list[str] = []
    pictures = file.fitted(options, warnings)
    del file.pixels[kept:]
    return list(dict.fromkeys(warnings + files.module_of(file.format).write(target, pictures, options)))


def _encode_preview(
    preview: OutputFile, first: OutputFile, store: OutputFile, file: OutputFile, target: Any, options: WriteOptions
) -> Sequence[str]:
    """It shows the first image, and looks for the pixels in that image's own file."""
    first.pixels = store.pixels[: len(first.headers)]
    return preview.encode(file, target, options)
