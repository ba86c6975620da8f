"""Every guide, followed as written on small inputs, and every link of the manual."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import nibabel
import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import ExifTags, Image

import resizecli
from resizecli.cli import cli
from resizecli.formats.dicom import series
from tests.api import libraries
from tests.formats.test_dicom import VOXELS, export
from tests.shell import ENVIRONMENT, picture, size_of, tree

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SETTING_UP = ("pip install ", "make demo", "make test")
needs_make = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    program = tmp_path / "resizecli"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m resizecli "$@"\n')
    program.chmod(0o755)


def shell(script, status=0, **environment):
    environment |= {"PATH": f"{Path.cwd().parent}{os.pathsep}{os.environ['PATH']}", "MAKEFLAGS": ""}
    result = subprocess.run(["sh", "-ec", script], env=ENVIRONMENT | environment, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


def type_in(line):
    """Run a line of a guide, in this process unless it needs a shell."""
    command, _, redirected = line.partition(" > ")
    program, *words = shlex.split(command, comments=True)
    if program != "resizecli" or "|" in words:
        if program != "resizecli" and not shutil.which(program):
            pytest.skip(f"{program} is not installed")
        shell(line)
        return
    result = CliRunner().invoke(cli, words, env={"RESIZECLI_DEVICE": "cpu", "MAKELEVEL": None}, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    if redirected:
        Path(redirected).write_bytes(result.stdout_bytes)


def blocks(page):
    return BLOCK.findall((ROOT / page).read_text())


def follow(page):
    """Run the page's shell, make and Python blocks in order. A block that names a file is saved as that file."""
    names = {}
    for kind, file, text in blocks(page):
        if file:
            Path(file).write_text(text)
        elif kind == "python":
            exec(text, names)
        elif kind == "make":
            Path("Makefile").write_text(text)
            shell("make -j 2")
        elif kind == "sh":
            for line in text.replace("\\\n", "").splitlines():
                if line and not line.startswith(SETTING_UP):
                    type_in(line)
    return names


def sizes(folder):
    return {name: size_of(f"{folder}/{name}") for name in tree(folder)}


def photo(path, size, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.open(SAMPLES / "photos/cat.jpg").resize(size).save(path, **options)


def test_every_guide_has_a_test_here():
    followed = set(re.findall(r'follow\("docs/guides/(.*?)"', Path(__file__).read_text()))

    assert followed >= {page.name for page in (ROOT / "docs/guides").iterdir()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_to_a_file_and_a_heading(page):
    def prose(path):
        return BLOCK.sub("", path.read_text())

    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}, file


def test_the_readme():
    shutil.copytree(SAMPLES, "sample_data")

    follow("README.md")

    assert sizes("out/web") == {"cat.jpg": (400, 266), "coffee.jpg": (400, 267), "rocket.jpg": (400, 267)}


def test_a_web_gallery():
    photo("photos/a.jpg", (1000, 50)), photo("photos/trip/b #2.jpg", (500, 40))

    follow("docs/guides/gallery.md")

    stems = {"a-480": (480, 24), "a-960": (960, 48), "a-1000": (1000, 50)}
    stems |= {"trip/b #2-480": (480, 38), "trip/b #2-500": (500, 40)}
    expected = {f"{stem}.{suffix}": size for stem, size in stems.items() for suffix in ("avif", "jpg")}
    assert sizes("web") == expected
    offered = re.findall(r"web/(\S+) (\d+)w", Path("gallery.html").read_text())
    assert {unquote(url): int(width) for url, width in offered} == {name: size[0] for name, size in expected.items()}
    assert sizes("thumbs") == {"a.webp": (200, 200), "trip/b #2.webp": (200, 200)}


def test_a_shop():
    os.mkdir("supplier"), shutil.copy(SAMPLES / "patterns/flower.png", "supplier")
    bordered = Image.new("RGB", (400, 240), "white")
    bordered.paste(Image.open(SAMPLES / "photos/coffee.jpg").resize((240, 160)), (32, 48))
    bordered.save("supplier/cup.jpg", quality=95)

    follow("docs/guides/shop.md")

    assert sizes("shop") == {"cup.jpg": (1600, 1600), "flower.jpg": (1600, 1600)}
    assert max(map(len, tree("shop").values())) <= 200_000
    left, _, right, _ = Image.open("shop/cup.jpg").convert("L").point(lambda value: value < 230).getbbox()
    assert (left, right) == pytest.approx((80, 1520), abs=8)
    assert Image.open("cutouts/cup.webp").getpixel((0, 0))[3] == 0
    assert set(sizes("tiles").values()) == {(300, 400)}


def test_a_phones_photos():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.ImageDescription] = 6, "a caption"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (48, 8, 0)
    photo("phone/IMG_1.JPG", (3200, 80), exif=exif), photo("phone/small.png", (60, 40))
    Path("phone/IMG_1.MOV").touch(), os.utime("phone/IMG_1.JPG", (1e9, 1e9))
    small = Path("phone/small.png").read_bytes()

    follow("docs/guides/phone.md")

    def kept(path):
        exif = Image.open(path).getexif()
        return size_of(path), ExifTags.Base.ImageDescription in exif, bool(exif.get_ifd(ExifTags.IFD.GPSInfo))

    assert kept("share/IMG_1.jpg") == kept("share-all/IMG_1.JPG.jpg") == ((51, 2048), False, False)
    assert kept("private/IMG_1.JPG") == ((80, 3200), True, False)
    assert kept("phone/IMG_1.JPG") == ((75, 3000), True, True)
    assert os.path.getmtime("share/IMG_1.jpg") == os.path.getmtime("phone/IMG_1.JPG") == 1e9
    assert Path("phone/small.png").read_bytes() == small


