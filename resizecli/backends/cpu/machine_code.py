"""Kernels as checked object code on disk, so that a warm start needs LLVM's loader and not Numba."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from xxhash import xxh3_128

from resizecli.backends.cpu import target
from resizecli.backends.cpu.specs import KernelSpec
from resizecli.errors import DeviceError
from resizecli.machine import cache_folder

if TYPE_CHECKING:
    from subprocess import Popen

    from llvmlite.binding import LLJIT

DIGEST_BYTES = 16
HERE = os.path.dirname(__file__)


class Kernel(NamedTuple):
    call: Callable[..., None]  # Takes one buffer of int64 arguments, and releases the GIL.
    arguments: struct.Struct  # Packs that buffer, and refuses any other number of arguments.
    address: int
    library: object  # Owns the machine code.


_loaded: dict[KernelSpec, Kernel] = {}
_loading = threading.RLock()
_compilers: "list[Popen[bytes]]" = []  # The one that is running, if any.
_sharers = 0  # How many `one_compiler` blocks are open.
on_compile: Callable[[], None] | None = None  # Told when a compiler starts.


def _after_fork() -> None:
    global _sharers
    _compilers.clear()
    _sharers = 0
    _loading.release()


if hasattr(os, "register_at_fork"):  # A fork waits for the kernel in hand, so the child finds nothing half done.
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_after_fork)


def kernels(*specs: KernelSpec) -> list[Kernel]:
    """Load these kernels. Those that the cache lacks are compiled in one process."""
    with _loading:
        codes = {spec: _read(spec) for spec in specs if spec not in _loaded}
        if not all(codes.values()):
            with _compiling([spec for spec, code in codes.items() if not code]):
                codes = {spec: code or _read(spec) for spec, code in codes.items()}
                missing = [spec for spec, code in codes.items() if not code]
                for spec, code in zip(missing, _compile(missing) if missing else (), strict=True):
                    _save(spec, code)
                    codes[spec] = code
        for spec, code in codes.items():
            _loaded[spec] = _link(code)
        return [_loaded[spec] for spec in specs]


@contextlib.contextmanager
def one_compiler() -> Iterator[None]:
    """Kernels that are compiled within this block share a process, which saves starting Numba for each."""
    global _sharers
    with _loading:
        _sharers += 1
    try:
        yield
    finally:
        with _loading:
            _sharers = max(_sharers - 1, 0)
            if not _sharers:
                _end_compiler()


def check_cache() -> None:
    """Raise unless every kernel that is loaded is also on disk."""
    if not all(map(_read, _loaded)):
        raise DeviceError(f"cannot keep kernels in {cache_folder()}", "set RESIZECLI_CACHE_DIR to a folder of yours")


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


@functools.cache
def _toolchain() -> bytes:
    """A hash of everything except the spec that affects a kernel's code."""
    from llvmlite import __version__, binding

    numba = importlib.util.find_spec("numba")
    folder = os.path.join(HERE, "kernels")
    paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(".py")]
    paths.append(os.path.join(HERE, "specs.py"))
    if numba and numba.origin:
        paths.append(os.path.join(os.path.dirname(numba.origin), "_version.py"))
    digest = xxh3_128(repr((__version__, binding.get_process_triple(), target.current())).encode())
    for path in paths:
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.digest()


def _digest(spec: KernelSpec, code: bytes = b"") -> bytes:
    return xxh3_128(_toolchain() + repr(spec).encode() + code).digest()


def _path(spec: KernelSpec) -> str:
    return os.path.join(cache_folder(), f"{_digest(spec)[:16].hex()}.kernel")


def _read(spec: KernelSpec) -> bytes:
    """The cached code, or b"" if it is absent or fails its checksum. Damaged code could crash LLVM."""
    try:
        with open(_path(spec), "rb") as file:
            digest, code = file.read(DIGEST_BYTES), file.read()
    except OSError:
        return b""
    return code if digest == _digest(spec, code) else b""


def _save(spec: KernelSpec, code: bytes) -> None:
    path = _path(spec)
    partial = f"{path}.{os.urandom(6).hex()}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(partial, "wb") as file:
            file.write(_digest(spec, code) + code)
        os.replace(partial, path)
    except OSError:  # The cache is not writable, so the next process will compile again.
        with contextlib.suppress(OSError):
            os.unlink(partial)


@contextlib.contextmanager
def _compiling(specs: Sequence[KernelSpec]) -> Iterator[None]:
    """Wait for other processes that are compiling these kernels. Where locks do not work, each compiles its own."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            os.makedirs(cache_folder(), exist_ok=True)
            if sys.platform == "win32":
                from resizecli import windows

                for path in sorted(map(_path, specs)):  # In order, against deadlock.
                    stack.enter_context(windows.lock(path))
            else:
                import fcntl

                locks = stack.enter_context(open(os.path.join(cache_folder(), "locks"), "ab"))
                for byte in sorted(int.from_bytes(_digest(spec)[:3]) for spec in specs):
                    fcntl.lockf(locks, fcntl.LOCK_EX, 1, byte)
        yield


def _start_compiler(tells_why: bool = False) -> "Popen[bytes]":
    """Numba reads its settings once, on import, so it runs in a process that has ours and none of the user's."""
    from subprocess import DEVNULL, PIPE, Popen

    cpu, features = target.current()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "OPENBLAS_NUM_THREADS": "1"}
    environment["NUMBA_OPT"] = "0"  # The compiler module runs LLVM's passes itself.
    environment["PYTHONPATH"] = os.pathsep.join([os.path.join(HERE, "..", "..", ".."), *filter(None, sys.path)])
    command = [sys.executable, "-P", "-m", "resizecli.backends.cpu.kernels.compiler"]
    return Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE if tells_why else DEVNULL, env=environment, cwd=HERE)


def _end_compiler() -> None:
    """It is killed, since a forked child may hold its input open."""
    if _compilers:
        with contextlib.suppress(OSError), _compilers.pop() as compiler:
            compiler.kill()


def _compile(specs: Sequence[KernelSpec]) -> list[bytes]:
    import pickle

    with one_compiler():
        if not _compilers:
            if on_compile:
                on_compile()
            _compilers.append(_start_compiler())
        compiler = _compilers[0]
        assert compiler.stdin and compiler.stdout
        try:
            pickle.dump(specs, compiler.stdin)
            compiler.stdin.flush()
            return pickle.load(compiler.stdout)
        except BaseException as error:
            _end_compiler()  # Its answer must not be taken for that of the next request.
            if not isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise
    with _start_compiler(tells_why=True) as compiler:
        codes, errors = compiler.communicate(pickle.dumps(specs))
    if compiler.returncode:
        cause = errors.decode(errors="replace").strip() or f"exit status {compiler.returncode}"
        raise DeviceError(f"the CPU kernels did not compile: {cause}", hint="check that `import numba` works")
    return pickle.loads(codes)


@functools.cache
def _engine() -> "LLJIT":
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def _link(code: bytes) -> Kernel:
    from llvmlite.binding import JITLibraryBuilder

    arguments = struct.Struct(f"{code[0]}q")
    builder = JITLibraryBuilder().add_object_img(code[1:]).add_current_process().export_symbol("entry")
    library = builder.link(_engine(), f"kernel{len(_loaded)}")
    return Kernel(ctypes.CFUNCTYPE(None, ctypes.c_char_p)(library["entry"]), arguments, library["entry"], library)
