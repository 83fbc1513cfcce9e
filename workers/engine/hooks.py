"""Enters context managers around a handler."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from workers.api.lease import Lease
from workers.core.errors import ConfigurationError

Hook: TypeAlias = Callable[[Any, Lease[Any]], Any]


def call_within(
    hooks: Sequence[Hook], call: Callable[[Any, Any], Any], message: Any, lease: Lease[Any]
) -> Any:
    """The first hook is outermost. Unlike under `with`, none can suppress an error."""
    if not hooks:
        return call(message, lease)
    raised: list[BaseException] = []
    try:
        with _sync(hooks[0](message, lease)):
            try:
                return call_within(hooks[1:], call, message, lease)
            except BaseException as error:
                raised.append(error)
                raise
    except AttributeError as error:
        _unless_about(raised, error)
    raise raised[0]


async def acall_within(
    hooks: Sequence[Hook], call: Callable[[Any, Any], Any], message: Any, lease: Lease[Any]
) -> Any:
    if not hooks:
        return await call(message, lease)
    raised: list[BaseException] = []

    async def inner() -> Any:
        try:
            return await acall_within(hooks[1:], call, message, lease)
        except BaseException as error:
            raised.append(error)
            raise

    try:
        manager = hooks[0](message, lease)
        if hasattr(manager, "__aenter__"):
            async with manager:
                return await inner()
        else:
            with manager:
                return await inner()
    except AttributeError as error:
        _unless_about(raised, error)
    raise raised[0]


def _sync(manager: Any) -> Any:
    if hasattr(manager, "__aenter__") and not hasattr(manager, "__enter__"):
        raise ConfigurationError("an async hook cannot be entered around a sync handler or task")
    return manager


def _unless_about(raised: list[BaseException], error: AttributeError) -> None:
    """`@contextmanager` assigns to an exception's traceback, which a frozen one refuses."""
    if not (raised and "__traceback__" in str(error)):
        raise error
