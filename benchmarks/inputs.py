"""The pictures that are timed, all made from one folder of photographs."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image, ImageDraw, ImageOps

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

    def progressive(self, count: int) -> Path:
        """12 MP each. Enlarging leaves no fine detail, so some noise stands for a sensor's."""
        files, noise = self.files[:6], np.random.default_rng(0).integers(0, 7, (3000, 4000, 1), np.uint8)

        def write(i: int, path: Path) -> None:
            if i < len(files):
                pixels = np.asarray(Image.open(files[i]).resize((4000, 3000)))
                Image.fromarray(np.minimum(pixels, 249) + noise).save(path, quality=90, progressive=True)
            else:
                shutil.copyfile(path.with_stem(f"{i % len(files):06}"), path)

        return self._folder("progressive", count, ".jpg", write)

    def scans(self, count: int) -> Path:
        """Like CT: 512x512x160 voxels of 0.8x0.8x2 mm, a noisy body in air, compressed by zlib."""

        def write(i: int, path: Path) -> None:
            if i:
                shutil.copyfile(path.with_name("000000.nii.gz"), path)
                return
            x, y, z = (axis.astype(np.float32) for axis in np.ogrid[-1:1:512j, -1:1:512j, -1:1:160j])
            radius = np.sqrt(x * x + 1.5 * y * y + 0.2 * z * z)
            body = 200 * np.sin(9 * radius) + 12 * np.random.default_rng(0).standard_normal(radius.shape, np.float32)
            image = nibabel.Nifti1Image(np.where(radius < 0.8, body, -1000).astype(np.int16), np.diag([0.8, 0.8, 2, 1]))
            image.header.set_xyzt_units("mm")
            nibabel.save(image, path)

        return self._folder("scans", count, ".nii.gz", write)

    def dicom(self, count: int) -> Path:
        """That scan as folders of uncompressed slices, each with the header of a real CT."""
        import pydicom  # The tests import this module, and may lack it.

        def write(_: int, path: Path) -> None:
            voxels = np.asarray(nibabel.load(self.scans(1) / "000000.nii.gz").dataobj).T
            made = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files/CT_small.dcm")
            del made.PixelPaddingValue
            path.mkdir()
            for at, plane in enumerate(voxels):
                made.set_pixel_data((plane + 1024).astype(np.uint16), "MONOCHROME2", 12)
                made.PixelSpacing, made.ImagePositionPatient = [0.8, 0.8], [0, 0, 2 * at]
                made.save_as(path / f"IM{at * 37 % len(voxels):04}")

        return self._folder("dicom", count, "", write)

    def enlarged(self, name: str, height: int, width: int, **saving: object) -> Path:
        import pyvips  # The tests import this module, and may lack it.

        if not (path := self.scratch / name).exists():
            image, partial = pyvips.Image.new_from_file(self.files[0]), path.with_stem("partial")
            image.resize(width / image.width, vscale=height / image.height).write_to_file(str(partial), **saving)
            partial.rename(path)
        return path

    def products(self, count: int) -> Path:
        """As a supplier sends them: 3000x2400, with a shape cut from a photograph somewhere on white."""
        files, rng = self.files, np.random.default_rng(0)

        def write(i: int, path: Path) -> None:
            if i >= len(files):
                shutil.copyfile(path.with_stem(f"{i % len(files):06}"), path)
                return
            width, height = rng.integers(1400, 2200, 2).tolist()
            canvas, shape = Image.new("RGB", (3000, 2400), "white"), Image.new("L", (width, height))
            ImageDraw.Draw(shape).rounded_rectangle((0, 0, width, height), 400, 255)
            at = int(rng.integers(50, 2950 - width)), int(rng.integers(50, 2350 - height))
            canvas.paste(ImageOps.fit(Image.open(files[i]), shape.size), at, shape)
            canvas.save(path, quality=90)

        return self._folder("products", count, ".jpg", write)

    def identical(self, count: int, height: int, width: int) -> Path:
        """Folders of one JPEG over and over."""
        original = self.scratch / f"{width}x{height}.jpg"
        if not original.exists():
            Image.fromarray(self.pixels(height, width)).save(original, quality=90)
        return self._folder(original.stem, count, ".jpg", lambda _, path: shutil.copyfile(original, path))
