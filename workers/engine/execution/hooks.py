"""Enters context managers around a handler."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from workers import integrations
from workers.core.errors import ConfigurationError
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.run import Run
from workers.telemetry import tracing

Hook: TypeAlias = Callable[[Any, Run], Any]


class Hooks:
    """From the outside in: a message's span, the integrations' hooks, and the app's."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._untraced = [_given_the_lease(hook) for hook in context.consumer.around]
        self._traced: list[Hook] = []
        self._receiver: tracing.Receiver | None = None

    def install(self) -> None:
        """Only within the lifespan, since an app may set its tracer provider there."""
        context = self._context
        if context.consumer.guest:
            return
        self._untraced[:0] = integrations.install()
        if receiver := tracing.receiver(context.consumer.key, context.options.consumer_group):

            def span(value: object, run: Run) -> object:
                return receiver.span(run.message.fields, run.id, run.message.delivery, run.task)

            self._receiver, self._traced = receiver, [span, *self._untraced]

    def around(self, run: Run) -> list[Hook]:
        """The app's own expect a task's arguments, which a callback has not."""
        hooks, receiver, message = self._untraced, self._receiver, run.message
        has_other_fields = len(message.fields) > 2 + 2 * len(message.own)
        if receiver and (
            receiver.traces_all or (has_other_fields and receiver.has_context(message.fields))
        ):
            hooks = self._traced
        if run.is_callback:
            return hooks[: len(hooks) - len(self._context.consumer.around)]
        return hooks


def call_within(
    hooks: Sequence[Hook], call: Callable[[Any, Any], Any], value: Any, run: Run
) -> Any:
    """The first hook is outermost. Unlike under `with`, none can suppress an error."""
    if not hooks:
        return call(value, run)
    raised: list[BaseException] = []
    try:
        with _sync(hooks[0](value, run)):
            try:
                return call_within(hooks[1:], call, value, run)
            except BaseException as error:
                raised.append(error)
                raise
    except AttributeError as error:
        _unless_about(raised, error)
    raise raised[0]


async def acall_within(
    hooks: Sequence[Hook], call: Callable[[Any, Any], Any], value: Any, run: Run
) -> Any:
    if not hooks:
        return await call(value, run)
    raised: list[BaseException] = []

    async def inner() -> Any:
        try:
            return await acall_within(hooks[1:], call, value, run)
        except BaseException as error:
            raised.append(error)
            raise

    try:
        manager = hooks[0](value, run)
        if hasattr(manager, "__aenter__"):
            async with manager:
                return await inner()
        else:
            with manager:
                return await inner()
    except AttributeError as error:
        _unless_about(raised, error)
    raise raised[0]


def _given_the_lease(hook: Callable[[Any, Any], Any]) -> Hook:
    return lambda value, run: hook(value, run.lease)


def _sync(manager: Any) -> Any:
    if hasattr(manager, "__aenter__") and not hasattr(manager, "__enter__"):
        raise ConfigurationError("an async hook cannot be entered around a sync handler or task")
    return manager


def _unless_about(raised: list[BaseException], error: AttributeError) -> None:
    """`@contextmanager` assigns to an exception's traceback, which a frozen one refuses."""
    if not (raised and "__traceback__" in str(error)):
        raise error
