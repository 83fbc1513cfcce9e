"""What the library raises. Every message names the cause and, where there is one, the fix."""


class WorkqueueError(Exception):
    """The base of every error of this library."""


class ConfigurationError(WorkqueueError, ValueError):
    """A setting, a declaration or the server is wrong, and trying again will not help."""


class InvalidMessageError(WorkqueueError, ValueError):
    """The message does not fit its queue's type or limits. Nothing was enqueued.

    It may exceed `max_payload_size`, be nested over 200 deep, or hold a value that would not arrive
    unchanged, such as NaN or a masked secret.
    """


class RedisUnavailableError(WorkqueueError, ConnectionError):
    """Redis could not be reached, or refused the command for now."""


class ReplyLostError(RedisUnavailableError):
    """The command was sent and no reply came, so it may or may not have taken effect.

    It is never sent again for you. With `dedup` and `dedup_for`, it is safe to.
    """


class NotReplicatedError(ReplyLostError):
    """Redis took the write, but too few of its replicas confirmed it, so a failover may lose it."""


class RedisRefusedError(WorkqueueError):
    """Redis answered with an error that is not known to pass, such as that of a size limit."""


class RedisFullError(WorkqueueError):
    """Redis is at `maxmemory` and stored nothing."""
