"""pool.py PEER SOURCE OUT SIZE...: a folder job as an expert would script it, with a process for each core."""

import multiprocessing
import os
import sys

peer, source, out, *words = sys.argv[1:]
sizes = sorted(map(int, words), reverse=True)
QUALITY = 85


def fitted(width: int, height: int, size: int) -> tuple[int, int]:
    scale = size / max(width, height)
    return max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))


def pillow(name: str) -> None:
    image = Image.open(f"{source}/{name}")
    shapes = [fitted(*image.size, size) for size in sizes]
    draft = image.draft(None, (2 * shapes[0][0], 2 * shapes[0][1]))
    for size, shape in zip(sizes, shapes, strict=True):
        image.resize(shape, Image.LANCZOS, draft and draft[1]).save(f"{out}/{size}-{name}", quality=QUALITY)


def libvips(name: str) -> None:
    options = {"Q": QUALITY} if name.endswith(".jpg") else {}
    largest = pyvips.Image.thumbnail(f"{source}/{name}", sizes[0])
    if len(sizes) > 1:
        largest = largest.copy_memory()
    for size in sizes:
        image = largest if size == sizes[0] else largest.thumbnail_image(size)
        image.write_to_file(f"{out}/{size}-{name}", **options)


def floor(name: str) -> None:
    """Resamples nothing: decodes at the smallest scale that covers the output, and encodes a corner."""
    with open(f"{source}/{name}", "rb") as file:
        data = file.read()
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    shapes = [fitted(width, height, size) for size in sizes]
    scale = next((k for k in (8, 4, 2) if width >= k * shapes[0][0] and height >= k * shapes[0][1]), 1)
    pixels = simplejpeg.decode_jpeg(data, min_width=-(-width // scale), min_height=-(-height // scale))
    for size, (width, height) in zip(sizes, shapes, strict=True):
        with open(f"{out}/{size}-{name}", "wb") as file:
            file.write(simplejpeg.encode_jpeg(pixels[:height, :width], QUALITY, colorsubsampling="420"))


os.environ |= {"VIPS_CONCURRENCY": "1", "OPENBLAS_NUM_THREADS": "1"}
if peer == "pillow":
    from PIL import Image
elif peer == "libvips":
    import pyvips

    pyvips.cache_set_max(0)
else:
    import simplejpeg

with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
    pool.map(globals()[peer], sorted(os.listdir(source)))
