"""tar_pool.py SOURCE OUT SIZE: shards as an expert would script them, with Pillow and a process for each core."""

import io
import multiprocessing
import os
import sys
import tarfile

from PIL import Image

source, out, size = *sys.argv[1:3], int(sys.argv[3])


def shard(name: str) -> None:
    with tarfile.open(f"{source}/{name}") as old, tarfile.open(f"{out}/{name}", "w") as new:
        for member in old:
            data = old.extractfile(member)
            if member.name.endswith(".jpg"):
                image, data = Image.open(io.BytesIO(data.read())), io.BytesIO()
                shape = [max(1, int(side * size / max(image.size) + 0.5)) for side in image.size]
                draft = image.draft(None, (2 * shape[0], 2 * shape[1]))
                image.resize(shape, Image.LANCZOS, draft and draft[1]).save(data, "JPEG", quality=85)
                member.size = data.tell()
                data.seek(0)
            new.addfile(member, data)


with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
    pool.map(shard, sorted(os.listdir(source)), chunksize=1)
