"""Runs a fleet of worker processes: `python -m supervisor`, or `Supervisor` from a program."""

# supervisord installs a package of the same name and may overwrite this file, so nothing that
# the command needs lives here.

TYPE_CHECKING = False  # `typing` and what it imports could be files of the app: see `shadowing`
if TYPE_CHECKING:
    from supervisor.api import Supervisor

__all__ = ["Supervisor"]


def __getattr__(name: str) -> object:
    if name != "Supervisor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from supervisor.api import Supervisor

    return Supervisor
