"""A message or a dead letter, as the page is given it."""

from supervisor.console.routing import LONGEST_CELL, LONGEST_TEXT
from supervisor.reports.contents import (
    Item,
    ending_call,
    gist,
    known_id,
    other_fields,
    particulars,
    payload_text,
)
from supervisor.reports.lists import trouble_of
from supervisor.reports.states import Fields
from workers.broker.inspect.dead import DeadLetter
from workers.core.text import shorten

# Links are made of these, so they are never cut.
_NAMES = ("id", "task", "partition")


def row_of(item: Item) -> Fields:
    texts = {"data": gist(item), "error": trouble_of(item), "known_id": known_id(item)}
    row = item._asdict() | texts | {"fields": None, "steps": None, "join": None}
    return {"is_call": bool(ending_call(item))} | {
        name: shorten(value, LONGEST_CELL)
        if isinstance(value, str) and name not in _NAMES
        else value
        for name, value in row.items()
    }


def in_full(item: Item) -> Fields:
    result, call = getattr(item, "result", None), ending_call(item)
    return (
        item._asdict()
        | particulars(item)
        | {
            "data": payload_text(item._replace(data=item.data[:LONGEST_TEXT])),
            "is_whole": item.size <= min(LONGEST_TEXT, len(item.data)),
            "result": result and shorten(result, LONGEST_TEXT),
            "is_result_cut": len(result or "") > LONGEST_TEXT,
            "fields": {k: shorten(text, LONGEST_TEXT) for k, text in other_fields(item).items()},
            "is_call": bool(call),
            "purpose": call and str(call),
        }
    )


def whereabouts(item: Item) -> Fields:
    return {"id": item.id, "state": "parked" if isinstance(item, DeadLetter) else item.state}
