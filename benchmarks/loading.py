"""A list of JPEG files becomes a normalised NCHW batch, by `resizecli.load` and by torchvision."""

import json
import subprocess
from functools import partial

import resizecli
from benchmarks.inputs import Inputs
from benchmarks.timing import OURS, SCRIPTS, Section, duration, heading, peer_python, race, row, timed
from resizecli.machine import cpu_count

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PLAIN, POOLED = "torchvision", "torchvision on a pool of threads"


def loading(inputs: Inputs) -> Section:
    python, pipe = peer_python("torch", "torchvision"), subprocess.PIPE
    peer = python and subprocess.Popen([python, SCRIPTS / "torchvision_load.py"], stdin=pipe, stdout=pipe, text=True)

    def ask(*request: object) -> float:
        print(json.dumps(request), file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    section = Section(heading("Files", "Threads", OURS, PLAIN, POOLED, "Speed / torchvision", "Speed / pool"))
    batches = {
        "64 near 500x375": sorted(inputs.dataset(64).iterdir()),
        f"{len(inputs.files)} photographs": inputs.files,
    }
    for name, files in batches.items():
        paths = list(map(str, files))
        load = partial(resizecli.load, paths, (224, 224), stack=True, out_layout="NCHW", mean=MEAN, std=STD)
        for threads in sorted({1, cpu_count()}):
            peers = {who: peer and partial(ask, paths, threads, who == POOLED) for who in (PLAIN, POOLED)}
            seconds = race({OURS: timed(partial(load, threads=threads)), **peers}, rounds=3)
            ratios = [f"**{seconds[who] / seconds[OURS]:.1f}x**" if peer else "-" for who in peers]
            section.lines.append(row(name, threads, *(duration(seconds.get(who)) for who in (OURS, *peers)), *ratios))
        if peer:
            section.ratios[f"load, {name}"] = seconds[PLAIN] / seconds[OURS]
    if peer:
        peer.communicate()
    return section
