"""Units of length and time, and the ways in which files spell them."""

_PREFIXES = {
    "yotta": ("Y", 24), "zetta": ("Z", 21), "exa": ("E", 18), "peta": ("P", 15), "tera": ("T", 12), "giga": ("G", 9),
    "mega": ("M", 6), "kilo": ("k", 3), "hecto": ("h", 2), "": ("", 0), "deci": ("d", -1), "centi": ("c", -2),
    "milli": ("m", -3), "micro": ("µ", -6), "nano": ("n", -9), "pico": ("p", -12), "femto": ("f", -15),
    "atto": ("a", -18), "zepto": ("z", -21), "yocto": ("y", -24),
}  # fmt: skip
METRES = {f"{symbol}m": 10.0**power for symbol, power in _PREFIXES.values()}
METRES |= {"Å": 1e-10, "in": 0.0254, "ft": 0.3048, "yd": 0.9144, "mi": 1609.344, "pc": 3.0856775814913673e16}
SECONDS = {f"{symbol}s": 10.0**power for symbol, power in _PREFIXES.values()} | {"min": 60, "h": 3600, "d": 86400}
# NGFF's names, by OME-XML's symbols.
LONG_NAMES = {
    **{symbol + unit: prefix + name for prefix, (symbol, _) in _PREFIXES.items()
       for unit, name in (("m", "meter"), ("s", "second"))},
    "Å": "angstrom", "in": "inch", "ft": "foot", "yd": "yard", "mi": "mile", "pc": "parsec",
    "min": "minute", "h": "hour", "d": "day",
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
