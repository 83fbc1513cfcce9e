"""Calls what may hang on a thread that can be left behind."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def call_aside(call: Callable[[], T], name: str) -> Future[T]:
    """An executor would not do, since Python waits for its threads at exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=f"workqueue-{name}", daemon=True).start()
    return outcome
