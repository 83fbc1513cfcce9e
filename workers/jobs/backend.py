"""What a backend is given, and what it answers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

from workers.core.callables import accepts
from workers.core.errors import ConfigurationError
from workers.jobs.store import JobState

Spec_co = TypeVar("Spec_co", covariant=True)
Spec_contra = TypeVar("Spec_contra", contravariant=True)


@dataclass(frozen=True)
class Job(Generic[Spec_co]):
    """What each method of a backend is given."""

    id: str
    """The idempotency key: a call that is repeated has the same one."""
    spec: Spec_co
    """What was submitted."""
    state: JobState = field(default_factory=lambda: JobState("", "pending"))
    """As of the start of this call."""
    time_left: float | None = None
    """The seconds until its `max_duration`, if it has one."""


@dataclass(frozen=True)
class Report:
    """What `launch` or `check` found. A result or a progress is anything that can be JSON."""

    status: Literal["processing", "succeeded", "failed", "unknown"]
    """Which of the four methods made it."""
    result: Any = None
    """What `succeeded` was given."""
    error: str | None = None
    """What `failed` was given. The first 16,000 characters are kept."""
    progress: Any = None
    """What `processing` was given."""

    @classmethod
    def processing(cls, progress: Any = None) -> "Report":
        """It is running. Without a `progress`, the last one stands."""
        return cls("processing", progress=progress)

    @classmethod
    def succeeded(cls, result: Any = None) -> "Report":
        """It ended well."""
        return cls("succeeded", result=result)

    @classmethod
    def failed(cls, error: str) -> "Report":
        """It ended badly, for good. For a fault that may pass, raise instead."""
        return cls("failed", error=str(error))

    @classmethod
    def unknown(cls) -> "Report":
        """It cannot be found. The job fails once that has been so for `unknown_grace`."""
        return cls("unknown")


class Backend(Protocol[Spec_contra]):
    """It may also have `cancel`, `on_complete` and `cleanup`. Each is `def` or `async def`."""

    def launch(self, job: Job[Spec_contra], /) -> Report | Awaitable[Report]: ...
    def check(self, job: Job[Spec_contra], /) -> Report | Awaitable[Report]: ...


def methods_of(backend: object) -> dict[str, Callable[..., Any]]:
    if isinstance(backend, type):
        raise ConfigurationError(f"the backend is a class: pass an instance, {backend.__name__}()")
    methods: dict[str, Callable[..., Any]] = {}
    for name in ("launch", "check", "cancel", "on_complete", "cleanup"):
        method: Any = getattr(backend, name, None)
        if method is None and name not in ("launch", "check"):
            continue
        if not (accepts(method, 1) or (name == "on_complete" and accepts(method, 2))):
            raise ConfigurationError(
                f"the backend {type(backend).__name__} needs a method {name}(self, job)"
            )
        methods[name] = method
    return methods
