"""A stand-in for nvImageCodec 0.9's GPU codecs, made of libjpeg.

As in the real library: a back end gives None for what it does not take; damaged data decodes without a word; and
where the hardware has a fallback, its share of every call is fixed by the size of the first. Each back end's pixels
differ from libjpeg's, and from the other's, by 1 in a quarter of the samples.
"""

import io
import os
import time
from types import ModuleType, SimpleNamespace

import simplejpeg
from PIL import Image as Pillow

from tests.emulator.arrays import asarray, ndarray
from tests.emulator.model import current, current_card, get_current_stream, lock, machine

ENGINES = 7
HARDWARE_SMALLEST_SIDE = 32  # Invented, so that tests have files which only the hybrid decoder takes.


class Package(ModuleType):
    """`nvidia`. The first import of the library is slow, complains on standard error, and opens the current card."""

    def __getattr__(self, name):
        if name != "nvimgcodec":
            raise AttributeError(name)
        if machine.jpeg is None:  # After an AttributeError, Python would take the real one if it had been imported.
            raise ModuleNotFoundError("No module named 'nvidia.nvimgcodec'")
        os.write(2, b"Failed to load nvtiff library!\n")
        time.sleep(0.02)
        if machine.driver and not machine.status and current.device not in machine.taken:
            current_card()
        self.nvimgcodec = nvimgcodec
        return nvimgcodec


class Image:
    def __init__(self, array):
        self._array = array

    shape = property(lambda self: self._array.shape)


def as_images(sources, cuda_stream=0):
    if not all(isinstance(source, ndarray) and source.flags.c_contiguous for source in sources):
        raise TypeError("the emulator wraps contiguous device arrays only")
    return [Image(source) for source in sources]


class CodeStream:
    def __init__(self, pre_allocated_size=0, pin_memory=True):
        self._data, self._pinned = b"", pin_memory

    def __bytes__(self):
        return self._data


def stream_for(device_id, cuda_stream):
    if (device_id, cuda_stream) != (current_card().index, get_current_stream().ptr):
        raise AssertionError("the emulator's codecs work on the current card and stream only")
    return get_current_stream()


def has_scratch():
    return machine.memory - current_card().total_bytes() >= machine.jpeg_scratch


def count(name):
    with lock:
        machine.jpeg_calls[name] += 1


class Decoder:
    def __init__(self, device_id=-1, max_num_cpu_threads=0, backends=None, options=""):
        self._device, self._quota = device_id, None
        self._kinds = [kind for kind in ("hardware", "hybrid") if kind in backends and kind in machine.jpeg]
        if backends == ["hardware"] and not self._kinds:  # A hybrid decoder is made even if it can decode nothing.
            raise RuntimeError("Internal error - Could not create decoder. Code: 7")

    def decode(self, srcs, *, images=None, params=None, cuda_stream=0):
        stream = stream_for(self._device, cuda_stream)
        self._quota = self._quota or -(-len(srcs) // ENGINES) * ENGINES
        room, results = self._quota if len(self._kinds) > 1 else len(srcs), []
        for data, image in zip(srcs, images or [None] * len(srcs), strict=True):
            try:
                pixels = simplejpeg.decode_jpeg(data, colorspace=params.color_spec, strict=False)
            except ValueError:
                pixels = None
            kinds = self._kinds if pixels is not None and has_scratch() else []
            if kinds and (room <= 0 or min(pixels.shape[:2]) < HARDWARE_SMALLEST_SIDE):
                kinds = [kind for kind in kinds if kind != "hardware"]
            room -= "hardware" in kinds
            results.append(self._deliver(kinds[0], pixels, image, stream) if kinds else None)
        return results

    def _deliver(self, kind, pixels, image, stream):
        count(kind)
        pixels.reshape(-1)[kind == "hybrid" :: 4] ^= 1
        if image is None:
            count("allocations")
            return asarray(pixels)
        if image.shape != pixels.shape:
            raise ValueError("Existing buffer is too small to fit new image")
        image._array.set(pixels, stream)
        return image


class Encoder:
    def __init__(self, device_id=-1, max_num_cpu_threads=0, backends=None, options=""):
        if "encoder" not in machine.jpeg:
            raise RuntimeError("Internal error - Could not create encoder. Code: 7")
        self._device = device_id

    def encode(self, image_s, codec, *, code_stream_s=None, params=None, cuda_stream=0):
        stream_for(self._device, cuda_stream)
        if not has_scratch():
            return [None] * len(image_s)
        files = code_stream_s or [CodeStream() for _ in image_s]
        for array, file in zip(image_s, files, strict=True):
            count("encoder")
            if file._pinned:
                count("allocations")
            pixels, written = array.get(), io.BytesIO()
            # Unless it is told, this subsamples as release 0.8 did, which is not at all.
            subsampling = "4:2:0" if getattr(params, "chroma_subsampling", None) == "420" else "4:4:4"
            picture = Pillow.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
            picture.save(written, codec, quality=params.quality_value, subsampling=subsampling)
            file._data = written.getvalue()
        return list(files)


nvimgcodec = SimpleNamespace(
    __version__="0.9.0 (emulated)",
    Backend=lambda backend_kind: backend_kind,
    BackendKind=SimpleNamespace(HW_GPU_ONLY="hardware", HYBRID_CPU_GPU="hybrid"),
    ChromaSubsampling=SimpleNamespace(CSS_420="420", CSS_444="444", CSS_GRAY="gray"),
    ColorSpec=SimpleNamespace(SRGB="RGB", GRAY="GRAY"),
    QualityType=SimpleNamespace(QUALITY="quality"),
    DecodeParams=SimpleNamespace,
    EncodeParams=SimpleNamespace,
    CodeStream=CodeStream,
    Decoder=Decoder,
    Encoder=Encoder,
    as_images=as_images,
)
