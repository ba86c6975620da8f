"""Units of length and time, and the ways in which files spell them."""

METRES = {"km": 1e3, "m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12, "in": 0.0254}
SECONDS = {"h": 3600, "min": 60, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
LONG_NAMES = {
    "km": "kilometer", "m": "meter", "cm": "centimeter", "mm": "millimeter", "µm": "micrometer", "nm": "nanometer",
    "Å": "angstrom", "pm": "picometer", "in": "inch",
    "h": "hour", "min": "minute", "s": "second", "ms": "millisecond", "µs": "microsecond", "ns": "nanosecond",
}  # fmt: skip
_SYMBOLS = {name: symbol for symbol, name in LONG_NAMES.items()} | {
    "um": "µm", "\u03bcm": "µm", "micron": "µm", "microns": "µm", "sec": "s", "msec": "ms", "usec": "µs", "us": "µs",
    "pixel": None, "pixels": None, "unknown": None, "": None,
}  # fmt: skip


def unit_symbol(name: object) -> str | None:
    """One spelling for each unit. An unfamiliar one is kept as it is."""
    text = "" if name is None else str(name).strip()
    return _SYMBOLS.get(text.lower(), text)


def in_unit(length: float, unit: str | None, wanted: str | None) -> float:
    return length * METRES[unit] / METRES[wanted] if unit != wanted and unit in METRES and wanted in METRES else length
