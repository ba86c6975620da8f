"""Draw the pictures of the README and the shop guide from real results: `python docs/pictures/draw_results.py`."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageDraw, ImageFont

HERE = Path(__file__).parent
SAMPLES = HERE.parents[1] / "sample_data"
PAPER, GAP, CAPTION = "#e8e8e8", 14, 24


def result(command, source, output="out.png", shown="out.png"):
    name, *flags = command.split()
    with TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "resizecli", name, source, *flags, "-o", output], cwd=folder, check=True)
        return Image.open(Path(folder, shown)).convert("RGB")


def place(sheet, picture, caption, left, top):
    ImageDraw.Draw(sheet).text((left, top + 3), caption, "black", ImageFont.load_default(14))
    sheet.paste(picture, (left, top + CAPTION), picture if picture.mode == "RGBA" else None)


def draw_overview():
    """A photograph and four results, all at their true sizes."""
    cat = SAMPLES / "photos/cat.jpg"
    sheet = Image.new("RGB", (930, 300 + CAPTION + GAP + 4), PAPER)
    place(sheet, Image.open(cat), "cat.jpg", GAP, 4)
    commands = ["resize -s 200", "resize -s 133 --fit cover", "crop --box 200x133+85+50"]
    for i, command in enumerate(commands):
        place(sheet, result(command, cat), command, 488 + i % 2 * 216, 4 + i // 2 * 167)
    band = result("pyramid", cat, "{level}.png", "1.png").crop((13, 8, 213, 141))
    place(sheet, band, "pyramid (part of one band)", 488 + 216, 4 + 167)
    sheet.save(HERE / "overview.jpg", quality=90, subsampling=0)


def draw_shop(side=200):
    flower = Image.new("RGBA", (side, side))
    flower.paste(Image.open(SAMPLES / "patterns/flower.png").resize((90, 90)), (100, 15))
    cup = Image.new("RGB", (side, side), "white")
    cup.paste(Image.open(SAMPLES / "photos/coffee.jpg").resize((135, 90)), (8, 95))
    command = f"resize --trim -s {side} --fit contain --margin 5% --background white --sharpen 0.5 --color rgb"
    sheet = Image.new("RGB", (4 * (side + GAP) + 2 * GAP, side + CAPTION + GAP), PAPER)
    for i, (name, picture) in enumerate({"cup": cup, "flower": flower}.items()):
        with TemporaryDirectory() as folder:
            picture.save(source := Path(folder, "in.png"))
            place(sheet, picture, f"supplier/{name}.png", GAP + i * (side + GAP), 0)
            place(sheet, result(command, source), f"shop/{name}.jpg", 2 * GAP + (i + 2) * (side + GAP), 0)
    sheet.save(HERE / "shop.jpg", quality=90, subsampling=0)


if __name__ == "__main__":
    draw_overview()
    draw_shop()
