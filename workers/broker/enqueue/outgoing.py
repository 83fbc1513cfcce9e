"""A message that a script is to store in some queue."""

import itertools
import os
import time
from dataclasses import dataclass

from workers.broker.keys import QueueKeys
from workers.core.envelope import Envelope, Terms

# What one that waits outside the stream needs, beyond its own bytes.
_BYTES_PER_RECORD = 100
_sequence = itertools.count()


@dataclass(slots=True)
class Outgoing:
    keys: QueueKeys
    envelope: Envelope

    @property
    def size(self) -> int:
        """About how much memory it takes in Redis."""
        return self.envelope.size + (_BYTES_PER_RECORD if self.envelope.terms else 0)

    def as_follow_up(self) -> dict[str, object]:
        (stream, prefix), fields, terms = self.keys, self.envelope.fields, self.envelope.terms
        return {"stream": stream, "prefix": prefix, "fields": fields, "terms": with_id(terms)}

    def described(self) -> dict[str, object]:
        """A join stores its members in this form."""
        fields, terms = self.envelope.fields, with_id(self.envelope.terms)
        return {"queue": self.keys.described(), "fields": fields, "terms": terms}


def with_id(terms: Terms) -> Terms:
    """A message that its terms keep outside the stream has no entry to take its id from."""
    return terms and {"id": new_id(), **terms}


def new_id() -> str:
    """Later ones sort later, since Redis orders messages that are due together by their ids."""
    return f"{time.time_ns() // 1000:013x}{next(_sequence) % 16**7:07x}{os.urandom(6).hex()}"
