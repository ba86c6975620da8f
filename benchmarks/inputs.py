"""The pictures that are timed, all made from one folder of photographs."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

PHOTO_FOLDER = Path("/usr/share/backgrounds/mate/nature")  # Of Debian's mate-backgrounds.


@dataclass(frozen=True)
class Inputs:
    photos: Path
    scratch: Path

    @property
    def files(self) -> list[Path]:
        return sorted(path for path in self.photos.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))

    def pixels(self, height: int, width: int, channels: int = 3, dtype: str = "uint8") -> np.ndarray:
        with Image.open(max(self.files, key=lambda path: path.stat().st_size)) as image:
            rgb = np.asarray(image.convert("RGB").resize((width, height), Image.Resampling.BICUBIC))
        return rgb.take(np.arange(channels) % 3, axis=2).astype(dtype)

    def _folder(self, name: str, count: int, suffix: str, write: Callable[[int, Path], object]) -> Path:
        folder = self.scratch / f"{name}-{count}"
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            partial.mkdir(exist_ok=True)
            for i in range(count):
                write(i, partial / f"{i:06}{suffix}")
            partial.rename(folder)
        return folder

    def copies(self, count: int) -> Path:
        files = self.files
        return self._folder("photos", count, ".jpg", lambda i, path: shutil.copyfile(files[i % len(files)], path))

    def dataset(self, count: int) -> Path:
        """Near 500x375, and no two of the first 10,000 the same size."""
        originals = [
            Image.open(path).convert("RGB").resize((800, 600), Image.Resampling.LANCZOS) for path in self.files
        ]
        sizes = np.random.default_rng(0).permutation(10_000)

        def write(i: int, path: Path) -> None:
            across, down = divmod(int(sizes[i % len(sizes)]), 100)
            originals[i % len(originals)].resize((450 + across, 325 + down)).save(path, quality=90)

        return self._folder("dataset", count, ".jpg", write)

    def pngs(self, count: int, size: tuple[int, int]) -> Path:
        files = self.files

        def write(i: int, path: Path) -> None:
            if i < len(files):
                Image.open(files[i]).resize(size, Image.Resampling.LANCZOS).save(path)
            else:
                shutil.copyfile(path.with_stem(f"{i % len(files):06}"), path)

        return self._folder("png", count, ".png", write)

    def identical(self, count: int, height: int, width: int) -> Path:
        """Folders of one JPEG over and over."""
        original = self.scratch / f"{width}x{height}.jpg"
        if not original.exists():
            Image.fromarray(self.pixels(height, width)).save(original, quality=90)
        return self._folder(original.stem, count, ".jpg", lambda _, path: shutil.copyfile(original, path))
