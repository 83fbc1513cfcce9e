"""Turns what a server said, or a network fault, into an error that names the cause and the fix."""

import re

from workers.core.errors import (
    ConfigurationError,
    InvalidMessageError,
    RedisFullError,
    RedisRefusedError,
    RedisUnavailableError,
    WorkqueueError,
)
from workers.redis.address import Address
from workers.redis.scripts import SOURCES
from workers.redis.transport import Refusal

# Inside a script, Redis 6.2 puts the script's name and line before the code.
_CODE = r"(?:^|^ERR |: -?)"
# The server is no longer the primary, or may not be. Its state cannot change in the middle of a
# script, so even one that met this has written nothing.
_DEPOSED = re.compile(_CODE + r"(READONLY|MASTERDOWN|LOADING|NOREPLICAS) ")
# The other refusals that pass, by themselves or as a worker reconnects. No more are outages.
_TRANSIENT = re.compile(
    _CODE + r"(ASK|BUSY|CLUSTERDOWN|MISCONF|MOVED|NOGROUP|NOSCRIPT|TRYAGAIN|UNBLOCKED) "
    r"|max number of clients|Script killed by user|while the cluster is down"
    r"|ERR no such key|requires the key to exist"  # the stream was flushed, along with its group
)
_OTHER_SLOT = re.compile(r"CROSSSLOT |non local key|do not hash to the same slot")
_LOGIN = re.compile(r"^(NOAUTH|WRONGPASS|ERR invalid password|ERR (Client sent )?AUTH)\b")
# Inside a script, a refusal has other words, and they differ between versions.
_DENIED = re.compile(r"\bNOPERM |ACL failure in script|The user executing the script can't")
_NOT_IN_SCRIPTS = re.compile(r"(not allowed|command called) from (Lua )?script|undeclared key")
_UNNAMED_IN_SCRIPT = re.compile(r"(?=.*run this command).*?([0-9a-f]{40}).*?@user_script: ?(\d+)")


def is_deposed(reply: object) -> bool:
    """Whether a command did not run, and should go to whichever server is the primary now."""
    return isinstance(reply, Refusal) and bool(_DEPOSED.search(str(reply)))


def explain(address: Address, error: Exception) -> WorkqueueError:
    if isinstance(error, WorkqueueError):
        return error
    where = f"Redis at {address}"
    # An unknown command is echoed with its arguments, which may be a password or a payload.
    text = str(error).partition(", with args beginning with")[0]
    if "OOM command not allowed" in text:
        return RedisFullError(
            f"{where} is out of memory (maxmemory) and stored nothing: "
            "let the workers drain, purge dead letters, or give it more memory"
        )
    if taken := re.search(r"IDTAKEN (.*?)( script:|$)", text):
        return InvalidMessageError(taken[1])
    if fix := _fix_for(address, text):
        return ConfigurationError(f"{where} {fix} ({text})")
    if isinstance(error, Refusal) and not (is_deposed(error) or _TRANSIENT.search(text)):
        return RedisRefusedError(f"{where} refused a command: {text}")
    if text.startswith("NOSCRIPT"):
        text = "it loses scripts as soon as they are loaded. Stop whatever runs SCRIPT FLUSH"
    return RedisUnavailableError(f"{where} is not available: {text}")


def _fix_for(address: Address, text: str) -> str | None:
    """For a fault that waiting will not cure, what is wrong and what to do."""
    if _LOGIN.search(text):
        if address.credentials:
            return f"refused the user name or password: correct what {address.credentials} returns"
        return "refused the user name or password: correct them in the Redis URL"
    if _DENIED.search(text) and re.search(r"(to access|access at least).* keys?\b", text):
        return (
            "does not allow this user a key: for a queue named KEY, add ~KEY and ~{KEY}:wq1:* to "
            "the user's ACL, or ~KEY and ~KEY::wq1:* if the name has a hash tag"
        )
    if _DENIED.search(text) and re.search(r"'(script|evalsha)\b", text):  # `doctor` needs them too
        return "does not allow this user to run scripts: add +evalsha and +script|load to its ACL"
    if _DENIED.search(text):
        return (
            f"does not allow this user {_denied_in_script(text) or 'a command or key'}: "
            "widen the user's ACL. `python -m supervisor doctor` says what it lacks"
        )
    if re.match(r"ERR unknown command .(?i:script|evalsha)\b", text):
        return "does not run Lua scripts, which queues need: allow SCRIPT LOAD and EVALSHA"
    if _NOT_IN_SCRIPTS.search(text):
        return (
            "does not let scripts use all that queues need, such as TIME and keys that they do not "
            "declare: use another kind of server, such as node-based ElastiCache for Serverless"
        )
    if text.startswith("MOVED") and address.topology != "cluster":
        return f"is a Cluster: begin the URL with {'rediss' if address.tls else 'redis'}+cluster://"
    if _OTHER_SLOT.search(text):
        return (
            "is sharded, and no atomic step can reach queues in different hash slots: "
            "give their keys one hash tag, as in {shop}:orders"
        )
    if "WRONGTYPE" in text:
        return (
            "holds a key of the wrong type among the queue's keys: rename that key or the queue. "
            "`python -m supervisor status` may name it"
        )
    if "DB index is out of range" in text or "SELECT is not allowed" in text:
        return "has no such database: correct the number in the Redis URL"
    return None


def _denied_in_script(text: str) -> str | None:
    """Before 7.2, Redis gives the script's line and not the command."""
    where = _UNNAMED_IN_SCRIPT.match(text)
    if not where or where[1] not in SOURCES:
        return None
    line, *later = SOURCES[where[1]].split("\n")[int(where[2]) - 1 :]
    statement = line + later[0] if line.endswith("(") else line
    return " or ".join(re.findall(r"call\( *'([A-Z]+)'", statement))
