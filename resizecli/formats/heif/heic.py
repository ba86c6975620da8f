"""HEIC, through pillow-heif. libheif turns and crops the pixels itself, so the orientation is always 1."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
import pillow_heif

from resizecli.formats.catalog import FORMATS
from resizecli.formats.common.content import Content
from resizecli.formats.common.picture import PictureReader
from resizecli.formats.fit import profiles
from resizecli.formats.fit.adapt import is_lossless
from resizecli.formats.fit.depth import from_unit, rescale, to_unit, white_of
from resizecli.formats.heif import boxes
from resizecli.formats.heif.survey import survey
from resizecli.formats.metadata import exif
from resizecli.formats.metadata.resolution import aspect_of, aspect_terms
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Coding, Color, Header, Metadata, Picture

DEFAULT_QUALITY = 55

_PRESETS = {None: "fast", "fast": "ultrafast", "best": "slow"}
_NCLX = ("color_primaries", "transfer_characteristics", "matrix_coefficients", "full_range_flag")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class HeicReader(PictureReader):
    format = "heic"

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        data = content.whole()
        root = boxes.parse(content)
        self.survey = survey(content, root, [], reads_all_pictures=True)
        self.turned = any(box.data[0] & 1 for box in root.all(b"meta", b"iprp", b"ipco", b"irot"))
        self.found_extras = self.survey.extras
        opened = pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        self.images = sorted(opened, key=lambda image: not image.info["primary"])
        if not self.images:
            raise ValueError("it holds no picture")
        self.headers = [self._header(image) for image in self.images]

    def _header(self, image: Any) -> Header:
        info, bits = image.info, image.info["bit_depth"]
        color: Color = "rgb" if image.mode.startswith("RGB") else "gray"
        primaries, transfer, matrix, full = (info.get("nclx_profile", {}).get(key, 2) for key in _NCLX)
        block = info["exif"] and info["exif"].removeprefix(b"Exif\0\0")
        metadata = Metadata(
            icc=profiles.checked(info.get("icc_profile"), color, self.notes),
            cicp=profiles.notable((primaries, transfer, matrix, int(full))),
            exif=block,
            xmp=info.get("xmp"),
            dpi=exif.display(block, self.notes)[1],
            blocks=self.survey.blocks,
            aspect=aspect_of(*info.get("pixel_aspect_ratio", (1, 1))[:: -1 if self.turned else 1]),
        )
        shape = (*image.size[::-1], (3 if color == "rgb" else 1) + image.has_alpha)
        dtype = np.dtype(np.uint16 if bits > 8 else np.uint8)
        return Header(
            shape,
            "YXS",
            dtype,
            color,
            alpha=image.has_alpha,
            bits=bits if bits > 8 else None,
            metadata=metadata,
            coding=Coding(self.format, lossless=matrix == 0),
            secondary=not info["primary"],
        )

    def decode(self, series: int, reduction: int) -> np.ndarray:
        header, image = self.headers[series], self.images[series]
        self.survey.refuse_zeroed(self.content.whole())
        pixels = rescale(np.array(image), 2 ** (header.bits or 8) - 1, white_of(header.dtype))
        if image.premultiplied_alpha:
            straight = to_unit(pixels[..., :-1]) / np.maximum(to_unit(pixels[..., -1:]), 1e-6)
            pixels[..., :-1] = from_unit(straight, pixels.dtype)
        return pixels


def open_reader(content: Content, options: ReadOptions) -> HeicReader:
    return HeicReader(content)


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    lossless = is_lossless(FORMATS["heic"], pictures[0].header, options)
    collection = pillow_heif.HeifFile()
    for picture in pictures:
        header, metadata = picture.header, picture.header.metadata
        height, width, samples = header.shape
        bits = (header.bits or 12) if header.dtype == np.uint16 else 8
        mode = _MODES[samples] if bits == 8 else f"{'I' if samples == 1 else _MODES[samples]};{bits}"
        pixels = rescale(picture.array, white_of(header.dtype), 2**bits - 1)
        image = collection.add_frombytes(mode, (width, height), pixels.astype(f"<u{pixels.itemsize}").tobytes())
        primaries, transfer, *_ = metadata.cicp or ((2, 2) if metadata.icc else (1, 13))
        matrix = 0 if lossless and header.color == "rgb" else 6
        image.info |= dict(zip(_NCLX, (primaries, transfer, matrix, 1), strict=True))
        image.info |= {"icc_profile": metadata.icc, "xmp": metadata.xmp, "pixel_aspect_ratio": aspect_terms(metadata)}
        image.info["exif"] = metadata.exif and b"Exif\0\0" + metadata.exif
    quality = -1 if lossless else DEFAULT_QUALITY if options.quality is None else options.quality
    settings = {"preset": _PRESETS[options.compression], "chroma": "444" if lossless else options.chroma or "420"}
    collection.save(target, quality=quality, enc_params=settings, primary_index=0)
    return []
