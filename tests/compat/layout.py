"""The keys of format wq1, as the first release documented them."""

from fnmatch import fnmatchcase

PREFIXES = {"orders": "{orders}:wq1:", "{shop}:mail": "{shop}:mail::wq1:", "a}b": "{20658}a}b:wq1:"}
MANAGERS = {
    "{builds}:pending": "{builds}:pending::wq1:",
    "jobs-pending/v2": "{jobs-pending/v2}:wq1:",
}
STATUSES = ("pending", "processing", "succeeded", "failed", "cancelled")

_OF_A_QUEUE = {
    "hash": (
        "workers",
        "notes",
        "delayed:fields",
        "moved",
        "dedup",
        "dead:fields",
        "dead:notes",
        "totals",
    ),
    "zset": ("retries", "delayed", "dead"),
    "string": ("solved:*", "dedup:*"),
    "stream": ("bell:*",),
    "list": ("starts",),
}
_KINDS = [
    *(
        (prefix + name, kind)
        for prefix in PREFIXES.values()
        for kind, names in _OF_A_QUEUE.items()
        for name in names
    ),
    *((prefix + "job:*", "hash") for prefix in MANAGERS.values()),
    *((f"{prefix}jobs:{status}", "zset") for prefix in MANAGERS.values() for status in STATUSES),
    *((key, "stream") for key in (*PREFIXES, *MANAGERS, "{builds}:processing", "jobs-queue/v1")),
    *((f"*:wq1:{name}", "string") for name in ("paused", "swept", "making-room")),
    ("*:wq1:schedule:*", "hash"),
]
# These serve the fleet rather than a message, and expire by themselves.
_OUTLAST_MESSAGES = (
    "totals",
    "starts",
    "swept",
    "making-room",
    "solved:*",
    "deaths",
    "dedup:*",
    "schedule:*",
    "bell:*",
    "direct:allowed",
    "limited",
    "figures:*",
    "job:*",
    "jobs:succeeded",
    "jobs:failed",
    "jobs:cancelled",
)


def missing_kinds(keys):
    """The kinds of key of which a dump has none."""
    return [
        pattern
        for pattern, kind in _KINDS
        if not any(fnmatchcase(key, pattern) and keys[key]["type"] == kind for key in keys)
    ]


def left_over(client):
    """The entries and keys that a drained, stopped fleet should not have left."""

    def is_left_over(key):
        if any(fnmatchcase(key, f"*:wq1:{name}") for name in _OUTLAST_MESSAGES):
            return client.pttl(key) == -1
        if client.type(key) == b"stream":
            return client.xlen(key) or any(group["pending"] for group in client.xinfo_groups(key))
        return ":wq1:" in key

    return sorted(filter(is_left_over, map(bytes.decode, client.keys())))
