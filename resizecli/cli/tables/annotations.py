"""`--annotations`: a run that ends by writing the COCO file of its results, whether written now or up to date."""

import json
import os
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np

from resizecli.batch.commands.base import Command
from resizecli.batch.events import Event, Notice, Outcome, explain
from resizecli.batch.output import access, temporaries
from resizecli.batch.run import Run
from resizecli.batch.schedule.builder import Requests
from resizecli.batch.schedule.names import TableNames
from resizecli.batch.settings import Selection, Settings
from resizecli.cli.tables.boxes import file_key, read_coco, stated_size, table_text
from resizecli.cli.tables.shapes import Annotation, Movement, Shape
from resizecli.errors import RequestError, ResizeError
from resizecli.locations import is_url, local, refuse_url
from resizecli.ops.layout import Layout
from resizecli.ops.resize.geometry import lay_out
from resizecli.ops.resize.placement import FLIPS
from resizecli.ops.resize.requests import Crop, Request, scaling_of
from resizecli.sampling.presets import preset_for

_OF_THE_ORIGINAL = ("coco_url", "flickr_url", "path")  # Keys of an image that would lead a loader to the old picture.


class AnnotatedRun(Run):
    def __init__(
        self,
        tables: Sequence[str],
        command: Command,
        requests: Requests,
        selection: Selection,
        settings: Settings,
        numbered: bool = False,
    ) -> None:
        """`tables` are the other files that the run's options name."""
        assert settings.annotations
        self._given, self._target = settings.annotations
        _check_settings(settings, self._target, [self._given, *tables, *selection.sources, selection.files_from or ""])
        if getattr(command, "reference", None):
            raise RequestError("--annotations cannot follow --reference, which may rotate", "leave one of them out")
        with table_text(self._given) as text:
            self._document = read_coco(text)
            self._images, self._annotations = _indexed(self._document)
        kinds = self._document.get("categories") or ()
        self._keypoint_names = {str(kind.get("id")): kind.get("keypoints") for kind in kinds}
        super().__init__(command, requests, selection, settings, numbered)

        assert self.claims
        real = local.realpath(self._target)
        for path in (each.path for each in self.claims.inputs if each.is_folder or each.path.lower().endswith(".json")):
            if (real + "/").startswith(local.realpath(path) + "/") and not command.read.stack:
                raise RequestError(f"{self._target} is part of the input {path}", "choose another name for OUT.json")
        names = TableNames(self._images, command.read.labels)
        folders = (
            [selection.root] if selection.root else [it for it in selection.sources if is_url(it) or os.path.isdir(it)]
        )
        sources = [each.path for each in self.claims.inputs]
        self._listed = {path: found[0] for path in sources if (found := names.of(path, _names_of(path, folders)))}
        if sources and not self._listed:
            hint = "write each file_name relative to the source folder, or to --root"
            raise RequestError(f"{self._given} names none of the sources, such as {sources[0]}", hint)

    def events(self) -> Generator[Event, None, None]:
        results = list(self.skipped())
        with closing(super().events()) as events:
            for event in events:
                if isinstance(event, list):
                    results += [each for each in event if each.status in ("written", "skipped", "planned")]
                yield event
        by_source: dict[str, list[Outcome]] = {}
        for result in sorted(results, key=lambda each: (each.source, each.output)):
            by_source.setdefault(result.source, []).append(result)
        if unlisted := by_source.keys() - self._listed.keys():
            text = f"sources that {self._given} does not list, and so nor does {self._target}"
            yield Notice(f"{text}: {len(unlisted):,}, such as {min(unlisted)}", is_warning=True)
        if absent := self._images.keys() - self._listed.values():
            text = f"images of {self._given} that are not among the sources, and so not in {self._target}"
            yield Notice(f"{text}: {len(absent):,}, such as {min(absent)}", is_warning=True)

        described: list[tuple[Annotation, list[Annotation]]] = []
        for source in (each for each in by_source if each in self._listed):
            try:
                described += list(self._describe(self._images[self._listed[source]], by_source[source]))
            except ResizeError as error:
                yield [Outcome.failure(source, self._target, error)]
        if described and not self.settings.dry_run:
            try:
                _write(self._target, self._document | _numbered(described))
            except OSError as error:
                yield [Outcome.failure(self._given, self._target, explain(error, f"cannot write {self._target}: "))]

    def _describe(self, image: Annotation, results: list[Outcome]) -> Iterator[tuple[Annotation, list[Annotation]]]:
        """Each result as a COCO image, with its annotations."""
        assert self.claims
        if not all(each.geometry for each in results):
            raise ResizeError("the journal does not say where its results lie", "run again with --overwrite")
        displayed = tuple(results[0].geometry[0][:2])  # type: ignore[index]
        size, orientation = stated_size(image) or displayed, results[0].orientation or 1
        if size == displayed:
            orientation = 1
        elif size != displayed[::-1] or orientation < 5:  # Otherwise it was annotated before EXIF turned it.
            problem = "it is {}x{}, but {} says {}x{}".format(*displayed, self._given, *size)
            raise ResizeError(problem, "use the pictures that were annotated, without --no-orient, or correct the file")
        shapes = [self._shape(each, size) for each in self._annotations.get(str(image["id"]), [])]
        reaches = np.array([shape.reach for shape in shapes]).reshape(-1, 2, 2)
        kept = {key: value for key, value in image.items() if key not in _OF_THE_ORIGINAL}
        for result in results:
            assert result.output
            move = _movement(result, self.claims.request_at(result.output).request, orientation)
            corners = move(reaches)
            near = np.flatnonzero(((corners.max(1) >= move.lo - 1) & (corners.min(1) <= move.hi + 1)).all(1))
            folder = os.path.dirname(result.output) if self.root is None else self.root
            name, (width, height) = local.relpath(result.output, folder or "."), move.size
            moved = filter(None, (shapes[each].moved(move) for each in near))
            yield kept | {"file_name": name, "width": width, "height": height}, list(moved)

    def _shape(self, annotation: Annotation, size: Sequence[int]) -> Shape:
        try:
            return Shape(annotation, size, self._keypoint_names.get(str(annotation.get("category_id"))) or ())
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            problem = f"annotation {annotation.get('id')!r} of {self._given} cannot be moved: {error}"
            raise ResizeError(problem, "correct or remove it, and run again") from None


