"""A `TestCase` never commits, so there the end of the app's own `atomic` block stands for that."""

from collections.abc import Callable
from typing import Any

from workers.api.outbox import Written
from workers.contrib.django.outbox.database import table_on


def is_in_a_test_case(connection: Any) -> bool:
    return any(map(_is_a_test_cases, connection.atomic_blocks))


def is_in_a_block_of_the_app(connection: Any) -> bool:
    return not all(map(_is_a_test_cases, connection.atomic_blocks))


def written_in_a_test_case(connection: Any) -> Written:
    wrappers = connection.execute_wrappers
    if not (wrappers and isinstance(wrappers[0], _Watch)):
        wrappers.insert(0, _Watch(connection))
    watch: _Watch = wrappers[0]
    return watch.written


class _Watch:
    """Sees each statement, up to the one that ends the block's savepoint."""

    def __init__(self, connection: Any) -> None:
        self.written = Written()
        self._connection = connection

    def __call__(self, execute: Callable[..., object], *statement: object) -> object:
        result = execute(*statement)
        if not is_in_a_block_of_the_app(self._connection):
            self._connection.execute_wrappers.remove(self)
            self.written.send(table_on(self._connection))
        return result


def _is_a_test_cases(block: object) -> bool:
    return getattr(block, "_from_testcase", False)
