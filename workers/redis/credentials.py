"""The app's provider of credentials, kept from holding up a connection."""

import logging
import math
import os
import pkgutil
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeAlias

import redis

from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError, RedisUnavailableError, WorkqueueError
from workers.core.threads import call_aside
from workers.core.units import format_duration
from workers.redis.address import Address
from workers.redis.refusals import explain
from workers.redis.transport import Refusal, Transport

log = logging.getLogger(__name__)

Credentials: TypeAlias = tuple[str | bytes, ...]

# Providers have the next token some minutes before the last one lapses.
_REFRESH_PERIOD = 60.0
_SETTING = "WORKQUEUE_REDIS_CREDENTIALS"


class Login(redis.CredentialProvider):
    """Serves one connection, and logs it in again when the provider's answer changes."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.refresh_at = math.inf
        self._address = address
        self._timeout = timeout
        self._question: _Question | None = None
        in_url = {name: address.options.get(name) for name in ("username", "password")}
        self.options = {"credential_provider": self} if address.credentials else in_url
        self._in_use: Credentials = ()

    @property
    def current(self) -> dict[str, Any]:
        """Like `options`, with the provider's last answer in its place."""
        given = dict(zip(("password", "username"), reversed(self._in_use), strict=False))
        return given or self.options

    def get_credentials(self) -> Any:
        question = _ask(self._address.credentials)
        wait([question.answer], self._timeout)
        self._in_use = question.result(self._timeout)
        self._question, self.refresh_at = None, monotonic() + _REFRESH_PERIOD
        return self._in_use

    def refresh(self, transport: Transport) -> None:
        """Never waits for the provider: a later call picks up the answer, so renewals go on."""
        question = self._question = self._question or _ask(self._address.credentials)
        if question.is_open:
            return
        self._question, self.refresh_at = None, monotonic() + _REFRESH_PERIOD
        try:
            if (newest := question.result(_REFRESH_PERIOD)) != self._in_use:
                transport.ask("AUTH", *newest)
                self._in_use = newest
        except (Refusal, WorkqueueError) as error:
            log.warning("%s; keeping the earlier credentials", explain(self._address, error))


class _Question(NamedTuple):
    """One call of the provider. It is the app's code and may hang, so it has a thread to itself."""

    name: str
    asked_at: float
    answer: Future[Any]

    @property
    def is_open(self) -> bool:
        return not self.answer.done() and monotonic() - self.asked_at < _REFRESH_PERIOD

    def result(self, waited: float) -> Credentials:
        who = f"{self.name} ({_SETTING})"
        if not self.answer.done():
            raise RedisUnavailableError(f"{who} did not return in {format_duration(waited)}")
        if error := self.answer.exception():
            said = "".join(traceback.format_exception_only(error)).strip()
            raise RedisUnavailableError(f"{who} raised {said}") from error
        match self.answer.result():
            case [str() | bytes() as password] | [None | "", str() | bytes() as password]:
                return (password,)
            case [str() | bytes() as username, str() | bytes() as password]:
                return username, password
        raise ConfigurationError(f"{who} must return (username, password), both as text")


_latest: dict[tuple[int, str], _Question] = {}


def _ask(name: str) -> _Question:
    """Callers share a question that is still open, so a hung provider gathers no threads."""
    key = os.getpid(), name
    if (question := _latest.get(key)) and question.is_open:
        return question
    answer = call_aside(_provider(name), "credentials")
    question = _latest[key] = _Question(name, monotonic(), answer)
    return question


def _provider(name: str) -> Callable[[], object]:
    try:
        found = pkgutil.resolve_name(name)
        found = found() if isinstance(found, type) else found
    except Exception as error:
        raise ConfigurationError(
            f"cannot load {name} ({type(error).__name__}: {error}): correct {_SETTING}"
        ) from error
    provider: object = getattr(found, "get_credentials", found)
    if not callable(provider):
        raise ConfigurationError(
            f"{name} is neither a CredentialProvider nor a function: correct {_SETTING}"
        )
    return provider