def _check_settings(settings: Settings, target: str, inputs: Sequence[str]) -> None:
    refuse_url(target)
    if settings.in_place or settings.output == "-":
        raise RequestError("--annotations needs results with names of their own", "pass -o with a file or a folder")
    if settings.shard:
        hint = "run the shards without it, and then once without --shard, which writes only the annotations"
        raise RequestError("--annotations writes one file for all the results, but --shard makes only some", hint)
    if not target.lower().endswith(".json") or os.path.isdir(target):
        raise RequestError(f"--annotations would write {target}, which is no JSON file", "give IN.json, then OUT.json")
    for path in inputs:
        with suppress(OSError):
            if os.path.samefile(path, target):
                raise RequestError(f"the output {target} is the input {path}", "choose another name for OUT.json")


def _indexed(document: Mapping[str, Any]) -> tuple[dict[str, Annotation], dict[str, list[Annotation]]]:
    """The images by name, and the annotations by image id."""
    images: dict[str, Annotation] = {}
    for image in document["images"]:
        if images.setdefault(name := file_key(str(image["file_name"])), image) is not image:
            raise RequestError(f"two images are named {name}", "merge them into one")
    annotations: dict[str, list[Annotation]] = {}
    for annotation in document["annotations"]:
        annotations.setdefault(str(annotation["image_id"]), []).append(annotation)
    return images, annotations


def _names_of(path: str, folders: Sequence[str]) -> list[str]:
    """What a table may call a source: its path from a source folder, or as it was typed, or else its own name."""
    relative = (local.relpath(path, folder) for folder in folders)
    within = [name for name in relative if name.split("/")[0] not in (".", "..")]
    return [local.normpath(path), *(within or [os.path.basename(path)])]


def _movement(result: Outcome, request: Request, orientation: int) -> Movement:
    assert result.geometry
    source, size, scale, offset = (np.array(each[:2]) for each in result.geometry)
    ends = np.sort([offset, offset + scale * source], axis=0)
    lo, hi = ends.clip(*_without_padding(request, result.geometry[0], size, scale)).round(6)
    flips = np.array(FLIPS[orientation][:2])
    scale, offset = np.where(flips, -scale, scale), offset + flips * scale * source
    ties = np.sign(scale) if isinstance(request, Crop) else np.where(flips, -1, 1)  # A crop flips before it is resized.
    return Movement(orientation > 4, scale, offset, lo, hi, size.tolist(), ties.tolist())


def _without_padding(request: Request, source: Sequence[int], size: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The two corners of a result, less any padding. Padding round a crop hides what the source has there."""
    resize, crop = scaling_of(request), request if isinstance(request, Crop) else None
    if resize.fit == "contain" or resize.margin or resize.crop or (crop and crop.canvas):
        layout = Layout((*source[::-1], 1), np.dtype(np.uint8), -4 if len(source) > 2 else None)
        with suppress(RequestError):
            axes = lay_out(crop, resize, preset_for(resize.like, resize.antialias, resize.coords), layout, True)[:2]
            factors = [axis.scaled / abs(axis.hi - axis.lo) for axis in axes]
            # After --trim the source is another size, and what the padding hides is plain border.
            if [axis.total for axis in axes] == size.tolist() and np.allclose(factors, abs(scale), rtol=0.01):
                return np.array([(axis.rows.start + axis.shift, axis.rows.stop + axis.shift) for axis in axes]).T
    return np.array([(0, 0), size])


def _numbered(described: list[tuple[Annotation, list[Annotation]]]) -> dict[str, list[Annotation]]:
    """Ids stay as they are unless some image has several results. Then all are new, and `source_id` holds the old."""
    renumbers = max(Counter(str(image["id"]) for image, _ in described).values()) > 1
    images: list[Annotation] = []
    annotations: list[Annotation] = []
    for image, own in described:
        images.append(image | {"id": len(images) + 1, "source_id": image["id"]} if renumbers else image)
        for each in own:
            ids = {"id": len(annotations) + 1, "image_id": len(images), "source_id": each.get("id")}
            annotations.append(each | ids if renumbers else each)
    return {"images": images, "annotations": annotations}


def _write(path: str, document: Mapping[str, Any]) -> None:
    """Whole or not at all. A file that already has this content keeps its time."""
    content, target = json.dumps(document, separators=(",", ":")).encode() + b"\n", local.realpath(path)
    with suppress(FileNotFoundError), open(target, "rb") as old:
        if old.read(len(content) + 1) == content:
            return
    name = temporaries.name_beside(target)
    try:
        with temporaries.create(name) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            access.copy_mode(target, name)
        os.replace(name, target)
    finally:
        temporaries.remove(name)
