"""A JPEG from its first scan on: where it ends, and the altered copies that show whether it is damaged."""

import re
from collections.abc import Callable

import numpy as np

from resizecli.formats.jpeg.segments import END, Segments

_FIRST_RESTART, _START, _END, _SCAN, _FIRST_METADATA = 0xD0, 0xD8, 0xD9, 0xDA, 0xE0
_RESTARTS = range(_FIRST_RESTART, _FIRST_RESTART + 8)
_SPARE = b"\xaa\x55" * 4
_WINDOW = 1 << 17  # Bytes searched at a time, so that NumPy's temporaries stay in the cache.
_find_marker = re.compile(rb"\xff[\xc0-\xfe]").search
_find_stray = re.compile(rb"\xff[^\0]").search  # Sound codes have none, and other bytes have one in 256.
_QUANTISERS = 0xDB
_LAST_SLOPE = 4  # In zigzag order, 1, 2 and 4 are the coefficients that matter at a quarter of the size.
_LAST_SMOOTHED = 9  # libjpeg smooths nothing if a step up to this one is 0.
_COARSEST_SLOPE = 20  # The largest step at which they may be left unrefined, and keep the quality floor.
_HOLE = bytes(16)
# No restart markers, and a Huffman table in which 16 zero bits end 2**14 blocks.
_EMPTY_BLOCKS = b"\xff\xdd\0\4\0\0" + b"\xff\xc4\0\x14\x10\0\1" + bytes(14) + b"\xe0"


def is_last(data: bytes, at: int) -> bool:
    """Whether the scan at this offset runs to an end marker that closes the file. Every JPEG is asked, hence NumPy."""
    if not data.endswith(b"\xff\xd9"):
        return False
    codes = np.frombuffer(data, np.uint8)[at + 2 : -1]
    for start in range(0, len(codes) - 1, _WINDOW):
        window = codes[start : start + _WINDOW + 1]
        after_ff = (window[:-1] == 0xFF).view(np.uint8)
        after_ff *= window[1:]
        if after_ff.max() >= _START:  # Restart markers are below it, and new tables are followed by a scan's marker.
            return False
    return True


def split(data: bytes, at: int) -> tuple[list[bytes], int | None]:
    """Segments or restart markers, each followed by the codes after it; and the offset past the end marker, if any."""
    parts: list[bytes] = []
    while data[at + 1] != _END:
        has_length = data[at + 1] not in _RESTARTS and data[at + 1] != _START
        codes_at = at + 2 + (max(int.from_bytes(data[at + 2 : at + 4]), 2) if has_length else 0)
        match = _find_marker(data, codes_at)
        parts += data[at:codes_at], data[codes_at : match.start() if match else None].rstrip(b"\xff")
        if not match:
            return parts, None
        at = match.start()
    return parts, at + 2


def is_complete(parts: list[bytes], components: int) -> bool:
    """Whether the scans of a progressive picture give the last bit of every coefficient."""
    last_passes = [head for head in parts[::2] if head[1] == _SCAN and len(head) > 7 and head[-1] & 15 == 0]
    return sum(head[4] * (head[-2] - head[-3] + 1) for head in last_passes) == 64 * components


def is_metadata(segment: bytes) -> bool:
    return segment[1] >= _FIRST_METADATA


def kept(data: bytes, at: int) -> list[bytes]:
    """The parts that a decoder needs."""
    parts, _ = split(data, at)
    return [head + codes for head, codes in zip(parts[::2], parts[1::2], strict=True) if not is_metadata(head)]


def map_codes(change: Callable[[bytes], bytes], parts: list[bytes]) -> list[bytes]:
    return [change(part) if index % 2 else part for index, part in enumerate(parts)]


def unpadded(codes: bytes, keep: int = 0) -> bytes:
    """Without the zeros, or the run of another byte, at the end; but for the first `keep` of them."""
    bare = codes.rstrip(codes[-1:])
    if codes[-1:] != b"\0" and len(codes) - len(bare) < 4:
        return codes
    return codes[: len(bare) + bare.endswith(b"\xff") + keep]  # A zero after 0xFF is part of the codes.


