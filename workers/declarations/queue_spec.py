"""What declaring a queue says about it."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from workers.core.codec import Codec
from workers.core.errors import ConfigurationError
from workers.core.settings import explain
from workers.core.text import plain
from workers.declarations.options import QueueOverrides, check_timeouts

M = TypeVar("M")


@dataclass(frozen=True)
class QueueSpec(Generic[M]):
    key: str
    codec: Codec[M]
    group: str | None = None
    url: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.key, str) and self.key):
            raise ConfigurationError(
                f"a queue's key must be text such as 'orders', not {self.key!r}"
            )
        for name in "key", "group", "url":
            if isinstance(text := getattr(self, name), str):
                object.__setattr__(self, name, plain(text))
        self.overrides()

    @property
    def identity(self) -> tuple[str, str | None]:
        """Several specs may describe one queue."""
        return self.key, self.url

    def overrides(self, **options: Any) -> QueueOverrides:
        """Check options that were given in code, and add the queue's group to them."""
        try:
            overrides = QueueOverrides(consumer_group=self.group, **options)
        except ValidationError as error:
            raise ConfigurationError(f"queue {self.key!r}: {explain(error, {})}") from None
        overrides.check_fit(self.key)
        check_timeouts(f"queue {self.key!r}", overrides.soft_timeout, overrides.timeout)
        return overrides
