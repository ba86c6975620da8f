"""Each of the emulator's stand-ins has the name and the parameters of the real thing."""

import inspect
import re
from types import ModuleType

import pytest

from tests import emulator
from tests.emulator.model import Card

pytestmark = pytest.mark.needs_cupy

POOL_METHODS = ("free_all_blocks", "total_bytes", "free_bytes", "used_bytes", "get_limit")


def pairs(ours, real):
    for name, member in vars(ours).items():
        if not name.startswith("_") or name == "__init__":
            assert hasattr(real, name), f"{real.__name__} has no {name}"
            if isinstance(member, ModuleType | type):
                yield from pairs(member, getattr(real, name))
            elif inspect.isfunction(member):
                yield member, real if name == "__init__" else getattr(real, name)


def parameters(function):
    """Compiled functions state theirs in the first line of the docstring. None if they are not stated at all."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        stated = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
        parts = re.sub(r"\(.*?\)", "", stated[1]).split(",") if stated else None
        names = parts and [part.split("=")[0].split()[-1] for part in parts if part.strip() not in ("", "*")]
    return names and [name.lstrip("*") for name in names if name != "self"]


def test_stand_ins_match_cupy():
    import cupy

    found = [*pairs(emulator.cupy, cupy), *((getattr(Card, n), getattr(cupy.cuda.MemoryPool, n)) for n in POOL_METHODS)]
    compared = 0
    for ours, real in found:
        expected = parameters(real)
        if expected is None or "args" in expected:
            continue
        compared += 1
        own = [each for each in inspect.signature(ours).parameters.values() if each.name != "self"]
        positional = [each.name for each in own if each.kind is each.POSITIONAL_OR_KEYWORD]
        assert positional == expected[: len(positional)], ours.__qualname__
        assert {each.name for each in own if each.kind is each.KEYWORD_ONLY} <= set(expected), ours.__qualname__
    assert compared >= 25
