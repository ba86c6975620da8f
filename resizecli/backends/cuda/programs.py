"""A batch of plans as a few launches. Everything but the arrays' addresses is worked out once, and kept."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from resizecli.backends.cuda.gathers import gather_tasks
from resizecli.backends.cuda.gpu import Gpu
from resizecli.backends.cuda.sources import Variant
from resizecli.backends.cuda.sums import sum_tasks
from resizecli.backends.cuda.tasks import Table, Task, round_up
from resizecli.backends.cuda.transfers import ALIGNMENT, upload_packed
from resizecli.backends.plan import Convert, Gather, Plan, Shape

BATCH_LIMIT, MAX_BLOCKS = 128, 2**31 - 1
BATCH = np.dtype([("buffers", np.int64, (BATCH_LIMIT, 3)), ("first_block", np.int32, BATCH_LIMIT)])

Form = tuple[Shape, np.dtype]
Member = tuple[Plan, Form, Form | None]  # A plan, its array and its operand.


@dataclass
class Launch:
    kernel: Any
    tasks: list[Task]
    slots: np.ndarray  # Source, target and operand of each sample.
    arguments: np.ndarray  # A BATCH that lacks only the addresses.
    blocks: int
    descriptors: Any = None


@dataclass
class Round:
    """The next pass of every plan that has one. Results that a later round reads share one scratch allocation."""

    launches: list[Launch] = field(default_factory=list)
    converts: list[tuple[Convert, int, int]] = field(default_factory=list)  # With source and target slots.
    scratch: list[int] = field(default_factory=list)  # Slots.
    scratch_bytes: int = 0


def passes_of(plan: Plan, form: Form, operand: Form | None) -> list[tuple[Task | Convert, Form]]:
    passes: list[tuple[Task | Convert, Form]] = []
    for step in plan:
        if isinstance(step, Convert):
            passes.append((step, (form[0], np.dtype(step.dtype))))
        elif isinstance(step, Gather):
            passes += [(task, (task.shape, task.dtype)) for task in gather_tasks(step, *form)]
        else:
            tasks = sum_tasks(step, *form, operand[1] if step.sign and operand else None)
            if step.sign and (operand is None or operand[0] != tasks[-1].shape):
                raise ValueError(f"a sum of shape {tasks[-1].shape} needs an operand of that shape")
            passes += [(task, (task.shape, task.dtype)) for task in tasks]
        form = passes[-1][1]
    return passes


def size_in_bytes(form: Form) -> int:
    return round_up(math.prod(form[0]) * form[1].itemsize, ALIGNMENT)


class Program:
    """Arrays are numbered by slot: the inputs, then the operands, then what each pass makes.

    It belongs to the stream that was current when it was made, since that is where its tables are uploaded.
    """

    def __init__(self, gpu: Gpu, members: Sequence[Member]) -> None:
        self.gpu = gpu
        self.forms = [form for _, form, _ in members] + [operand or form for _, form, operand in members]
        self.results = list(range(len(members)))
        self.rounds: list[Round] = []
        self.output_bytes = 0
        offsets = [0] * len(self.forms)

        passes = {member: passes_of(*member) for member in set(members)}
        chains = [passes[member] for member in members]
        for depth in range(max(map(len, chains), default=0)):
            this = Round()
            groups: dict[Variant, list[tuple[Task, tuple[int, int, int]]]] = defaultdict(list)
            for i, chain in enumerate(chains):
                if depth >= len(chain):
                    continue
                (work, form), source, target = chain[depth], self.results[i], len(self.forms)
                self.forms.append(form)
                self.results[i] = target
                if depth == len(chain) - 1:
                    offsets.append(self.output_bytes)
                    self.output_bytes += size_in_bytes(form)
                else:
                    offsets.append(this.scratch_bytes)
                    this.scratch_bytes += size_in_bytes(form)
                    this.scratch.append(target)
                if isinstance(work, Convert):
                    this.converts.append((work, source, target))
                elif work.blocks:
                    groups[work.variant].append((work, (source, target, len(members) + i)))
            this.launches = [launch for group in groups.values() for launch in self._launches(group)]
            self.rounds.append(this)
        self.offsets = np.array(offsets, np.int64)
        self.outputs = [(i, *self.forms[slot], offsets[slot]) for i, slot in enumerate(self.results) if slot != i]
        self._upload([launch for this in self.rounds for launch in this.launches])

    def _launches(self, group: list[tuple[Task, tuple[int, int, int]]]) -> Iterator[Launch]:
        while group:
            ends = np.cumsum([task.blocks for task, _ in group[:BATCH_LIMIT]])
            count = max(1, int(np.searchsorted(ends, MAX_BLOCKS)))
            tasks, slots = zip(*group[:count], strict=True)
            arguments = np.zeros(1, BATCH)
            arguments["first_block"][0, 1:count], arguments["first_block"][0, count:] = ends[: count - 1], MAX_BLOCKS
            yield Launch(
                self.gpu.kernel(tasks[0].variant), list(tasks), np.array(slots), arguments, int(ends[count - 1])
            )
            group = group[count:]

    def _upload(self, launches: list[Launch]) -> None:
        """One copy for all the tables that are new to this stream, and one for the descriptors."""
        place = self.gpu.place()
        tasks = {task for launch in launches for task in launch.tasks}
        tables = {value for task in tasks for value in task.fields if isinstance(value, Table)}
        new = [table for table in tables if place not in table.copies]
        for table, copy in zip(new, upload_packed(self.gpu, [table.values for table in new]), strict=True):
            table.copies.setdefault(place, (copy.data.ptr, copy))
        rows = {
            task: tuple([value.copies[place][0] if isinstance(value, Table) else value for value in task.fields])
            for task in tasks
        }
        records = [np.array([rows[task] for task in launch.tasks], launch.tasks[0].layout) for launch in launches]
        for launch, copy in zip(launches, upload_packed(self.gpu, [r.view(np.uint8) for r in records]), strict=True):
            launch.descriptors = copy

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
                arguments, task = launch.arguments.copy(), launch.tasks[0]
                arguments["buffers"][0, : len(launch.slots)] = addresses[launch.slots]
                launch.kernel(
                    (launch.blocks,), (task.threads,), (arguments, launch.descriptors), shared_mem=task.shared_bytes
                )
            for step, source, target in this.converts:
                samples = arrays[source] if source < len(arrays) else self._view(source, read)
                results = self._view(target, output if target in self.results else written)
                self.gpu.pointwise("convert")(samples, np.float64(step.scale), np.float64(step.offset), results)

        results = list(arrays)
        for i, shape, dtype, offset in self.outputs:
            results[i] = cupy.ndarray(shape, dtype, output + offset)
        return results

    def _view(self, slot: int, memory: Any) -> Any:
        return self.gpu.cupy.ndarray(*self.forms[slot], memory + int(self.offsets[slot]))
