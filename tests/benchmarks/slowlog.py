"""Which of the product's scripts kept Redis busy for longest."""

from .rig import SLOWLOG_LENGTH


def script_calls(entries):
    """The product's script calls among entries of SLOWLOG, as (milliseconds, script)."""
    for entry in entries:
        command, *arguments = entry["command"].split(b" ", 6)
        if entry["client_name"].startswith(b"wq") and command.upper().startswith(b"EVAL"):
            yield (
                entry["duration"] / 1000,
                arguments[4].rpartition(b".")[2].decode(errors="replace"),
            )


def longest_script(rig):
    """The figures of the longest call since the reset, if SLOWLOG has any."""
    calls = list(script_calls(rig.redis.slowlog_get(SLOWLOG_LENGTH)))
    return dict(zip(["script_ms", "script_name"], max(calls), strict=True)) if calls else {}
