"""`python -m supervisor`."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

_PATIENCE_WITH_THREADS = 0.3
_LEAST_TIME_FOR_HOOKS = 1.0


def _refuse_a_hidden_library() -> None:
    """Runs before any import of `workers`, which would execute the app's module of that name."""
    ours = Path(__file__).parent.parent / "workers" / "__init__.py"
    found = PathFinder.find_spec("workers", [os.getcwd(), *sys.path])
    if found and found.origin and Path(found.origin).resolve() != ours.resolve():
        print(
            f"error: {found.origin} hides the `workers` package of workqueue-supervisor: "
            "rename yours, or move it into a package of your own, such as myapp.workers",
            file=sys.stderr,
        )
        sys.exit(2)


def _exit(status: int) -> None:
    """Python would wait for ever for a thread that the app started on import, or for its hooks."""
    from supervisor.ipc import exit_hooks
    from workers import config
    from workers.core.errors import WorkqueueError

    def exit_without_threads() -> None:
        exit_hooks.run_all()
        os._exit(status)

    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        # The last hook to be registered runs first, as soon as the threads have ended.
        atexit.register(_after(_PATIENCE_WITH_THREADS, exit_without_threads).cancel)
    with suppress(WorkqueueError, RuntimeError):  # bad settings, or no thread to spare
        _after(max(config.current().drain_timeout, _LEAST_TIME_FOR_HOOKS), lambda: os._exit(status))
    sys.exit(status)


def _after(seconds: float, call: Callable[[], object]) -> threading.Timer:
    timer = threading.Timer(seconds, call)
    timer.daemon = True
    timer.start()
    return timer


if __name__ == "__main__":
    _refuse_a_hidden_library()
    from supervisor.commands.cli import main

    _exit(main(sys.argv[1:]))
