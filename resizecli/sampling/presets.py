"""Each library's defaults and habits, as a row of data. No array library is imported here."""

from typing import Literal, NamedTuple


class Preset(NamedTuple):
    # Defaults, which options override.
    filter: str = "linear"
    antialias: bool = False
    cubic_a: float = -0.5
    border: str = "replicate"
    coords: str = "half-pixel"
    nearest_coords: str | None = None  # Where nearest has a grid of its own.
    rounding: str | None = None  # None is floor on the asymmetric grid, and half-up on the others.
    premultiply: bool = False
    # Habits, which have no option.
    nearest: str = "exact"  # A key of `coordinates.NEAREST_RECIPES`: the arithmetic that decides ties.
    centres: str = "exact"  # A key of `coordinates.CENTRE_RECIPES`: the same for the other filters.
    stand_ins: tuple[tuple[str, str], ...] = ()  # The library's own version of a filter, by our name for it.
    # These round and clip integers between the passes, so the passes' order and the weights' rounding both show.
    passes: Literal["pillow", "torch"] | None = None
    torchvision_rounding: bool = False  # Sizes are truncated, and a centred crop's offset rounds halves to even.


DEFAULT = Preset(filter="lanczos", antialias=True, rounding="half-up", premultiply=True)

_PILLOW = Preset(
    filter="cubic",
    antialias=True,
    border="renormalize",
    premultiply=True,
    nearest="running-sum",
    stand_ins=(("box", "pillow-box"),),
    passes="pillow",
)

PRESETS = {
    "hqresize": Preset(
        nearest="hqresize",
        stand_ins=tuple((name, f"hqresize-{name}") for name in ("linear", "cubic", "lanczos", "gaussian")),
    ),
    "pillow": _PILLOW,
    "opencv": Preset(
        cubic_a=-0.75,
        nearest_coords="asymmetric",
        nearest="opencv",
        stand_ins=(("area", "opencv-area"), ("lanczos4", "opencv-lanczos4")),
    ),
    "torch": Preset(
        filter="nearest",
        cubic_a=-0.75,
        nearest_coords="asymmetric",
        nearest="float32",
        centres="float32",
        stand_ins=(("area", "torch-area"),),
        passes="torch",
    ),
    "torchvision": _PILLOW._replace(filter="linear", torchvision_rounding=True),
    "tensorflow": Preset(
        border="renormalize",
        nearest="float32",
        centres="float32",
        stand_ins=(("gaussian", "tensorflow-gaussian"), ("cubic", "tensorflow-cubic")),
    ),
    "onnx": Preset(filter="nearest", cubic_a=-0.75, rounding="half-down", nearest="onnx", centres="onnx"),
    "tensorrt": Preset(filter="nearest", cubic_a=-0.75, coords="asymmetric", rounding="floor"),
    "acl": Preset(filter="nearest", nearest="float32", centres="float32", stand_ins=(("area", "acl-area"),)),
}


def preset_for(like: str | None, antialias: bool | None, coords: str | None) -> Preset:
    """The row for a library. Two of them switch to other code, with other defaults, when given an option."""
    if like is None:
        return DEFAULT
    preset = PRESETS[like]
    if like == "torch" and antialias:
        return preset._replace(cubic_a=-0.5, border="renormalize")
    if like == "tensorflow" and coords in ("asymmetric", "align-corners"):  # TensorFlow 1.
        return preset._replace(cubic_a=-0.75, border="replicate")
    return preset
