"""What handlers do to their own worker. Run as a program, this is a handler's subprocess."""

import ctypes
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.chaos import terms
from tests.chaos.journal import Journal

# By path, since importing its package would load pytest into every replica.
HOSTILE = runpy.run_path(str(Path(__file__).parents[1] / "support" / "hostile.py"))["HOSTILE"]
_BETWEEN_PULSES = 0.05


class Sabotage(BaseException):
    pass


def crash(journal):
    journal.write("death", pid=os.getpid())
    os.kill(os.getpid(), signal.SIGKILL)


def fork():
    """The child leaves the handler as a script would."""
    if (child := os.fork()) == 0:
        sys.exit(0)
    os.waitpid(child, 0)


def break_thread(journal, role):
    """Raise an error in one of the library's threads, wherever that happens to be."""
    for thread in threading.enumerate():
        if thread.name == f"workqueue-{role}":
            journal.write("sabotage", pid=os.getpid(), thread=role)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(Sabotage)
            )


def spawn(name, delivery):
    """Start a subprocess in a session of its own, and return once it is at work."""
    command = [sys.executable, "-m", __name__, name, str(delivery)]
    subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True).stdout.read(1)


def _pulse(name, delivery):
    journal = Journal(os.environ["CHAOS_JOURNAL"])
    for number in range(int(terms.LONGEST_RUN / _BETWEEN_PULSES)):
        journal.write("pulse", name=name, delivery=int(delivery))
        if number == 0:
            print(flush=True)
        time.sleep(_BETWEEN_PULSES)


if __name__ == "__main__":
    _pulse(*sys.argv[1:])
