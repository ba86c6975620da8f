"""Draw the pictures of docs/resize.md: `python docs/pictures/draw_resize.py`."""

from pathlib import Path

import numpy as np
import pyvips
from PIL import Image, ImageDraw, ImageFont

import resizecli
from resizecli.sampling.coordinates import Span, centres

HERE = Path(__file__).parent
FILTERS = ["nearest", "box", "area", "linear", "hamming", "gaussian", "mitchell", "cubic", "lanczos2", "lanczos"]
FILTERS += ["lanczos4", "lanczos5"]
SIDE, GAP, CAPTION = 120, 8, 22


def draw_filters():
    """Under each name: rings shrunk 4 times, to show aliasing, and a shape enlarged 10 times, to show ringing."""
    y, x = np.mgrid[: 4 * SIDE, : 4 * SIDE] / (4 * SIDE)
    rings = np.rint(127.5 + 127.5 * np.cos(np.pi * 1.4 * SIDE * (x * x + y * y))).astype(np.uint8)
    y, x = np.mgrid[:6, :12]
    shape = np.where((x - y > 5) | ((x == 2) & (y == 3)), 215, 50).astype(np.uint8)
    cell = CAPTION + SIDE + 2 + SIDE // 2 + GAP
    sheet = Image.new("L", (6 * (SIDE + GAP) + GAP, 2 * cell), 255)
    for i, name in enumerate(FILTERS):
        left, top = GAP + i % 6 * (SIDE + GAP), i // 6 * cell
        ImageDraw.Draw(sheet).text((left, top + 3), name, 0, ImageFont.load_default(14))
        sheet.paste(Image.fromarray(resizecli.resize(rings, (SIDE, SIDE), filter=name)), (left, top + CAPTION))
        enlarged = resizecli.resize(shape, (SIDE // 2, SIDE), filter=name)
        sheet.paste(Image.fromarray(enlarged), (left, top + CAPTION + SIDE + 2))
    sheet.save(HERE / "filters.png", optimize=True)


def draw_coordinates(length=4, outputs=6, pixel=90, left=130):
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for row, coords in enumerate(["half-pixel", "align-corners", "asymmetric"]):
        top = 14 + 58 * row
        parts.append(f'<text x="12" y="{top + 27}">{coords}</text>')
        for i in range(length):
            x = left + i * pixel
            parts.append(f'<rect x="{x}" y="{top}" width="{pixel}" height="44" fill="#eee" stroke="#888"/>')
            parts.append(f'<circle cx="{x + pixel // 2}" cy="{top + 22}" r="9" fill="none" stroke="#555"/>')
        for centre in centres(Span(length, outputs, 0, length), coords, range(outputs)):
            parts.append(f'<circle cx="{left + (centre + 0.5) * pixel:.0f}" cy="{top + 22}" r="5" fill="#c30"/>')
    parts.append(f'<text x="{left}" y="198">Rings: {length} source centres. Dots: {outputs} output samples.</text>')
    opening = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="530" height="212" font-family="sans-serif" font-size="14">'
    )
    (HERE / "coordinates.svg").write_text("\n".join([opening, *parts, "</svg>\n"]))


def draw_gravity():
    """Parts of the sample photographs whose subjects are off centre, and three narrow crops of each."""
    parts = {"rocket": (0.3, 0.1, 1, 1), "cat": (0.2, 0, 1, 0.8), "coffee": (0, 0, 0.72, 0.7)}
    width, height, whole = 80, SIDE, 200
    sheet = Image.new("RGB", (whole + 3 * (width + GAP) + 2 * GAP, CAPTION + 3 * (height + GAP)), "white")
    lefts = [GAP, *(whole + 2 * GAP + i * (width + GAP) for i in range(3))]
    for left, title in zip(lefts, ("source", "centre", "libvips", "auto"), strict=True):
        ImageDraw.Draw(sheet).text((left, 3), title, "black", ImageFont.load_default(14))
    for i, (name, part) in enumerate(parts.items()):
        photo = Image.open(HERE.parents[1] / f"sample_data/photos/{name}.jpg")
        pixels = np.asarray(photo.crop(tuple(np.multiply(part, photo.size * 2))))
        crops = [
            resizecli.resize(pixels, (height, whole), fit="inside"),
            resizecli.resize(pixels, (height, width), fit="cover"),
            pyvips.Image.new_from_array(pixels).thumbnail_image(width, height=height, crop="attention").numpy(),
            resizecli.resize(pixels, (height, width), fit="cover", gravity="auto"),
        ]
        for left, crop in zip(lefts, crops, strict=True):
            sheet.paste(Image.fromarray(crop), (left, CAPTION + i * (height + GAP)))
    sheet.save(HERE / "gravity.jpg", quality=88)


if __name__ == "__main__":
    draw_filters()
    draw_coordinates()
    draw_gravity()