@needs_make
def test_make_pipes_and_ci():
    picture("in.jpg", 120, 90), picture("photos/a.jpg", 1000, 50), picture("photos/trip/b.jpg", 500, 100)

    follow("docs/guides/make.md")

    assert sizes("thumbs") == {"a.webp": (256, 256), "trip/b.webp": (256, 256)}
    assert list(tree("levels")) == ["0.png", "1.png", "2.png", "manifest.json"] and size_of("sharp.png") == (120, 90)
    assert "resizecli" not in shell("make").stdout
    assert list(tree("recent")) == ["a.jpg", "trip/b.jpg"] and size_of("small.png") == (200, 150)
    assert [json.loads(line)["status"] for line in Path("report.jsonl").read_text().splitlines()] == ["skipped"] * 2


@needs_make
def test_make_j_on_a_cold_kernel_cache_and_a_failed_recipe_leaves_no_target(tmp_path):
    picture("photos/a.jpg", 1000, 50), picture("photos/trip/b.jpg", 500, 100), picture("photos/c.jpg", 300, 300)
    Path("photos/cut.jpg").write_bytes(Path("photos/c.jpg").read_bytes()[:3000])
    Path("Makefile").write_text(next(text for _, _, text in blocks("docs/guides/make.md") if "THUMBS" in text))

    errors = shell("make -k -j 4", status=2, RESIZECLI_CACHE_DIR=str(tmp_path / "cache")).stderr

    assert "resizecli: photos/cut.jpg: " in errors and tree(tmp_path / "cache")
    assert sizes("thumbs") == dict.fromkeys(["a.webp", "c.webp", "trip/b.webp"], (256, 256))
    os.remove("photos/cut.jpg")
    assert "resizecli" not in shell("make").stdout


def test_pyramids():
    shutil.copytree(SAMPLES, "sample_data")

    follow("docs/guides/pyramids.md")

    def detail(path, box=None):
        return np.abs(np.diff(np.asarray(Image.open(path).convert("L").crop(box), float))).mean()

    coffee, cat, eye = SAMPLES / "photos/coffee.jpg", SAMPLES / "photos/cat.jpg", (140, 85, 200, 145)
    assert np.array_equal(Image.open("again.png"), Image.open(coffee))
    assert detail("sharper.jpg") > 1.3 * detail(coffee)
    assert detail("smoothed.png", eye) < 0.8 * detail(cat, eye)
    assert size_of("blend.jpg") == size_of(coffee)
    assert detail("sharp.jpg") > max(map(detail, (SAMPLES / "focus").iterdir()))


def test_medical_scans(tmp_path, monkeypatch):
    monkeypatch.setattr(series, "cache_folder", lambda: str(tmp_path / "cache"))
    export("dicom/b")
    affine = nibabel.affines.from_matvec(np.diag([-0.75, -0.75, 3]), (20, 30, -9))
    mask = np.zeros((40, 40, 6), np.uint8)
    mask[24:36, 22:34, 2:4] = 3  # Toward the patient's left and back.
    volumes = {"scans": np.where(mask, 40, -900).astype(np.int16), "masks": mask}
    for folder, voxels in volumes.items():
        os.mkdir(folder)
        image = nibabel.Nifti1Image(voxels, affine)
        image.header.set_xyzt_units("mm")
        image.to_filename(f"{folder}/a.nii.gz")
    os.symlink("ct-masks", "predictions")

    follow("docs/guides/scans.md")

    assert np.array_equal(nibabel.load("scans/b.nii.gz").get_fdata().T, VOXELS - 1024.0)
    scan, moved, fixed, native = (nibabel.load(f"{name}/a.nii.gz") for name in ("ct", "ct-masks", "fixed", "native"))
    assert np.array_equal(scan.affine[:3, :3], 1.5 * np.eye(3)) and np.array_equal(scan.affine, moved.affine)
    assert np.array_equal(scan.get_fdata() > -430, moved.get_fdata() == 3)
    assert (fixed.shape, fixed.dataobj[0, 0, 0]) == ((96, 96, 64), -1000)
    assert np.array_equal(native.dataobj, mask) and np.array_equal(native.affine, affine)
    middle = Image.open("slices/a/006.png")
    assert middle.getbbox() == (12, 11, 18, 17) and middle.getpixel((15, 14)) == pytest.approx(127.5, abs=0.5)


