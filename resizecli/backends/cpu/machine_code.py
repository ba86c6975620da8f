"""Kernels as checked object code on disk, so that a warm start needs LLVM's loader and not Numba."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from resizecli.backends.cpu import target
from resizecli.backends.cpu.variants import Variant
from resizecli.errors import DeviceError

if TYPE_CHECKING:
    from llvmlite.binding import LLJIT

DIGEST_BYTES = 32
HERE = os.path.dirname(__file__)


class Kernel(NamedTuple):
    call: Callable[..., None]  # Takes one buffer of int64 arguments, and releases the GIL.
    address: int
    library: object  # The code lives as long as this does.


_loaded: dict[Variant, Kernel] = {}
_loading = threading.Lock()


def kernels(*variants: Variant) -> list[Kernel]:
    """Load these, compiling together any that the cache lacks."""
    with _loading:
        codes = {variant: _read(variant) for variant in variants if variant not in _loaded}
        if not all(codes.values()):
            with _one_compiler():
                codes = {variant: code or _read(variant) for variant, code in codes.items()}
                missing = [variant for variant, code in codes.items() if not code]
                for variant, code in zip(missing, _compile(missing) if missing else (), strict=True):
                    _save(variant, code)
                    codes[variant] = code
        for variant, code in codes.items():
            _loaded[variant] = _link(code)
        return [_loaded[variant] for variant in variants]


def preload() -> None:
    """Import what loading a kernel needs."""
    import llvmlite.binding  # noqa: F401

    cache_folder()


def preload_during(work: Callable[[], None]) -> None:
    """Overlap `preload` with work that releases the GIL. It takes about as long as decoding a photograph."""
    if "llvmlite.binding" in sys.modules:
        work()
        return
    loader = threading.Thread(target=preload)
    loader.start()
    work()
    loader.join()


def cache_folder() -> str:
    if chosen := os.environ.get("RESIZECLI_CACHE_DIR"):
        return chosen
    import platformdirs

    return platformdirs.user_cache_dir("resizecli")


@functools.cache
def _toolchain() -> bytes:
    """A hash of all that shapes the code, but for the variant."""
    from llvmlite import __version__, binding

    numba = importlib.util.find_spec("numba")
    folder = os.path.join(HERE, "kernels")
    paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(".py")]
    paths.append(os.path.join(HERE, "variants.py"))
    if numba and numba.origin:
        paths.append(os.path.join(os.path.dirname(numba.origin), "_version.py"))
    digest = hashlib.sha256(repr((__version__, binding.get_process_triple(), target.current())).encode())
    for path in paths:
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.digest()


def _digest(variant: Variant, code: bytes = b"") -> bytes:
    return hashlib.sha256(_toolchain() + repr(variant).encode() + code).digest()


def _path(variant: Variant) -> str:
    return os.path.join(cache_folder(), f"{_digest(variant)[:16].hex()}.kernel")


def _read(variant: Variant) -> bytes:
    """The cached code, or nothing. Damaged code can crash LLVM or give wrong pixels, so it never gets that far."""
    try:
        with open(_path(variant), "rb") as file:
            digest, code = file.read(DIGEST_BYTES), file.read()
    except OSError:
        return b""
    return code if digest == _digest(variant, code) else b""


def _save(variant: Variant, code: bytes) -> None:
    path = _path(variant)
    partial = f"{path}.{os.urandom(6).hex()}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(partial, "wb") as file:
            file.write(_digest(variant, code) + code)
        os.replace(partial, path)
    except OSError:  # With nowhere to keep it, the code serves this process alone.
        with contextlib.suppress(OSError):
            os.unlink(partial)


@contextlib.contextmanager
def _one_compiler() -> Iterator[None]:
    """On a cold cache every worker wants the same kernels, so they wait for the first. Without locks, all compile."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            os.makedirs(cache_folder(), exist_ok=True)
            folder = os.open(cache_folder(), os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # A child forked meanwhile would keep it.
        yield


def _compile(variants: Sequence[Variant]) -> list[bytes]:
    """Numba reads its settings once, on import, so it runs in a process that has ours and none of the user's."""
    import pickle
    import subprocess

    cpu, features = target.current()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "OPENBLAS_NUM_THREADS": "1"}
    environment["NUMBA_OPT"] = "0"  # The compiler module runs LLVM's passes itself.
    environment["PYTHONPATH"] = os.pathsep.join([os.path.join(HERE, "..", "..", ".."), *filter(None, sys.path)])
    command = [sys.executable, "-P", "-m", "resizecli.backends.cpu.kernels.compiler"]
    done = subprocess.run(command, input=pickle.dumps(variants), capture_output=True, env=environment, cwd=HERE)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
        raise DeviceError(f"the CPU kernels did not compile: {cause}", hint="check that `import numba` works")
    return pickle.loads(done.stdout)


@functools.cache
def _engine() -> "LLJIT":
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def _link(code: bytes) -> Kernel:
    from llvmlite.binding import JITLibraryBuilder

    builder = JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("entry")
    library = builder.link(_engine(), f"kernel{len(_loaded)}")
    return Kernel(ctypes.CFUNCTYPE(None, ctypes.c_char_p)(library["entry"]), library["entry"], library)
