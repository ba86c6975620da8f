"""Simulate the exposures and the focus stack in sample_data/, and draw them beside their fusions."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

import resizecli

HERE = Path(__file__).parent
SAMPLES = HERE.parents[1] / "sample_data"


def exposures() -> dict[str, np.ndarray]:
    scene = (np.asarray(Image.open(SAMPLES / "photos/coffee.jpg")) / 255) ** 2.2
    scene *= 2 ** np.linspace(2.5, -2.5, scene.shape[1])[:, None]  # The light fades by five stops.
    stops = {"1-dark": -2.5, "2-middle": 0, "3-bright": 2.5}
    return {name: 255 * (scene * 2**each).clip(0, 1) ** (1 / 2.2) for name, each in stops.items()}


def focus_stack() -> dict[str, np.ndarray]:
    cat = Image.open(SAMPLES / "photos/cat.jpg")
    blurs = np.stack([cat.filter(ImageFilter.GaussianBlur(step / 4)) for step in range(33)])
    y, x = np.indices(blurs.shape[1:3])
    centres = {"1-left": 1 / 6, "2-middle": 1 / 2, "3-right": 5 / 6}
    defocus = {name: (abs(x / cat.width - centre) - 1 / 6).clip(0) for name, centre in centres.items()}
    return {name: blurs[(each * 48).astype(int), y, x] for name, each in defocus.items()}


for folder, by, pictures in (("exposures", "exposure", exposures()), ("focus", "focus", focus_stack())):
    (SAMPLES / folder).mkdir(exist_ok=True)
    paths = [SAMPLES / folder / f"{name}.jpg" for name in pictures]
    for path, pixels in zip(paths, pictures.values(), strict=True):
        Image.fromarray(pixels.round().astype(np.uint8)).save(path, quality=85)
    frames = [np.asarray(Image.open(path)) for path in paths]
    tiles = resizecli.resize([*frames, resizecli.fuse(frames, by)], (200, 300))
    sheet = np.hstack([np.pad(tile, ((0, 0), (0, 6), (0, 0)), constant_values=255) for tile in tiles])
    Image.fromarray(sheet[:, :-6]).save(HERE / f"fuse-{folder}.jpg", quality=88)
