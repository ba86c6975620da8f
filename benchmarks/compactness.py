"""Bytes at equal quality, beside sharp. Quality is the SSIMULACRA2 score, and sizes are interpolated between scores."""

import io
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from ssimulacra2 import compute_ssimulacra2

from benchmarks.inputs import Inputs
from benchmarks.timing import PEERS, SCRIPTS, Section
from resizecli.formats import files
from resizecli.formats.catalog import FORMATS
from resizecli.formats.options import WriteOptions
from resizecli.image.header import Header, Picture

SIDE, PHOTOS = 640, 6
QUALITIES = {"avif": (45, 62, 78), "webp": (65, 80, 90), "jpeg": (65, 78, 88)}

Encoder = Callable[[Path, int], bytes]
Curve = np.ndarray  # A row of ascending scores, and a row of the logarithms of their sizes.


def compactness(inputs: Inputs) -> Section:
    photos = small_photos(inputs)
    lines = ["| Format | Default | `--compression best` |", "|---|---|---|"]
    for format, qualities in QUALITIES.items():
        theirs = curves(partial(by_sharp, format), photos, qualities)
        ours = (curves(partial(_by_us, format, effort), photos, qualities) for effort in (None, "best"))
        lines.append(f"| {FORMATS[format].title} | {' | '.join(f'{ratio(each, theirs):.2f}' for each in ours)} |")
    return Section(lines)


def small_photos(inputs: Inputs) -> list[Path]:
    chosen = inputs.files[:: max(len(inputs.files) // PHOTOS, 1)]
    for path in chosen:
        with Image.open(path) as image:
            image.thumbnail((SIDE, SIDE), Image.Resampling.LANCZOS, reducing_gap=None)
            Image.fromarray(np.asarray(image.convert("RGB"))).save(inputs.scratch / f"{path.stem}.png")
    return [inputs.scratch / f"{path.stem}.png" for path in chosen]


def curves(encode: Encoder, photos: Sequence[Path], qualities: Sequence[int]) -> list[Curve]:
    def point(photo: Path, quality: int) -> tuple[float, float]:
        data = encode(photo, quality)
        return compute_ssimulacra2(photo, io.BytesIO(data)), np.log(len(data))

    return [np.array(sorted(point(photo, quality) for quality in qualities)).T for photo in photos]


def ratio(ours: Sequence[Curve], theirs: Sequence[Curve]) -> float:
    """The geometric mean, over the photographs and the scores that both encoders reach."""
    differences = []
    for a, b in zip(ours, theirs, strict=True):
        scores = np.linspace(max(a[0, 0], b[0, 0]), min(a[0, -1], b[0, -1]))
        differences.append(np.interp(scores, *a) - np.interp(scores, *b))
    return float(np.exp(np.mean(differences)))


def by_sharp(format: str, photo: Path, quality: int) -> bytes:
    arguments = ["node", SCRIPTS / "sharp_encode.cjs", PEERS / "node_modules", photo, format, quality]
    return subprocess.run(list(map(str, arguments)), capture_output=True, check=True).stdout


def _by_us(format: str, effort: str | None, photo: Path, quality: int) -> bytes:
    pixels, stream = np.asarray(Image.open(photo)), io.BytesIO()
    picture = Picture(Header(pixels.shape, "YXS", pixels.dtype, "rgb"), pixels)
    files.write(stream, format, [picture], WriteOptions(quality=quality, compression=effort))
    return stream.getvalue()
