"""Turns the app's exceptions into text that is safe to store and to log."""

import hashlib
import re
import sys
import traceback
from pathlib import PurePath
from types import TracebackType

from workers.core.modules import OUR_PACKAGES
from workers.core.text import LONGEST_STORED, shorten, storable

_UNFORMATTABLE = ": <it cannot be formatted>\n"
_CUT = " characters cut]\n"
_PLUMBING = {*OUR_PACKAGES, *sys.stdlib_module_names}
_LONGEST_PART = LONGEST_STORED // 4
_LONGEST_SUMMARY = 200
# About the length of the marker that stands for a shared part.
_SHORTEST_SHARED = 48
# A stack, with the lines that introduce it. What lies between stacks is the exceptions' own text.
_STACK = re.compile(
    r"(?m)((?:^\n(?:The above exception|During handling).*\n\n)?(?:^Traceback .*\n)?"
    r'(?:^[ |]+File ".*\n(?:^[ |]{3,}(?![ |]|File ").*\n|^  \[Previous line.*\n)*)+)'
)
# What lies between exceptions, whether or not a stack follows, and the margin of a group's members.
_BETWEEN = re.compile(r"(?m)^(?:The above exception was|During handling of| +\+-).*\n")
_GROUP_MARGIN = re.compile(r"(?m)^ +\| ?")
_END_OF_GROUP = "+------------------------------------\n"
_FRAME = re.compile(r'File "(.*)", line \d+, in (.*)')
_LIBRARY = re.compile(r"-packages/|/lib/python3|^<")


def app_frames(error: BaseException) -> TracebackType | None:
    """The traceback from the app's first frame on."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).partition(".")[0] in _PLUMBING:
        frames = frames.tb_next
    return frames


def describe(error: BaseException) -> str:
    """The traceback. It never raises, and never changes the exception, which may be frozen."""
    frames = app_frames(error)
    try:
        parts = traceback.format_exception(type(error), error, frames)
    except BaseException:
        stack = "".join(traceback.format_tb(frames))
        return f"{stack}{type(error).__qualname__}{_UNFORMATTABLE}"
    # Megabytes of an exception's own text would hold the GIL for seconds in the patterns here.
    return "".join(
        _cut_middle(part, _LONGEST_PART) if len(part) > LONGEST_STORED else part for part in parts
    )


def is_whole(text: str) -> bool:
    """Whether `describe` could give all that `logging` would make of the exception."""
    return not (text.endswith(_UNFORMATTABLE) or _CUT in text)


def last_exception(text: str) -> str:
    """Its type and text, without the stack. Of a group, those of its last member."""
    if text.endswith(_END_OF_GROUP):
        text = _GROUP_MARGIN.sub("", text)
    parts = [each.strip() for part in _STACK.split(text)[::2] for each in _BETWEEN.split(part)]
    return shorten(next(filter(None, reversed(parts)), ""), _LONGEST_PART)


def summary(text: str) -> str:
    """The last exception's type and the beginning of its text, on one line."""
    return shorten(last_exception(text).partition("\n")[0], _LONGEST_SUMMARY)


def cause_of(error: BaseException) -> str:
    """Its type, and the last function of the app that it passed through. Libraries do not count."""
    place = ""
    for frame, _ in traceback.walk_tb(app_frames(error)):
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        is_library = module.partition(".")[0] in _PLUMBING or "-packages/" in code.co_filename
        is_same_package = place.partition(".")[0] == module.partition(".")[0]
        if not place or is_same_package or not is_library:
            place = f"{module}.{code.co_qualname}"
    kind = type(error).__qualname__
    return storable(shorten(f"{kind} in {place}" if place else kind, _LONGEST_SUMMARY))


def cause_in(text: str) -> str:
    """As near to `cause_of` as a traceback's text allows: a file's name stands for its module."""
    kind = summary(text).partition(":")[0].rpartition(".")[2]
    frames = _FRAME.findall("".join(_STACK.findall(text)[-1:]))
    own = [frame for frame in frames if not _LIBRARY.search(frame[0])] or frames[:1]
    return f"{kind} in {PurePath(own[-1][0]).stem}.{own[-1][1]}" if own else kind


def signature(text: str) -> int:
    """Equal for failures of one type at one place, whatever ids their texts hold."""
    return hash((*_STACK.findall(text), summary(text).partition(":")[0]))


def bounded(text: str) -> str:
    """Too long a text loses the middle of each part, so every exception's type is kept."""
    if len(text) > LONGEST_STORED:
        parts = (_cut_middle(part, _LONGEST_PART) for part in _STACK.split(text))
        text = _cut_middle("".join(parts), LONGEST_STORED)
    return text.encode(errors="backslashreplace").decode()


def share(text: str, shared: dict[str, str]) -> str:
    """Move the long parts to `shared`, by digest, and leave markers for broker/lib/notes.lua.

    The beginning of the last exception's text stays, since it often differs between messages.
    """

    def marker(part: str) -> str:
        if len(part) < _SHORTEST_SHARED:
            return part
        digest = hashlib.blake2b(part.encode(), digest_size=8).hexdigest()
        shared[digest] = part
        return f"[shared text {digest}]\n"

    *parts, last = _STACK.split(text)
    return "".join([*map(marker, parts), last[:_LONGEST_SUMMARY], marker(last[_LONGEST_SUMMARY:])])


def _cut_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = limit // 2 - 32
    return f"{text[:kept]}\n[{len(text) - 2 * kept:,}{_CUT}{text[-kept:]}"
