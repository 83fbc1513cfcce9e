"""Has `multiprocess` start children, by fork or by spawn, and make their pipes.

It has no options for what we need done otherwise, so a few of its parts are replaced while it
starts one of our children. The app's own use of it meets none of that.
"""

import atexit
import ctypes
import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, TypeVar


@contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    usual = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, usual)


# It imports dill, which asks for a temporary directory that we never use, and fails without one.
_LOAD_DILL = "import tempfile as t; t.tempdir = '/tmp'; import dill; t.tempdir = None; "
with _replaced(tempfile, "tempdir", tempfile.tempdir or os.environ.get("TMPDIR", "/tmp")):
    import multiprocess
    from multiprocess import reduction, resource_tracker, spawn, util
    from multiprocess.connection import Connection as Connection
    from multiprocess.connection import Pipe as Pipe

Shared = TypeVar("Shared", bound=ctypes.Structure)

_starting = threading.Lock()


def fork_child(target: Callable[..., NoReturn], *args: Any) -> int:
    def run() -> None:
        changes.close()
        sys.stdin = open(os.devnull, encoding="utf-8")  # noqa: SIM115
        target(*args)

    process = multiprocess.get_context("fork").Process(target=run)
    process._start_method = None  # noqa: SLF001 - or it would become the app's default
    with ExitStack() as changes:
        changes.enter_context(_starting)
        # From Python 3.13 on it would drop the exit hooks of the app's import.
        changes.enter_context(_replaced(atexit, "_clear", lambda: None))
        # That would wait for ever if another thread was reading at the fork.
        changes.enter_context(_replaced(util, "_close_stdin", lambda: None))
        return _start(process)


def spawn_child(target: Callable[..., NoReturn], *args: Any) -> int:
    """We name nothing that could leak, so no resource tracker is started, to outlive us."""

    def command_line(pipe_handle: int, tracker_fd: int) -> list[str]:
        *python, program, flag = usual_command_line(pipe_handle=pipe_handle)
        return [*python, _LOAD_DILL + program, flag]

    with _starting, open(os.devnull, "wb") as no_tracker:
        usual_command_line = spawn.get_command_line
        with (
            _replaced(spawn, "get_command_line", command_line),
            _replaced(resource_tracker, "getfd", no_tracker.fileno),
        ):
            return _start(multiprocess.get_context("spawn").Process(target=target, args=args))


def _start(process: Any) -> int:
    """The caller reaps it. `multiprocess` would keep two descriptors, and wait for it at exit."""
    process.start()
    multiprocess.process._children.discard(process)  # noqa: SLF001
    return int(process.pid)


def shared_memory(method: str, layout: type[Shared]) -> Shared:
    """A zeroed structure that a child shares, if it is given it as an argument."""
    if method == "fork":
        return layout.from_buffer(mmap.mmap(-1, ctypes.sizeof(layout)))
    if not hasattr(os, "memfd_create"):  # as on macOS, where it takes a temporary file
        return multiprocess.RawValue(layout)  # type: ignore[no-any-return]
    descriptor = os.memfd_create("workqueue")
    os.ftruncate(descriptor, ctypes.sizeof(layout))
    shared = layout.from_buffer(mmap.mmap(descriptor, 0))
    shared.descriptor = descriptor
    weakref.finalize(shared, os.close, descriptor)
    reduction.register(layout, lambda each: (_attach, (layout, reduction.DupFd(each.descriptor))))
    return shared


def _attach(layout: type[Shared], inherited: Any) -> Shared:
    with open(inherited.detach(), "r+b") as file:
        return layout.from_buffer(mmap.mmap(file.fileno(), 0))
