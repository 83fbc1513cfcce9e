"""Treats each message as Django treats a request.

The request signals are not sent, since their other receivers expect an HTTP request.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.core.cache import caches, close_caches
from django.db import close_old_connections, connections, reset_queries

log = logging.getLogger(__name__)

_PATIENCE = 1.0

_cache_clients = threading.local()


class Request:
    """Around a sync handler it acts as the WSGI handler does, and around an async one as ASGI's."""

    def __init__(self, message: object, run: object) -> None:
        self._pid = os.getpid()

    def __enter__(self) -> None:
        # Django keeps these in context variables, which here last for only one message.
        for alias, client in vars(_cache_clients).items():
            caches[alias] = client
        _tidy(reset_queries, close_old_connections)

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._pid:  # the handler forked, and the sockets are its parent's
            return
        _tidy(close_old_connections, close_caches)
        for alias in caches:
            if hasattr(caches._connections, alias):  # noqa: SLF001
                vars(_cache_clients)[alias] = caches[alias]

    async def __aenter__(self) -> None:
        """The ORM's calls get a thread for this message, which starts with the first of them."""
        self._context = ThreadSensitiveContext()
        await self._context.__aenter__()

    async def __aexit__(self, *error: object) -> None:
        try:
            if SyncToAsync.thread_sensitive_context.get() in SyncToAsync.context_to_thread_executor:
                # The thread ends, so not even a persistent connection could be used again.
                await sync_to_async(_tidy)(connections.close_all, close_caches)
        finally:
            await self._context.__aexit__(*error)


def close_connections() -> None:
    _tidy(connections.close_all)


async def aclose_connections() -> None:
    """On asgiref's shared thread, which may be busy: it may be the one that has called `drain`."""
    with suppress(TimeoutError):
        await asyncio.wait_for(sync_to_async(close_connections)(), _PATIENCE)


def _tidy(*steps: Callable[[], object]) -> None:
    """A connection that will not close is no reason to run a message again."""
    for step in steps:
        try:
            step()
        except Exception as error:
            log.warning("Django's %s failed: %r", step.__name__, error)
