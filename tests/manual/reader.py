"""Follows a page of the manual as a reader would, and checks the output that it shows.

A `python` or `toml` block that begins with a file's name is that file, and a `diff` block edits
one. A `console` block holds commands with their output. The bare `python -m supervisor` keeps
running, and each `text` block is what it prints next, with `^C` where the reader presses Ctrl-C.
"""

import ast
import doctest
import re
import shlex
import signal
import sys

from tests.support import wait_until

EMBEDDED_NOTICE = re.compile(r"(?m)^no Redis URL is set: .*\n")
# The supervisor logs these while the worker may already be printing.
READY = re.compile(r"(?m)^.* INFO .*\bready\b.*\n")
VARYING = {
    "TIME": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?Z",
    "ID": r"\d{13}-\d+",
    "PID": r"(?<=\[)\d+",
    "RATE": r"(?<= )\d+\.\d+(?= )",
}


def blocks_of(text):
    """The kind and the text of each."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text)


def file_named_in(block):
    named = re.match(r" ?# (\S+\.\w+)(, continued)?\n", block)
    return named and named[1]


def matches(shown, printed):
    """Whether they agree, apart from spacing, what varies between runs, and any `...`."""
    printed = READY.sub("", EMBEDDED_NOTICE.sub("", printed))
    for name, pattern in VARYING.items():
        shown, printed = re.sub(pattern, name, shown), re.sub(pattern, name, printed)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, printed, flags)


class Reader:
    """Has a method for each kind of block."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.supervisor = None
        self.shown_so_far = ""

    def python(self, block):
        if name := file_named_in(block):
            file = self.fleet.directory / name
            file.parent.mkdir(exist_ok=True)
            with file.open("a") as writing:
                writing.write(block)
        else:
            compile(block, "a fragment", "exec", ast.PyCF_ONLY_AST)

    toml = python

    def diff(self, block):
        file = self.fleet.directory / file_named_in(block)
        lines = block.splitlines(keepends=True)[1:]
        old = "".join(line[1:] for line in lines if line[0] != "+")
        new = "".join(line[1:] for line in lines if line[0] != "-")
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def console(self, block):
        for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", block):
            if command == "python -m supervisor":
                self.supervisor = self._launch(command)
                self.text(shown)
            else:
                self._check(command, shown)

    def text(self, block):
        before, ctrl_c, after = block.partition("^C\n")
        self.shown_so_far += before
        beginning = self.shown_so_far.rstrip() + "..."
        wait_until(lambda: matches(beginning, self.supervisor.log), what=before)
        if ctrl_c:
            self.supervisor.signal(signal.SIGINT)
            assert self.supervisor.wait() == 0
            assert matches(self.shown_so_far + after, self.supervisor.log), after

    def pycon(self, session):
        """Run it beside the workers."""
        (self.fleet.directory / "session.txt").write_text(session)
        self.fleet.start()
        command = [sys.executable, "-m", "doctest", "-v", "-o", "ELLIPSIS", "session.txt"]
        run = self.fleet.launch(command, {"REDIS_URL": self.fleet.redis_url})
        assert run.wait() == 0, run.log
        assert re.search(r"(?m)^[1-9]\d* passed", run.log)

    def _check(self, command, shown):
        def prints_what_is_shown():
            run = self._launch(command)
            fails = bool(re.search(r"(?m)^(error:|FAILED )", shown))
            return bool(run.wait()) == fails and matches(shown, run.log)

        if command.endswith(" status"):  # a handler prints a moment before its ack reaches Redis
            wait_until(prints_what_is_shown, what=command)
        else:
            assert prints_what_is_shown(), command

    def _launch(self, command):
        program, *arguments = shlex.split(command)
        assert program == "python"
        return self.fleet.launch([sys.executable, *arguments])
