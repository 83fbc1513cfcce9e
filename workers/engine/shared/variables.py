"""Hands context variables on: from the program to a worker's threads, and to each message."""

import decimal
from contextvars import Context, copy_context

from workers.core.current import running_lease

# These tie their values to the thread or the event loop that set them: asgiref's, and so Django's
# cache clients, and sniffio's. With them, a handler's queries would wait for the caller's thread.
_OF_ONE_THREAD = {
    "asgiref.local",
    "async_single_thread_context",
    "deadlock_context",
    "thread_sensitive_context",
    "current_async_library_cvar",
}


class Variables:
    """The variables of a context as they are now, of which any thread may take a copy."""

    def __init__(self, context: Context) -> None:
        self._context = context
        # Rounding is changed in place, so copies of a context would share it.
        found = (each for each in context.values() if isinstance(each, decimal.Context))
        self._decimal = next(found, None) and context.run(decimal.getcontext).copy()

    @classmethod
    def of_caller(cls) -> "Variables":
        context = Context()
        for variable, value in copy_context().items():
            if variable is not running_lease and variable.name not in _OF_ONE_THREAD:
                context.run(variable.set, value)
        return cls(context)

    def copy(self) -> Context:
        context = self._context.copy()
        if self._decimal:
            context.run(decimal.setcontext, self._decimal.copy())
        return context
