"""Imports the commands once, and forks for each: the imports are most of what a command costs.

It reads a request from each line of its input, and answers with the exit status on a line.
"""

import gc
import json
import os
import runpy
import signal
import sys

import supervisor.commands.catalogue
import supervisor.commands.cli  # noqa: F401


def fork_for_each_request():
    """Returns only in a child, with its request."""
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def become(arguments, directory, env, streams, timeout):
    signal.alarm(timeout)
    for number, path in enumerate(streams):
        with open(path, "r+b") as file:
            os.dup2(file.fileno(), number)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(env)
    sys.path[0], sys.argv[1:] = directory, arguments
    runpy.run_module("supervisor", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.freeze()
    become(**fork_for_each_request())
