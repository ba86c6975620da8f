"""Draw the pictures of docs/resize.md: `python docs/pictures/draw_resize.py`."""

from pathlib import Path

import numpy as np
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


if __name__ == "__main__":
    draw_filters()
    draw_coordinates()
