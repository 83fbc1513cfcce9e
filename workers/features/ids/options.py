"""The option of `enqueue` that chooses an id."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict

from workers.core.envelope import Envelope, Metadata
from workers.core.text import plain

_LONGEST_ID = 200


class IdOptions(TypedDict, total=False):
    id: str | None
    """The message's id, of 1 to 200 printable characters.

    While a message of the queue has it, and is live, parked or kept, another enqueue stores nothing
    and returns the same id. So after an ending it is free at once, unless there is a `keep_result`.
    If that message is another task's, `enqueue` raises `InvalidMessageError`.
    """


def metadata(given: Mapping[str, Any], task: str | None) -> Metadata:
    chosen = given["id"]
    if not (isinstance(chosen, str) and 0 < len(chosen) <= _LONGEST_ID and chosen.isprintable()):
        raise ValueError(
            f"id= takes text of 1 to {_LONGEST_ID} printable characters, such as str(uuid4())"
        )
    return Metadata((), {"id": plain(chosen), "keeps_id": True, "id_of": task})


def chosen_id(envelope: Envelope) -> str | None:
    return envelope.terms.get("id")


def never_refused(envelope: Envelope) -> Envelope:
    """For one that is stored when nobody could be told that another task has its id."""
    return (
        replace(envelope, terms={**envelope.terms, "id_of": None}) if envelope.terms else envelope
    )
