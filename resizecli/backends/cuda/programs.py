"""A batch of plans as a few launches. Everything but the arrays' addresses is worked out once, and kept."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, assert_never

import numpy as np

from resizecli.backends.cuda.descriptors import KernelSetup, KernelWork, round_up
from resizecli.backends.cuda.gathers import gather_work
from resizecli.backends.cuda.gpu import Gpu
from resizecli.backends.cuda.sums import sum_work
from resizecli.backends.cuda.tables import Tables
from resizecli.backends.cuda.transfers import ALIGNMENT
from resizecli.backends.cuda.warps import warp_work
from resizecli.backends.plan import CHANNELS, Convert, Gather, Plan, Shape, Sum, Warp, neighbours

BATCH_LIMIT, MAX_BLOCKS = 128, 2**31 - 1
BATCH = np.dtype([("buffers", np.int64, (BATCH_LIMIT, 3)), ("first_block", np.int32, BATCH_LIMIT)])

Form = tuple[Shape, np.dtype]
Member = tuple[Plan, Form, Form | None]  # A plan, its array and its operand.
Slots = tuple[int, int, int]  # A source, a target and an operand.


@dataclass
class Launch:
    kernel: Any
    setup: KernelSetup
    slots: np.ndarray  # Those of each array.
    arguments: np.ndarray  # A BATCH that lacks only the addresses.
    blocks: int
    descriptors: Any  # Packed on the host at first, and then on the device.


@dataclass
class Round:
    """The next pass of every plan that has one. Results that a later round reads share one scratch allocation."""

    launches: list[Launch] = field(default_factory=list)
    converts: list[tuple["Conversion", int, int]] = field(default_factory=list)  # With source and target slots.
    scratch: list[int] = field(default_factory=list)  # Slots.
    scratch_bytes: int = 0


class Conversion(NamedTuple):
    kernel: str  # A key of `sources.POINTWISE`.
    numbers: tuple[np.generic, ...]  # Its arguments, but for the arrays.
    shape: Shape
    dtype: np.dtype


def _nodata_numbers(value: float, dtype: np.dtype) -> tuple[np.generic, ...]:
    return tuple(np.array([value, *neighbours(value, dtype)], np.float64))


def _conversion(step: Convert, shape: Shape) -> Conversion:
    dtype, period = np.dtype(step.dtype), np.int64(shape[CHANNELS] if step.alpha else 0)
    scale, offset, low, high, source = np.array([step.scale, step.offset, *step.clip, step.nodata[0]], np.float64)
    numbers = scale, offset, period, low, high, source, *_nodata_numbers(step.nodata[1], dtype)
    return Conversion("convert", numbers, shape, dtype)


def passes_of(tables: Tables, plan: Plan, form: Form, operand: Form | None) -> list[KernelWork | Conversion]:
    passes: list[KernelWork | Conversion] = []
    shape, dtype = form
    for step in plan:
        if isinstance(step, Sum):
            passes += sum_work(tables, step, shape, dtype, operand[1] if step.sign and operand else None)
            if step.sign and (operand is None or operand[0] != passes[-1].shape):
                raise ValueError(f"a sum of shape {passes[-1].shape} needs an operand of that shape")
            if step.nodata:
                numbers = _nodata_numbers(step.nodata[1], step.dtype)
                passes.append(Conversion("renormalize", numbers, passes[-1].shape[1:], step.dtype))
        elif isinstance(step, Gather):
            passes += gather_work(tables, step, shape, dtype)
        elif isinstance(step, Convert):
            passes.append(_conversion(step, shape))
        elif isinstance(step, Warp):
            passes.append(warp_work(tables, step, shape, dtype))
        else:
            assert_never(step)
        shape, dtype = passes[-1].shape, passes[-1].dtype
    return passes


class Program:
    """Arrays are numbered by slot: the inputs, then the operands, then what each pass makes.

    It belongs to the stream that was current when it was made, since that is where its tables are made.
    """

    def __init__(self, gpu: Gpu, members: Sequence[Member]) -> None:
        self.gpu, self.tables = gpu, Tables(gpu)
        self.forms = [form for _, form, _ in members] + [operand or form for _, form, operand in members]
        self.results = list(range(len(members)))
        self.rounds: list[Round] = []
        self.output_bytes = 0
        offsets = [0] * len(self.forms)

        passes: dict[Member, list[KernelWork | Conversion]] = {}  # Equal members share their tables.
        chains = [
            passes.get(member) or passes.setdefault(member, passes_of(self.tables, *member)) for member in members
        ]
        for depth in range(max(map(len, chains), default=0)):
            this = Round()
            groups: dict[KernelSetup, list[tuple[KernelWork, Slots]]] = defaultdict(list)
            for i, chain in enumerate(chains):
                if depth >= len(chain):
                    continue
                work, source, target = chain[depth], self.results[i], len(self.forms)
                self.forms.append((work.shape, work.dtype))
                size = round_up(math.prod(work.shape) * work.dtype.itemsize, ALIGNMENT)
                self.results[i] = target
                if depth == len(chain) - 1:
                    offsets.append(self.output_bytes)
                    self.output_bytes += size
                else:
                    offsets.append(this.scratch_bytes)
                    this.scratch_bytes += size
                    this.scratch.append(target)
                if isinstance(work, Conversion):
                    this.converts.append((work, source, target))
                elif work.blocks:
                    groups[work.kernel].append((work, (source, target, len(members) + i)))
                    if second := work.second:
                        self.forms.append((second.shape, second.dtype))
                        offsets.append(offsets[target] + math.prod(second.shape) * second.dtype.itemsize)
                        this.scratch.append(target + 1)
                        groups[second.kernel].append((second, (source, target + 1, len(members) + i)))
            this.launches = [launch for group in groups.values() for launch in self._launches(group)]
            self.rounds.append(this)
        self.offsets = np.array(offsets, np.int64)
        self.outputs = [(i, *self.forms[slot], offsets[slot]) for i, slot in enumerate(self.results) if slot != i]
        launches = [launch for this in self.rounds for launch in this.launches]
        sent = self.tables.send([(launch.setup.descriptor, launch.descriptors) for launch in launches])
        for launch, descriptors in zip(launches, sent, strict=True):
            launch.descriptors = descriptors

    def _launches(self, group: list[tuple[KernelWork, Slots]]) -> Iterator[Launch]:
        setup = group[0][0].kernel
        while group:
            ends = np.cumsum([work.blocks for work, _ in group[:BATCH_LIMIT]])
            count = max(1, int(ends.searchsorted(MAX_BLOCKS)))
            packed, slots = [work.packed for work, _ in group[:count]], [slots for _, slots in group[:count]]
            arguments = np.zeros(1, BATCH)
            arguments["first_block"][0, 1:count], arguments["first_block"][0, count:] = ends[: count - 1], MAX_BLOCKS
            yield Launch(self.gpu.kernel(setup.name), setup, np.array(slots), arguments, int(ends[count - 1]), packed)
            group = group[count:]

    def run(self, arrays: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
        cupy = self.gpu.cupy
        output = cupy.empty(self.output_bytes, np.uint8).data
        addresses = self.offsets + output.ptr
        given = [array.data.ptr for array in arrays]
        addresses[: 2 * len(given)] = given + ([operand.data.ptr for operand in operands] or given)

        # The pool hands freed memory only to later work on this stream, so scratch may go as soon as it is queued.
        read = written = output
        for this in self.rounds:
            read, written = written, output
            if this.scratch:
                written = cupy.empty(this.scratch_bytes, np.uint8).data
                addresses[this.scratch] = self.offsets[this.scratch] + written.ptr
            for launch in this.launches:
                arguments, setup = launch.arguments.copy(), launch.setup
                arguments["buffers"][0, : len(launch.slots)] = addresses[launch.slots]
                launch.kernel(
                    (launch.blocks,), (setup.threads,), (arguments, launch.descriptors), shared_mem=setup.shared_bytes
                )
            for work, source, target in this.converts:
                samples = arrays[source] if source < len(arrays) else self._view(source, read)
                results = self._view(target, output if target in self.results else written)
                inputs = (samples[0], samples[1]) if work.kernel == "renormalize" else (samples,)
                self.gpu.pointwise(work.kernel)(*inputs, *work.numbers, results)

        results = list(arrays)
        for i, shape, dtype, offset in self.outputs:
            results[i] = cupy.ndarray(shape, dtype, output + offset)
        return results

    def _view(self, slot: int, memory: Any) -> Any:
        return self.gpu.cupy.ndarray(*self.forms[slot], memory + int(self.offsets[slot]))
