"""`load`."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Literal, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from resizecli.api import keywords, tensors
from resizecli.api.arrays import Array, backend_for, in_keywords, python_notation
from resizecli.api.exchange import Tensor, callers_stream, writable
from resizecli.api.keywords import LoadKeywords
from resizecli.backends.base import Backend
from resizecli.backends.cpu import threads as cpu_threads
from resizecli.batch.commands.base import ResizeCommand
from resizecli.batch.commands.resize import Resizer
from resizecli.batch.job import NamedRequest
from resizecli.errors import RequestError, ResizeError
from resizecli.formats.catalog import FOLDER_SUFFIXES
from resizecli.formats.fitted import as_numbers
from resizecli.formats.jpeg import nvjpeg
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.locations import Piped, locate
from resizecli.ops import normalize
from resizecli.ops.layout import Layout
from resizecli.ops.resize.requests import Region, Resize, Size
from resizecli.ops.routine import run_together

T = TypeVar("T", bound=Tensor)
Options = TypeVar("Options", ReadOptions, WriteOptions)
Source = str | os.PathLike[str] | bytes | bytearray | memoryview
Sources = list[Any] | tuple[Source, ...]  # A list's type is open, since a list of str is no list of Source.
Shapes = Sequence[int] | Sequence[Sequence[int]] | None

_GPU_BATCH = 64  # Files that are open together.
_AS_STORED = Resize()
_split = lru_cache(maxsize=64)(normalize.split)


# fmt: off
@overload
def load(source: Source | Sources, shape: Shapes = ..., *, out: T, stack: bool = ...,
         **options: Unpack[LoadKeywords]) -> T: ...
@overload
def load(source: Source, shape: Shapes = ..., *, stack: bool = ...,
         **options: Unpack[LoadKeywords]) -> NDArray[Any]: ...
@overload
def load(source: Sources, shape: Shapes = ..., *, stack: Literal[True],
         **options: Unpack[LoadKeywords]) -> NDArray[Any]: ...
@overload
def load(source: Sources, shape: Shapes = ..., *, stack: Literal[False] = ...,
         **options: Unpack[LoadKeywords]) -> list[NDArray[Any]]: ...
# fmt: on
def load(source: Any, shape: Shapes = None, *, out: Any = None, stack: bool = False, **options: Any) -> Any:
    """Read a file of any format as the command does, and resize it. A list of files is read on threads.

    Pictures come upright, and a JPEG is decoded at reduced size where the result allows it.

    >>> load(paths, (224, 224), fit="cover", stack=True, out_layout="NCHW", mean=MEAN, std=STD)

    Args:
        source: A path, the bytes of a file, or a list of those.
        shape: `([depth,] height, width)`, or a list with one for each file. None keeps the size.
        color: "rgb" or "gray" gives every file those channels, with alpha flattened on `background`. Three values of
            `mean` or `std` imply "rgb". Otherwise a file keeps its channels, except that CMYK and Lab become RGB.
        device: "cuda" or "cuda:N" decodes JPEG and resizes on that GPU, and gives CuPy arrays, unless there is `out`.
        orient, page, series, axes, full_decode, srgb, max_pixels: As the flags.
        **options: Those of `resize`, such as `fit`, `roi`, `mean`, `stack`, `out_layout` and `out`. A file says itself
            whether it has alpha, and which filter suits it. `LoadKeywords` lists them all.

    Returns:
        An array of `[D]HW[C]`, or a list of them, or one stacked array, or `out`. Gray has no C.

    Raises:
        FormatError: A file is damaged or of an unknown kind. The message starts with its name.
        OSError: A file is missing.
        RequestError: The request is impossible.
        DeviceError: The device cannot be used.
    """
    keywords.refuse_unknown("load", options, LoadKeywords.__optional_keys__)
    is_list = isinstance(source, list | tuple)
    sources = source if is_list else [source]
    with python_notation(), callers_stream((), out):
        written = None if out is None else writable(out)
        stack = stack or (is_list and out is not None)
        if stack and not sources:
            raise RequestError("there are no files to stack", hint="pass at least one")
        if written is not None and options.get("dtype") is None:
            options["dtype"] = written.dtype
        backend = backend_for([written], options.get("device"), options.get("threads"), any_size=True)
        place = partial(
            tensors.Destination, count=len(sources) if stack else 1, out_layout=options.get("out_layout"),
            stack=stack, is_list=is_list, keeps_c=False, out=written,
        )  # fmt: skip
        loader = _Loader(sources, shape, keywords.hashable(options, []), backend, place, stack)
    with callers_stream((), out):
        results = loader.run()
    return out if out is not None else results if is_list and not stack else results[0]


class _File:
    """A source whose header has been read."""

    def __init__(self, number: int, source: Any, request: Resize, handler: Resizer, closing: ExitStack) -> None:
        is_content = isinstance(source, bytes | bytearray | memoryview)
        location = Piped(bytes(source)) if is_content else locate(os.fspath(source))
        if location.is_folder and not location.path.lower().rstrip("/").endswith(FOLDER_SUFFIXES):
            raise RequestError("it is a folder", hint="pass a list of its files")
        opened = handler.open(location, NamedRequest(_AS_STORED))
        self.reader = closing.enter_context(as_numbers(opened, handler.command.write, request.normalizes))
        header = self.reader.headers[0]
        layout = Layout((), header.dtype, nodata=header.nodata, labels=header.labels)
        plain, normalization = _split(request, layout) if request.normalizes else (request, None)
        self.number, self.request, self.normalization = number, NamedRequest(plain), normalization
        self.result = handler.outline(self.reader, self.request, "npy", frozenset())
        self.reduction = self.reader.best_reduction(self.result.max_reduction)
        self.arrays: list[Array] = []

    def batch(self) -> tuple[Array, str]:
        """The result as a batch of one, and its layout."""
        (file,) = self.result.files
        header, pixels = file.headers[0], file.pixels[0]
        axes = [
            (axis, length)
            for axis, length in zip(header.axes, header.shape, strict=True)
            if length > 1 or axis in "ZYX"
        ]
        layout = "".join({"Z": "D", "Y": "H", "X": "W", "S": "C", "C": "C"}.get(axis, "?") for axis, _ in axes)
        if "?" in layout or layout.count("C") > 1:
            raise RequestError(
                f"it has the axes {header.axes}, of lengths {header.shape}, and is not one picture or volume",
                hint="take one frame with --page, or name the axes with --axes",
            )
        batch = tensors.as_batch(pixels.reshape([length for _, length in axes]), layout)
        return batch, tensors.SPATIAL[batch.ndim - 2]


class _Loader:
    def __init__(
        self, sources: Sequence[Source], shape: Shapes, options: dict[str, Any],
        backend: Backend, place: Callable[..., tensors.Destination], stack: bool,
    ) -> None:  # fmt: skip
        shapes = keywords.each("shape", shape, 1, len(sources))
        regions, box = keywords.each("roi", options.pop("roi", None), 2, len(sources)), options.pop("crop", None)
        shared = keywords.resize_from(**{"fit": "fill", **options})
        if shared.normalizes and len(shared.stages[-1].values) == 6 and not shared.color:
            shared = replace(shared, color="rgb")
        self._requests = [_request(shared, *each, box) for each in zip(shapes, regions, strict=True)]
        options["color"] = shared.color
        self._handler = Resizer(ResizeCommand(read=_gather(ReadOptions, options), write=_gather(WriteOptions, options)))
        self._threads = backend_for((), "cpu", options.get("threads")).threads  # type: ignore[attr-defined]
        self._sources, self._backend, self._place, self._stack = sources, backend, place, stack
        self._places: dict[int, tensors.Destination] = {}

    def run(self) -> list[Array]:
        numbers = range(len(self._sources))
        if self._backend.name != "cpu":
            for start in numbers[::_GPU_BATCH]:
                self._on_gpu(numbers[start : start + _GPU_BATCH])
        else:
            if len(numbers) > 1:  # Each thread takes one file from start to end, while its pixels are in cache.
                self._backend = backend_for((), "cpu", 1, any_size=True)
            _each(self._on_cpu, numbers, self._threads)
        return [self._places[number].finish(on_host=False) for number in sorted(self._places)]

    def _on_cpu(self, number: int) -> None:
        with ExitStack() as closing:
            self._decode(file := self._open(number, closing))
            self._finish([file])

    def _on_gpu(self, numbers: range) -> None:
        opened: dict[int, _File] = {}
        scans: dict[int, nvjpeg.Scan] = {}
        gpu: Any = self._backend

        def read(number: int) -> None:
            file = opened[number] = self._open(number, closing)
            suits = nvjpeg.can_decode(file.reader) and not self._handler.needs_exact_decode(file.request)
            if codec and suits and (scan := nvjpeg.read_scan(file.reader)):  # type: ignore[arg-type]
                scans[number] = scan

        with ExitStack() as closing, gpu.cupy.cuda.Device(gpu.index):
            codec = _codec(gpu, gpu.cupy.cuda.get_current_stream().ptr, threading.get_ident(), self._threads)
            _each(read, numbers, self._threads)
            for number, pixels in zip(scans, codec.decode([*scans.values()]) if codec and scans else (), strict=True):
                if pixels is not None:
                    opened[number].arrays, opened[number].reduction = [pixels], 1
            _each(self._decode, [file for file in opened.values() if not file.arrays], self._threads)
            self._finish([opened[number] for number in numbers])

    def _open(self, number: int, closing: ExitStack) -> _File:
        with self._naming(number):
            return _File(number, self._sources[number], self._requests[number], self._handler, closing)

    def _decode(self, file: _File) -> None:
        with self._naming(file.number):
            file.arrays = self._handler.decode(file.reader, file.reduction)

    def _finish(self, opened: list[_File]) -> None:
        uploaded = iter(self._backend.upload([array for file in opened for array in file.arrays]))
        routines = [
            self._handler.run([it.result], [it.result], it.reader, [next(uploaded) for _ in it.arrays], it.reduction)
            for it in opened
        ]
        run_together(self._backend, routines)
        for file in opened:
            with self._naming(file.number):
                self._store(file)

    def _store(self, file: _File) -> None:
        if file.result.error:
            raise file.result.error
        (batch, layout), normalization = file.batch(), file.normalization
        key, start = (0, file.number) if self._stack else (file.number, 0)
        place = self._places.get(key) or self._places.setdefault(key, self._place(self._backend, layout=layout))
        maps = normalization and normalization.maps(batch.shape[-1], file.result.files[0].headers[0].alpha)
        is_own = not isinstance(batch, np.ndarray) or batch.flags.writeable  # A decoder's array may not be.
        if maps or not (is_own and place.adopts(batch, batch.dtype)):
            part = place.part_for(start, batch, normalization.dtype if normalization else batch.dtype)
            self._backend.store([batch], [part], [maps])

    @contextmanager
    def _naming(self, number: int) -> Iterator[None]:
        try:
            yield
        except ResizeError as error:
            source, hint = self._sources[number], error.hint and in_keywords(error.hint)
            name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"source {number}"
            raise type(error)(f"{name}: {in_keywords(error.message)}", hint) from None


def _each(work: Callable[[Any], None], items: Sequence[Any], threads: int) -> None:
    """After a failure no more is begun. It is raised only when no thread is at work, and so none is writing."""
    errors: list[BaseException] = []

    def attempt(item: Any) -> None:
        try:
            if not errors:
                work(item)
        except BaseException as error:
            errors.insert(len(errors) if isinstance(error, Exception) else 0, error)  # Ctrl-C comes first.

    cpu_threads.each(attempt, items, threads)
    if errors:
        raise errors[0]


def _gather(kind: type[Options], options: dict[str, Any]) -> Options:
    return kind(**{name: options[name] for name in kind.__annotations__ if options.get(name) is not None})


def _request(shared: Resize, shape: Any, roi: Any, box: Any) -> Resize:
    size = None if shape is None else Size(keywords.lengths("shape", shape)[::-1])
    rank = len(size.values) if size else 2
    edges = keywords.edges(roi, rank)
    return replace(shared, size=size, roi=edges and Region(*edges), crop=keywords.box(box, rank))


@lru_cache(maxsize=8)
def _codec(backend: Any, _stream: int, _thread: int, threads: int) -> nvjpeg.Codec | None:
    """A codec serves one thread and its current stream."""
    library = nvjpeg.library()
    return nvjpeg.Codec(library, backend, backend.cupy.cuda.get_current_stream(), threads) if library else None
