"""Take a few small files through the GPU's JPEG path, and compare with libjpeg."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg

from resizecli.backends.cuda.selfcheck import Check
from resizecli.formats.files import open_source
from resizecli.formats.jpeg import nvjpeg
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.locations import Piped

if TYPE_CHECKING:
    from resizecli.backends.cuda.backend import CudaBackend

DECODING_TOLERANCE = 6  # Levels. NVIDIA's own tests allow as much.
ENCODING_TOLERANCE = 1  # Levels of mean error, beyond libjpeg's own.
QUALITY = 85


def jpeg_checks(backend: "CudaBackend", codec: nvjpeg.Codec | None) -> Iterator[Check]:
    """Without a codec, only the Huffman kernel is checked. The caller makes the codec's stream current."""
    rows, columns = np.mgrid[:200, :300]
    grain = np.random.default_rng(0).integers(0, 16, (200, 300, 1))
    color = (np.dstack([rows, columns // 2, (500 - rows - columns) // 3]) + grain + 20).astype(np.uint8)
    pictures = {"RGB": color, "GRAY": color[..., :1].copy()}
    files = [simplejpeg.encode_jpeg(pixels, QUALITY, space, "420") for space, pixels in pictures.items()]
    scans = [_scan(file) for file in files]

    sound, damaged = backend.check_scans([scans[0], _scan(files[0][:-999] + files[0][-2:])])
    yield Check("the Huffman check", None if sound else "doubts a sound file")
    yield Check("the Huffman check", "passes a damaged file" if damaged else None)
    if codec is None:
        return

    encoded = codec.encode(backend.upload(list(pictures.values())), WriteOptions(quality=QUALITY))
    for (space, pixels), file, ours, again in zip(pictures.items(), files, codec.decode(scans), encoded, strict=True):
        expected = simplejpeg.decode_jpeg(file, space).astype(int)
        if ours is None:
            yield Check(f"decoding {space} JPEG", "gives no picture")
        else:
            error = abs(backend.download([ours])[0] - expected).max()
            yield Check.within(f"decoding {space} JPEG", error, DECODING_TOLERANCE)
        if again is None:
            yield Check(f"encoding {space} JPEG", "gives no file")
        else:
            loss = abs(simplejpeg.decode_jpeg(again, space).astype(int) - pixels).mean()
            yield Check.within(f"encoding {space} JPEG", loss - abs(expected - pixels).mean(), ENCODING_TOLERANCE)


def _scan(file: bytes) -> Any:
    reader: Any = open_source(Piped(file), ReadOptions())
    return nvjpeg.read_scan(reader)
