"""`python -m supervisor`."""

import os
import sys
import threading
from importlib.machinery import PathFinder
from pathlib import Path

_PATIENCE_WITH_THREADS = 0.3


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
    """Python would wait for ever for a thread that the app started on import."""
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        timer = threading.Timer(_PATIENCE_WITH_THREADS, os._exit, [status])
        timer.daemon = True
        timer.start()
    sys.exit(status)


if __name__ == "__main__":
    _refuse_a_hidden_library()
    from supervisor.commands.cli import main

    _exit(main(sys.argv[1:]))
