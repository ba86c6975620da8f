"""Whole processes on files that are large or slow to decode: their time and their peak memory."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

from benchmarks.folders import resize
from benchmarks.inputs import Inputs
from benchmarks.streaming import make_volume, peak_megabytes
from benchmarks.timing import (
    OURS,
    RESIZECLI,
    SCRIPTS,
    Section,
    command,
    duration,
    fastest_peer,
    heading,
    peer_python,
    race,
    row,
)

_THUMBNAIL = "import sys, pyvips; pyvips.Image.thumbnail(sys.argv[1], int(sys.argv[2])).write_to_file(sys.argv[3])"
_COPY = "import sys, pyvips; pyvips.Image.new_from_file(sys.argv[1]).write_to_file(sys.argv[2])"


def _race(label: str, out: Path, commands: dict[str, list[object]], rounds: int = 3, charted: bool = True) -> Section:
    """Every command writes into `out`. A peer whose program is None is not installed."""
    commands = {name: words for name, words in commands.items() if words[0]}
    seconds = race({name: command(*words, into=out) for name, words in commands.items()}, rounds)
    peer, ratio = fastest_peer(seconds)
    shutil.rmtree(out)
    out.mkdir()
    ours, theirs = (f"{duration(seconds[name])}, {peak_megabytes(*commands[name])} MB" for name in (OURS, peer))
    lines = heading("Row", OURS, "Fastest peer", "Its time and memory", "Speed / peer")
    lines.append(row(label, ours, peer, theirs, f"**{ratio:.2f}x**"))
    return Section(lines, {label: ratio} if charted else {}, table="large")


def _joined(sections: list[Section]) -> Section:
    lines = dict.fromkeys(line for section in sections for line in section.lines)
    return Section([*lines], {key: value for each in sections for key, value in each.ratios.items()}, table="large")


def _thumbnail(label: str, source: Path, size: int, out: Path, charted: bool = True) -> Section:
    commands = {
        OURS: resize(source, out / "a.jpg", size),
        "vipsthumbnail": [shutil.which("vipsthumbnail"), source, "-s", size, "-o", out / "a.jpg[Q=85]"],
        "pyvips": [sys.executable, "-c", _THUMBNAIL, source, size, out / "a.jpg[Q=85]"],
    }
    return _race(label, out, commands, charted=charted)


def progressive(inputs: Inputs) -> Section:
    source, out = inputs.progressive(24), inputs.scratch / "out"

    def into(size: int) -> Section:
        commands = {
            OURS: resize(source, out, size),
            "Pillow-SIMD": [peer_python("simd", "PIL"), SCRIPTS / "pool.py", "pillow", source, out, size],
            "libvips": [sys.executable, SCRIPTS / "pool.py", "libvips", source, out, size],
        }
        return _race(f"progressive into {size}", out, commands, rounds=2)

    return _joined([into(400), into(330)])


def slide(inputs: Inputs) -> Section:
    source = inputs.enlarged("slide.tif", 12_000, 16_700, tile=True, pyramid=True, compression="jpeg")
    return _thumbnail("slide", source, 1000, inputs.scratch / "out")


def multiscale(inputs: Inputs) -> Section:
    """Both write JPEG tiles of 256 at quality 85, with the levels in SubIFDs."""
    source = inputs.enlarged("slide.tif", 12_000, 16_700, tile=True, pyramid=True, compression="jpeg")
    out = inputs.scratch / "out"
    ours = [RESIZECLI, "pyramid", source, "--kind", "gaussian", "--compression", "jpeg", "--device", "cpu", "-q"]
    target = out / "a.tif[tile,pyramid,subifd,compression=jpeg,Q=85,tile-width=256,tile-height=256]"
    commands = {
        OURS: [*ours, "-o", out / "a.ome.tif"],
        "vips": [shutil.which("vips"), "copy", source, target],
        "pyvips": [sys.executable, "-c", _COPY, source, target],
    }
    return _race("multiscale", out, commands)


def memory(inputs: Inputs) -> Section:
    sources = inputs.enlarged("large.jpg", 8600, 11_700), inputs.enlarged("large.png", 8600, 11_700, compression=1)
    out = inputs.scratch / "out"
    return _joined([_thumbnail(f"100 MP {each.suffix} into 1000", each, 1000, out, charted=False) for each in sources])


def scans(inputs: Inputs, label: str = "scans") -> Section:
    source, out = inputs.scans(6) if label == "scans" else inputs.dicom(4), inputs.scratch / "out"
    ours = [RESIZECLI, "resize", source, "--spacing", "1.5mm", "--filter", "linear", "--device", "cpu", "-q", "-o", out]
    theirs = [find_spec("SimpleITK") and sys.executable, SCRIPTS / "scans.py", source, out, 1.5]
    return _race(label, out, {OURS: ours, "SimpleITK": theirs})


def fusion(inputs: Inputs) -> Section:
    out, scene = inputs.scratch / "out", inputs.pixels(3000, 4000)
    sources = [inputs.scratch / f"exposure{stops:+}.jpg" for stops in (-2, 0, 2)]
    for path, stops in zip(sources, (-2, 0, 2), strict=True):
        Image.fromarray(scene).point(lambda value, gain=2 ** (stops / 2.2): value * gain).save(path, quality=92)
    ours = [RESIZECLI, "fuse", *sources, "--device", "cpu", "-q", "-o", out / "a.jpg"]
    theirs = [shutil.which("enfuse"), "--verbose=0", "--compression=85", "-o", out / "a.jpg", *sources]
    return _race("fusion", out, {OURS: ours, "enfuse": theirs})


def strong_shrink(inputs: Inputs) -> Section:
    source, out = inputs.scratch / "strong-shrink.npy", inputs.scratch / "out"
    make_volume(source, (512, 1024, 1024))
    words = [*resize(source, out / "a.npy", "8x8x8"), "--memory"]
    return _race("strong shrink", out, {OURS: [*words, "128M"], "itself, in memory": [*words, "8G"]}, charted=False)