def test_microscopy():
    zarr = pytest.importorskip("zarr")
    cells = np.random.default_rng(0).integers(0, 4096, (4, 2, 40, 40), dtype=np.uint16)
    description = {"axes": "ZCYX", "spacing": 1, "unit": "um"}
    tifffile.imwrite("cells.tif", cells, imagej=True, resolution=(4, 4), metadata=description)
    os.mkdir("slices"), shutil.copy(ROOT / "tests/faults/aperio-j2k.svs", "slide.svs")
    for z in range(1, 12):
        tifffile.imwrite(f"slices/z{z}.tif", np.full((32, 64), 100 * z, np.uint16))

    follow("docs/guides/microscopy.md")

    assert tifffile.imread("half.tif").shape == (4, 2, 20, 20)
    for name, shape in {"cubic.ome.tif": (8, 2, 20, 20), "stack.ome.tif": (22, 16, 32)}.items():
        with tifffile.TiffFile(name) as stack:
            assert (stack.series[0].shape, stack.series[0].dtype) == (shape, np.uint16)
            assert re.findall(r'PhysicalSize[XYZ]="([\d.]+)"', stack.ome_metadata) == ["0.5"] * 3
    assert (np.diff(tifffile.imread("stack.ome.tif")[:, 0, 0].astype(int)) > 0).all()
    assert sizes("planes") == {f"0{z}.png": (40, 40) for z in range(4)}
    assert zarr.open_group("cells.ome.zarr")["1"].shape == (2, 4, 20, 20)
    with tifffile.TiffFile("slide.ome.tif") as slide:
        assert [level.shape[0] for level in slide.series[0].levels[:3]] == [512, 256, 128]


class Tensor(libraries.Tensor):
    __module__ = "torch"
    shape = property(lambda self: self.array.shape)


def DataLoader(samples, batch_size, collate_fn, **_):
    return (collate_fn(samples[start : start + batch_size]) for start in range(0, len(samples), batch_size))


@pytest.fixture
def torch(monkeypatch):
    """PyTorch takes gigabytes, so where it is not installed the guide gets the few names that it uses."""
    if not find_spec("torch"):
        names = {"Tensor": Tensor, "from_numpy": Tensor, "from_dlpack": Tensor, "tensor": np.array}
        module = SimpleNamespace(empty=lambda *shape: Tensor(np.empty(shape, "f4")), **names)
        monkeypatch.setitem(sys.modules, "torch", module)
        monkeypatch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(DataLoader=DataLoader))


def test_training_data(torch):
    shutil.copytree(SAMPLES, "sample_data"), os.mkdir("masks"), os.mkdir("shards")
    photo("images/x.jpg", (700, 640))
    mask = np.zeros((640, 700), np.uint8)
    mask[200:300, 100:400] = 7
    Image.fromarray(mask).save("masks/x.png")
    coco = {
        "images": [{"id": 1, "file_name": "x.jpg", "width": 700, "height": 640}],
        "categories": [{"id": 7, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 7, "bbox": [100, 200, 300, 100]}],
    }
    Path("train.json").write_text(json.dumps(coco))
    with tarfile.open("shards/000.tar", "w") as shard:
        shard.add("images/x.jpg", "x.jpg"), shard.add("train.json", "x.json")

    names = follow("docs/guides/training.md")

    last = [names["paths"][label] for label in names["labels"]]
    expected = resizecli.load(last, (224, 224), fit="cover", stack=True, out_layout="NCHW") / 255
    mean, std = (np.reshape(names[name], (3, 1, 1)) for name in ("MEAN", "STD"))
    np.testing.assert_allclose(np.from_dlpack(names["images"]) * std + mean, expected, atol=1.5 / 255)

    tiles = json.loads(Path("tiles/train.json").read_text())
    assert [image["file_name"] for image in tiles["images"]] == ["x-0-0.jpg", "x-60-0.jpg"]
    assert tiles["annotations"][1]["bbox"] == [40, 200, 300, 100]
    assert Image.open("tiles/masks/x-60-0.png").getbbox() == (40, 200, 340, 300)
    move = json.loads(Path("small.jsonl").read_text())
    moved = np.array([[100, 200], [400, 300]]) * move["scale"] + move["offset"]
    assert Image.open("small/masks/x.png").getbbox() == pytest.approx(tuple(moved.ravel()), abs=0.5)
    assert size_of("objects/cat/x-0.png") == (64, 64)
    with tarfile.open("small-shards/000.tar") as shard:
        assert shard.getnames() == ["x.jpg", "x.json"] and Image.open(shard.extractfile("x.jpg")).size == (280, 256)
