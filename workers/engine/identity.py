"""Names for replicas and workers."""

import os
import re
import secrets
import socket

from workers.broker.keys import WORKER_PREFIX


def new_replica_name() -> str:
    """The host's name alone is not unique: during a deploy two dynos share one."""
    host = os.environ.get("DYNO") or socket.gethostname()
    return f"{re.sub(r'[^A-Za-z0-9.-]', '-', host)[:63]}-{secrets.token_hex(3)}"


def new_worker_name(replica: str) -> str:
    return f"{WORKER_PREFIX}{replica}:{secrets.token_hex(4)}"
