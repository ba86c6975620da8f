"""Decode frames through pydicom, which is given imagecodecs as a plug-in for the compressions."""

import io
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from pydicom import dcmread, uid
from pydicom.pixels import apply_color_lut, get_decoder

from resizecli.errors import FormatError
from resizecli.formats.common.raw import truncated
from resizecli.formats.dicom.tags import DicomFile

_PLUGIN = "imagecodecs"
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_COMPRESSED = (*_JPEG, *_JPEG_2000, *uid.JPEGLSTransferSyntaxes, uid.RLELossless)
_OPTIONS = {
    "rows": "Rows", "columns": "Columns", "samples_per_pixel": "SamplesPerPixel", "bits_allocated": "BitsAllocated",
    "bits_stored": "BitsStored", "pixel_representation": "PixelRepresentation",
    "planar_configuration": "PlanarConfiguration",
}  # fmt: skip


class Frames:
    """Where a file's pixels are and how they are coded. It keeps little, since a series may have thousands."""

    def __init__(self, file: DicomFile) -> None:
        if not file.pixels:
            raise FormatError("it holds no pixels, or ends before them", "leave it out, or restore it from its source")
        self.location, self._syntax, self._start, self._count = file.location, file.syntax, file.start, file.count
        if self._syntax not in (*_COMPRESSED, *uid.UncompressedTransferSyntaxes):
            name = self._syntax.name if self._syntax.keyword else "an unknown transfer syntax"
            raise FormatError(f"it is coded as {name}, which is not read", "decompress it, as with gdcmconv --raw")
        self._field = file.pixels
        self.model = file.text("PhotometricInterpretation")
        self.options = options = {name: int(file.number(keyword, 0)) for name, keyword in _OPTIONS.items()}
        options["samples_per_pixel"] = options["samples_per_pixel"] or 1
        bits = options["bits_allocated"]
        options["bits_stored"] = options["bits_stored"] or bits
        if bits not in (1, 8, 16, 32, 64) or not 0 < options["bits_stored"] <= bits:
            raise FormatError(
                f"it stores {options['bits_stored']} of {bits} bits, which is not read", "export it again"
            )
        kind = "f" if self._field[0] != "PixelData" else "i" if options["pixel_representation"] else "u"
        self.dtype = np.dtype(f"{kind}{max(bits // 8, 1)}")
        self._palette = file.data if self.model == "PALETTE COLOR" else None
        if not (self._syntax.is_encapsulated or self._syntax.is_deflated):
            samples = 2 if self.model == "YBR_FULL_422" else options["samples_per_pixel"]
            needed = self._count * options["rows"] * options["columns"] * samples * bits // 8
            if needed > (held := min(file.pixel_bytes, self.location.size - self._start)):
                raise truncated(self._start + held, self._start + needed)

    def decoded(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        """These frames, each as Y, X and samples. Colours come as RGB."""
        options: Any = self.options | {"number_of_frames": self._count, "photometric_interpretation": self.model}
        options |= {"pixel_keyword": self._field[0], "pixel_vr": self._field[1] or "OW"}
        decoder, plugin = _decoder(self._syntax)
        with self.location.open() as file:
            stream = io.BytesIO(dcmread(file)[self._field[0]].value) if self._syntax.is_deflated else file
            for number in numbers:
                stream.seek(0 if self._syntax.is_deflated else self._start)
                frame = decoder.as_array(stream, index=number, decoding_plugin=plugin, **options)[0]
                if self._palette:
                    frame = apply_color_lut(frame, self._palette)
                yield frame.reshape(options["rows"], options["columns"], -1)


@cache
def _decoder(syntax: uid.UID) -> tuple[Any, str]:
    decoder = get_decoder(syntax)
    if syntax not in _COMPRESSED:
        return decoder, ""
    decoder.add_plugin(_PLUGIN, (__name__, "decode"))
    return decoder, _PLUGIN


def is_available(syntax: str) -> bool:
    """This and `decode` are what pydicom asks of a plug-in."""
    return True


def decode(data: bytes, runner: Any) -> bytes:
    import imagecodecs  # Most series are not compressed.

    syntax, samples = runner.transfer_syntax, runner.samples_per_pixel
    if syntax == uid.RLELossless:
        runner.set_option("planar_configuration", 1)
        return bytes(imagecodecs.dicomrle_decode(data, runner.pixel_dtype))
    if syntax in _JPEG:
        if b"\xff\xd9" not in data[-64:]:  # libjpeg would make up the rest.
            raise EOFError("its JPEG data is cut short")
        # pydicom converts the colours, so the codec must leave them as they are.
        space = "RGB" if samples == 3 else None
        pixels = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
    elif syntax in _JPEG_2000:
        pixels = imagecodecs.jpeg2k_decode(data)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    else:
        pixels = imagecodecs.jpegls_decode(data)
    if pixels.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("its compressed picture is not of the stated size")
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()
