"""Rows that finish pictures for a shop and for a gallery, beside sharp, and the cost of sharpening."""

from pathlib import Path

from benchmarks.inputs import Inputs
from benchmarks.timing import OURS, PEERS, RESIZECLI, SCRIPTS, Contender, Section, command, duration, heading, race, row

SHOP = "--trim -s 1600 --fit contain --margin 5% --background white --sharpen 0.5 --max-bytes 200k"
GALLERY = "-s 480x -s 960x --format avif --format webp --format jpg --prune"
# The qualities at which sharp's files score as ours do by default, by SSIMULACRA2.
SHARP_QUALITIES = ("avif:68", "webp:84", "jpg:85")


def _ours(source: Path, flags: str, out: Path, template: str = "") -> Contender:
    return command(RESIZECLI, "resize", source, *flags.split(), "-o", out / template, "--device", "cpu", "-q", into=out)


def publishing(inputs: Inputs) -> Section:
    section = Section(heading("Row", OURS, "Against", "Its time", "Speed", "Bytes / its bytes"))
    mine, theirs, modules = inputs.scratch / "ours", inputs.scratch / "theirs", PEERS / "node_modules"

    def sharp(source: Path, *job: str) -> Contender:
        return command("node", SCRIPTS / "publish.cjs", modules, source, theirs, *job, into=theirs)

    products, few, photos = inputs.products(120), inputs.copies(12), inputs.copies(240)
    template = "{dir}/{stem}-{width}.{ext}"
    jobs = {
        "shop": (_ours(products, SHOP, mine), "sharp", sharp(products, "shop")),
        "gallery": (_ours(few, GALLERY, mine, template), "sharp", sharp(few, "gallery", *SHARP_QUALITIES)),
        "web, sharpened": (_ours(photos, "-s 1030 --sharpen 0.5", mine), "web", _ours(photos, "-s 1030", theirs)),
    }
    for name, (ours, peer, contender) in jobs.items():
        if peer != "sharp" or (modules / "sharp").exists():
            seconds = race({OURS: ours, peer: contender}, rounds=3)
            size, other = (sum(path.stat().st_size for path in it.glob("[!.]*")) for it in (mine, theirs))
            times = duration(seconds[OURS]), peer, duration(seconds[peer])
            section.lines.append(row(name, *times, f"**{seconds[peer] / seconds[OURS]:.2f}x**", f"{size / other:.2f}"))
    return section
