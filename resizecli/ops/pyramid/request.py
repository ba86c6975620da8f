"""What the user asked of a pyramid. No array library is imported here."""

from dataclasses import dataclass

from resizecli.errors import RequestError

KINDS, PRESETS, BORDERS = ("laplacian", "gaussian"), ("opencv", "acl"), ("replicate", "constant", "undefined")
FUSIONS = "exposure", "focus"


@dataclass(frozen=True)
class PyramidRequest:
    kind: str = "laplacian"
    levels: int | None = None
    like: str = "opencv"
    volume: bool = False
    border: str | None = None
    fill: float | None = None

    def __post_init__(self) -> None:
        _choose("kind", self.kind, KINDS)
        _choose("like", self.like, PRESETS)
        _choose("border", self.border or "replicate", BORDERS)
        if self.levels is not None and (self.levels < 1 or self.levels != int(self.levels)):
            raise RequestError(f"a pyramid cannot have {self.levels} levels", "ask for a whole number, at least 1")
        if self.like != "acl" and (self.border is not None or self.fill is not None):
            raise RequestError(
                "OpenCV's pyramid has a border rule of its own", "drop --border and --fill, or add --like acl"
            )
        if self.like == "acl" and self.volume:
            raise RequestError("Arm's pyramid is defined on planes only", "drop --volume or --like acl")
        if self.fill is not None and self.border not in (None, "constant"):
            raise RequestError(f"--fill has no effect on a {self.border} border", "pass --border constant")
        if self.fill is not None and self.fill not in range(256):
            raise RequestError(f"the fill {self.fill:g} is no 8-bit value", "give a whole number from 0 to 255")


def _choose(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise RequestError(f"pyramids have no {option} {value!r}", f"choose from {', '.join(choices)}")
