"""A fleet that is started from a terminal."""

import os
import pty
import sys
import termios

import pytest

from workers import Queue

LOG_IN = """
import os, sys
os.dup2(os.open(sys.argv[1], os.O_RDWR), 0)
import fcntl, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execv(sys.executable, [sys.executable, "-m", "supervisor"])
"""


@pytest.fixture
def terminal():
    keyboard, device = pty.openpty()
    yield keyboard, device
    os.close(keyboard)
    os.close(device)


def test_a_subprocess_can_neither_stop_its_worker_nor_take_the_terminal(fleet, terminal):
    keyboard, device = terminal
    fleet.write_app("""
        @Queue("commands", str).consumer()
        def run(command):
            subprocess.run(command, shell=True)
            record("done")
    """)
    commands = ["stty raw", "stty raw </dev/tty", "read line", "read line </dev/tty"]
    Queue("commands", str).enqueue_many(commands)
    modes = termios.tcgetattr(device)
    replica = fleet.launch([sys.executable, "-c", LOG_IN, os.ttyname(device)])

    fleet.wait_for("done", len(commands))

    assert termios.tcgetattr(device) == modes
    os.write(keyboard, b"\x03")
    assert replica.wait() == 0
