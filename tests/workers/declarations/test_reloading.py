"""A module that is reloaded replaces what it had declared."""

import importlib
import sys
import textwrap

import pytest

from workers import ConfigurationError
from workers.features.schedules import declared
from workers.testing import drain

QUEUE = 'from workers import TaskQueue\ntasks = TaskQueue("jobs", keep_result="1h")\n'
TASK = "@tasks.task\ndef {}() -> int: return {}\n".format
OF_THE_SHOP = "from shop import tasks\n"


@pytest.fixture
def load(tmp_path, monkeypatch, redis_url):
    """Write a module, and import or reload it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        if name in sys.modules:
            return importlib.reload(sys.modules[name])
        return importlib.import_module(name)

    yield load
    for name in "shop", "mail":
        sys.modules.pop(name, None)


def results(*tasks):
    handles = [task.enqueue() for task in tasks]
    drain()
    return [each.result(0) for each in handles]


def test_the_module_of_the_queue_keeps_the_tasks_of_the_others(load):
    load("shop", QUEUE + TASK("ship", 1))
    mail = load("mail", OF_THE_SHOP + TASK("send", 2))

    shop = load("shop", QUEUE + TASK("ship", 3))
    assert results(shop.ship, mail.send) == [3, 2]

    mail = load("mail", OF_THE_SHOP + TASK("send", 4))
    assert results(shop.ship, mail.send) == [3, 4]


def test_a_consumer_and_a_schedule(load):
    source = """
        from workers import Queue
        queue, seen = Queue("jobs", int), []
        queue.consumer()(lambda number: seen.append(number * {0}))
        queue.schedule("often", 1, every="{0}h")
    """
    load("shop", source.format(1))
    shop = load("shop", source.format(2))

    shop.queue.enqueue(5)
    drain(shop.queue)

    assert shop.seen == [10]
    assert [str(each.rule) for each in declared.schedules(["jobs"])] == ["every 2h"]


def test_a_name_still_clashes_within_one_run_and_between_modules(load):
    load("shop", QUEUE + TASK("ship", 1))

    with pytest.raises(ConfigurationError, match="already has a task"):
        load("mail", OF_THE_SHOP + TASK("ship", 2))
    with pytest.raises(ConfigurationError, match="already has a task"):
        load("shop", QUEUE + TASK("ship", 1) + TASK("ship", 2))
