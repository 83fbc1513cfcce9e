"""`*args` and `**kwargs`."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Unpack
from uuid import uuid4

import pytest
from typing_extensions import TypedDict

from tests.support.tasks import send, stored
from workers import InvalidMessageError
from workers.testing import drain

VALUES = [
    *(datetime.now(UTC), date.today(), time(1, 2), timedelta(1, 2, 3), uuid4(), Decimal("1.10")),
    {1: [{date(2030, 1, 1)}]},
]


class Options(TypedDict, total=False):
    day: date


def loose(path, /, first=0, *pages, flag=False, **options):
    return [path, first, list(pages), flag, options]


def typed(*days: date, **prices: Decimal):
    return [list(days), prices]


def unpacked(**options: Unpack[Options]):
    return options


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        (["p"], {}),
        (["p", 1, *VALUES], {"flag": True, "values": VALUES}),
        (["p"], {"first": 1, "path": 2, "pages": 3, "options": 4, "self": 5, "task": 6}),
    ],
)
def test_it_is_called_as_it_was_enqueued(declare, args, kwargs):
    handle = declare().task(loose).enqueue(*args, **kwargs)
    drain()

    assert repr(handle.result(0)) == repr(loose(*args, **kwargs))


def test_their_annotations_apply_to_each_value(declare, client):
    tasks = declare()
    task, other = tasks.task(typed), tasks.task(unpacked)
    foreign = send(client, "typed", days=["2030-01-02"], prices={"tea": "1.5"})
    task.enqueue(date(2030, 1, 2), tea=Decimal("1.5"))

    assert stored(client)[0] == stored(client)[1]
    for wrong in (
        lambda: task.enqueue("x"),
        lambda: task.enqueue(a=[]),
        lambda: other.enqueue(day=[]),
    ):
        with pytest.raises(InvalidMessageError):
            wrong()
    drain()
    assert task.handle(foreign).result(0) == [[date(2030, 1, 2)], {"tea": Decimal("1.5")}]
