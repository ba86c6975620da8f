"""Record PyTorch, torchvision or TensorFlow resizing small random inputs: `python make_framework_golden.py torch`.

Each case holds the keywords that should make resizecli give the same result. Needs NumPy and that framework.
"""

import itertools
import json
import pathlib
import sys

import numpy as np

GEOMETRIES = [((19, 23), (7, 10)), ((9, 11), (14, 19)), ((19, 11), (8, 17)), ((12, 18), (6, 6)), ((7, 9), (1, 1))]
VOLUMES = [((7, 9, 11), (4, 5, 6)), ((3, 9, 4), (7, 4, 9))]
LONGEST = 48  # Nearest is recorded for every pair of lengths up to this.


class Recording:
    def __init__(self):
        self.rng, self.arrays, self.cases, self.nearest = np.random.default_rng(7), {}, [], []

    def noise(self, shape, dtype):
        name = f"in_{'x'.join(map(str, shape))}_{dtype}"
        if name not in self.arrays:
            values = self.rng.random(shape) * (256 if dtype == "uint8" else 1)
            self.arrays[name] = values.astype(dtype)
        return name, self.arrays[name]

    def add(self, name, result, **keywords):
        self.cases.append({"id": f"c{len(self.cases):03d}", "input": name, **keywords})
        self.arrays[self.cases[-1]["id"]] = np.asarray(result)

    def add_nearest(self, pick, **keywords):
        """`pick(ramp, m)` resizes a row of indices."""
        pairs = itertools.product(range(1, LONGEST + 1), repeat=2)
        picked = np.concatenate([np.ravel(pick(np.arange(n, dtype=np.float32), m)) for n, m in pairs])
        self.nearest.append({"id": f"nearest{len(self.nearest)}", "longest": LONGEST, **keywords})
        self.arrays[self.nearest[-1]["id"]] = picked.astype(np.uint8)

    def save(self, name, source):
        here = pathlib.Path(__file__).parent
        np.savez_compressed(here / f"{name}.npz", **self.arrays)
        lists = ", ".join(
            f'"{key}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]"
            for key, rows in (("nearest", self.nearest), ("cases", self.cases))
        )
        (here / f"{name}.json").write_text(f'{{"source": {json.dumps(source)}, {lists}}}\n')


def record_torch(recording):
    import torch

    def interpolate(pixels, shape, **options):
        batch = torch.from_numpy(pixels).movedim(-1, 0)[None]
        return torch.nn.functional.interpolate(batch, shape, **options)[0].movedim(0, -1).numpy()

    for (source, shape), dtype in itertools.product(GEOMETRIES, ("uint8", "float32")):
        name, pixels = recording.noise((*source, 3 if dtype == "uint8" else 1), dtype)
        recording.add(name, interpolate(pixels, shape), shape=shape)
        for mode in ("bilinear", "bicubic"):
            recording.add(name, interpolate(pixels, shape, mode=mode), shape=shape, filter=mode)
            result = interpolate(pixels, shape, mode=mode, antialias=True)
            recording.add(name, result, shape=shape, filter=mode, antialias=True)
            result = interpolate(pixels, shape, mode=mode, align_corners=True)
            recording.add(name, result, shape=shape, filter=mode, coords="align-corners")
        if dtype == "float32":
            recording.add(name, interpolate(pixels, shape, mode="area"), shape=shape, filter="area")
    for source, shape in VOLUMES:
        name, pixels = recording.noise((*source, 1), "float32")
        for mode, ours in (("nearest", "nearest"), ("trilinear", "linear"), ("area", "area")):
            recording.add(name, interpolate(pixels, shape, mode=mode), shape=shape, filter=ours)
    recording.add_nearest(lambda ramp, m: interpolate(ramp[None, :, None], (1, m)))
    recording.add_nearest(
        lambda ramp, m: interpolate(ramp[None, :, None], (1, m), mode="nearest-exact"), coords="half-pixel"
    )
    return f"PyTorch {torch.__version__}, torch.nn.functional.interpolate on the CPU"


def record_torchvision(recording):
    import torchvision
    from PIL import Image
    from torchvision import transforms

    modes = {"linear": "BILINEAR", "cubic": "BICUBIC", "nearest": "NEAREST", "lanczos": "LANCZOS"}
    sources = [(19, 23), (37, 21), (25, 47), (9, 14), (31, 31), (17, 30)]
    for source, (side, crop) in itertools.product(sources, [(12, 9), (15, 12), (11, 14)]):
        name, pixels = recording.noise((*source, 3), "uint8")
        picture = Image.fromarray(pixels)
        recording.add(name, transforms.Resize(side)(picture), shape=(side, side), fit="outside")
        ours = list(modes)[len(recording.cases) // 2 % 4]
        resized = transforms.Resize(side, transforms.InterpolationMode[modes[ours]])(picture)
        result = transforms.CenterCrop(crop)(resized)
        recording.add(name, result, shape=(side, side), fit="outside", crop=(crop, crop), filter=ours)
    return f"torchvision {torchvision.__version__}, Resize and CenterCrop on PIL images"


def record_tensorflow(recording):
    import tensorflow as tf

    methods = {"bilinear": "linear", "bicubic": "cubic", "lanczos3": "lanczos", "mitchellcubic": "mitchell"}
    methods |= {name: name for name in ("lanczos5", "gaussian", "area", "nearest")}
    first_version = {"linear": tf.compat.v1.image.resize_bilinear, "cubic": tf.compat.v1.image.resize_bicubic}
    for source, shape in GEOMETRIES:
        name, pixels = recording.noise((*source, 1), "float32")
        for (theirs, ours), antialias in itertools.product(methods.items(), (False, True)):
            result = tf.image.resize(pixels, shape, theirs, antialias=antialias)
            recording.add(name, result, shape=shape, filter=ours, antialias=antialias)
        for (ours, resize), coords in itertools.product(first_version.items(), ("asymmetric", "align-corners")):
            result = resize(pixels[None], shape, align_corners=coords == "align-corners")[0]
            recording.add(name, result, shape=shape, filter=ours, coords=coords)
    old_nearest = tf.compat.v1.image.resize_nearest_neighbor
    recording.add_nearest(lambda ramp, m: tf.image.resize(ramp[None, :, None], (1, m), "nearest"))
    recording.add_nearest(lambda ramp, m: old_nearest(ramp[None, None, :, None], (1, m)), coords="asymmetric")
    recording.add_nearest(lambda ramp, m: old_nearest(ramp[None, None, :, None], (1, m), True), coords="align-corners")
    return f"TensorFlow {tf.__version__}, tf.image.resize and its compat.v1 forms on the CPU"


if __name__ == "__main__":
    framework, recording = sys.argv[1], Recording()
    record = {"torch": record_torch, "torchvision": record_torchvision, "tensorflow": record_tensorflow}[framework]
    recording.save(framework, record(recording))
