"""Which of the product's scripts kept Redis busy for longest."""

from functools import cache

from workers.broker import scripts

from .rig import ROOT, SLOWLOG_LENGTH


@cache
def script_names():
    """SLOWLOG knows a script only by its digest."""
    files = (ROOT / "workers" / "store" / "lua").glob("*.lua")
    return {
        scripts._digest(file.stem, is_bare).encode(): file.stem
        for file in files
        for is_bare in (False, True)
    }


def script_calls(entries):
    """The product's script calls among entries of SLOWLOG, as (milliseconds, script)."""
    for entry in entries:
        command, *arguments = entry["command"].split(b" ", 2)
        if entry["client_name"].startswith(b"wq") and command.upper().startswith(b"EVAL"):
            yield entry["duration"] / 1000, script_names().get(arguments[0], "unknown")


def longest_script(rig):
    """The figures of the longest call since the reset, if SLOWLOG has any."""
    calls = list(script_calls(rig.redis.slowlog_get(SLOWLOG_LENGTH)))
    return dict(zip(["script_ms", "script_name"], max(calls), strict=True)) if calls else {}