def with_spare_data(parts: list[bytes]) -> list[bytes]:
    """The parts, with more codes after each restart interval and one more interval after each scan."""
    result: list[bytes] = []
    restarts = 0
    for index in range(0, len(parts), 2):
        head, codes = parts[index : index + 2]
        if head[1] == _SCAN:
            restarts = 0
        elif head[1] not in _RESTARTS:
            result += head, codes
            continue
        elif head[1] == _RESTARTS[restarts % 8]:
            restarts += 1
        elif codes or index + 2 < len(parts):  # Some writers end the last interval with any restart marker.
            raise ValueError("its restart markers are out of order")
        result += head, codes, _SPARE
        if index + 2 == len(parts) or parts[index + 2][1] not in _RESTARTS:
            result += bytes((0xFF, _RESTARTS[restarts % 8])), _SPARE
    return result


def with_spoilt_end(parts: list[bytes]) -> list[bytes] | None:
    """The parts, with the last codes changed. None if those are padding, or too few or plain to show a change."""
    codes, length = parts[-1], 4 * len(_SPARE)
    if len(codes) < length or len(set(codes[-length:])) < 20:
        return None
    return [*parts[:-1], codes[:-length].rstrip(b"\xff") + 4 * _SPARE]


def without_detail(data: bytes, found: Segments, reduction: int) -> bytes | None:
    """A progressive file without the fine detail of its full-resolution components. None if anything hints at damage.

    At 1/8 a block is one pixel and needs no AC scan, so the pixels are the same. At 1/4 the scans that give each
    block's slopes are kept, which is close enough only if the picture is then halved or more.
    """
    frame, (parts, end) = found.frame, split(data, found.scan_at)
    if end is None or not is_complete(parts, frame[5]):
        return None
    finest = [name for name, sampling in zip(frame[6::3], frame[7::3], strict=False) if sampling == frame[7]]
    heads = {at: head for at, head in enumerate(parts[::2]) if head[1] == _SCAN and head[-3] > 0 and head[5] in finest}
    start, detail, empty = bytearray(data[: found.scan_at]), set(heads), []
    # Both branches stop libjpeg from smoothing the picture as if it were still arriving, which is slow.
    if reduction == 8:
        blocks = -(-int.from_bytes(frame[1:3]) // 8) * -(-int.from_bytes(frame[3:5]) // 8)
        empty = [_EMPTY_BLOCKS]
        empty += [b"\xff\xda\0\x08\1%c\0\1\x3f\0" % name + b"\0\0" * -(-blocks // 2**14) for name in finest]
    else:
        tables = _quantisers(start, found)
        if not tables.keys() >= set(frame[8::3]) or any(head[1] == _QUANTISERS for head in parts[::2]):
            return None  # Some steps are given between scans.
        steps = {name: int(tables[table][1:3].max()) for name, table in zip(frame[6::3], frame[8::3], strict=False)}
        detail -= _scans_of_slopes(heads, steps)
        tables[frame[8]][_LAST_SMOOTHED] = 0
    needed, is_detail, restarts = list[bytes](), False, 0
    for at, (head, codes) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
        if head[1] not in _RESTARTS:
            is_detail, restarts = at in detail, 0
        elif head[1] != _RESTARTS[restarts % 8]:
            return None
        else:
            restarts += 1
        if not is_detail:
            needed += head, codes
        elif not codes or _HOLE in codes or _find_stray(codes):
            return None
    return b"".join([start, *needed, *empty, END]) if detail else None


def _quantisers(heading: bytearray, found: Segments) -> dict[int, np.ndarray]:
    """Each table's steps in zigzag order, as a view of `heading`."""
    tables = {}
    for start, end in found.decoding:
        at = start + 4
        while heading[start + 1] == _QUANTISERS and at < end:
            is_wide, number = divmod(heading[at], 16)
            tables[number] = np.frombuffer(heading, ">u2" if is_wide else "u1", 64, at + 1)
            at += 1 + tables[number].nbytes
    return tables


def _scans_of_slopes(heads: dict[int, bytes], steps: dict[int, int]) -> set[int]:
    """A scan's header ends in its first coefficient, its last, and the bits that were left before it and after."""
    kept: set[int] = set()
    wanted: dict[int, set[int]] = {name: set() for name in steps}  # The coefficients that later scans build on.
    for index, head in reversed(heads.items()):
        name, band, left = head[5], range(head[-3], head[-2] + 1), head[-1] >> 4
        is_too_coarse = not left or steps[name] << left > _COARSEST_SLOPE
        if (band.start <= _LAST_SLOPE and is_too_coarse) or not wanted[name].isdisjoint(band):
            kept.add(index)
            wanted[name].update(band)
    return kept
