"""One file's header. pydicom parses it; its conversion of values is avoided where it would take most of the time."""

import math
import struct
import warnings
from functools import cache
from typing import Any

from pydicom import datadict, filereader
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import UID, ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from resizecli.errors import FormatError
from resizecli.formats.common.content import DAMAGE_HINT
from resizecli.locations import Location

warnings.filterwarnings("ignore", module="pydicom")  # They quote the values of fields.

_PIXELS = {0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData", 0x7FE00010: "PixelData"}
_FIRST_PIXELS, _AFTER_COLUMNS = min(_PIXELS), 0x00280012
_BINARY = {"US": "H", "SS": "h", "UL": "I", "FL": "f", "FD": "d"}
_IDENTITY: list[Any] = [
    *map(Tag, ("ImageType", "SOPClassUID", "SeriesInstanceUID", "SeriesNumber", "NumberOfFrames", "Rows", "Columns")),
    *map(Tag, ("ImagePositionPatient", "ImageOrientationPatient")),
]
_tag = cache(Tag)
_kind = cache(datadict.dictionary_VR)


class Tags:
    """Fields by keyword, from the first of some data sets that has each. One that is empty counts as absent."""

    def __init__(self, *sets: Any) -> None:
        self._sets = sets

    def _element(self, keyword: str) -> Any:
        for each in self._sets:
            element = each.get_item(_tag(keyword), keep_deferred=True)
            if element is not None and element.value not in (None, b"", ""):
                return element
        return None

    def has(self, keyword: str) -> bool:
        return self._element(keyword) is not None

    def text(self, keyword: str) -> str:
        value = getattr(self._element(keyword), "value", "")
        return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip("\0 ")

    def numbers(self, keyword: str, count: int | None = None) -> tuple[float, ...]:
        if (element := self._element(keyword)) is None:
            return ()
        try:
            if not isinstance(element, RawDataElement):
                found = tuple(map(float, element.value if element.VM > 1 else [element.value]))
            elif code := _BINARY.get(_kind(keyword)[:2]):
                order, data = "<" if element.is_little_endian else ">", element.value or b""
                found = struct.unpack(f"{order}{len(data) // struct.calcsize(code)}{code}", data)
            else:
                found = tuple(map(float, text.replace(",", ".").split("\\"))) if (text := self.text(keyword)) else ()
            if all(abs(number) < 1e30 for number in found) and len(found) in (0, count or len(found)):
                return found
        except (ValueError, TypeError, struct.error):
            pass
        raise FormatError(f"its {keyword} is not {f'{count} numbers' if (count or 1) > 1 else 'a number'}", DAMAGE_HINT)

    def number(self, keyword: str, default: float = math.nan) -> float:
        return (*self.numbers(keyword), default)[0]


class DicomFile(Tags):
    def __init__(self, location: Location, identity_only: bool = False) -> None:
        """With `identity_only`, only as much is read as says what series the file belongs to."""
        self.location, last = location, _AFTER_COLUMNS if identity_only else _FIRST_PIXELS
        wanted = _IDENTITY if identity_only else None
        self.pixels: tuple[str, str | None] | None = None  # The keyword and VR of their field.

        def is_last(tag: Any, vr: str | None, length: int) -> bool:
            if (tag := int(tag)) in _PIXELS:
                self.pixels, self.pixel_bytes = (_PIXELS[tag], vr), length
            return tag >= last and (identity_only or tag in _PIXELS)

        with location.open() as stream:
            self.data: Any = filereader.read_partial(stream, is_last, force=True, specific_tags=wanted)
            self.start = stream.tell() + (12 if self.pixels and self.pixels[1] else 8)  # Of the pixels.
        super().__init__(self.data)

    @property
    def count(self) -> int:
        return int(self.number("NumberOfFrames", 1)) or 1

    @property
    def syntax(self) -> UID:
        is_implicit, is_little = self.data.original_encoding
        plain = ImplicitVRLittleEndian if is_implicit else ExplicitVRLittleEndian if is_little else ExplicitVRBigEndian
        return self.data.file_meta.get("TransferSyntaxUID") or plain

    @property
    def should_have_pixels(self) -> bool:
        """False only for what is surely something else: a directory, a report, a plan, a maker's private object."""
        kind = self.text("SOPClassUID") or Tags(self.data.file_meta).text("MediaStorageSOPClassUID")
        return "Image" in UID(kind).name or len(kind) < len("1.2.840.10008.1.3.10")

    def frames(self) -> list[Tags]:
        """An enhanced file states each field for a frame, or for all of them, within sequences."""
        if not (groups := self.has("PerFrameFunctionalGroupsSequence") and self.data.PerFrameFunctionalGroupsSequence):
            groups = [None] * self.count
        if len(groups) < self.count:
            raise FormatError(f"it has {self.count} frames, and describes only {len(groups)}", DAMAGE_HINT)
        shared = self.has("SharedFunctionalGroupsSequence") and _within(self.data.SharedFunctionalGroupsSequence[0])
        return [Tags(*_within(group), *(shared or ()), self.data) for group in groups[: self.count]]


def _within(group: Any) -> list[Any]:
    names = "PlanePosition PlaneOrientation PixelMeasures PixelValueTransformation FrameContent SegmentIdentification"
    return [items[0] for name in names.split() if group and (items := group.get(name + "Sequence"))]
