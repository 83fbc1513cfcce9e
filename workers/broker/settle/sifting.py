"""Finds whose settlement it was that made Redis refuse a whole script, as for its size.

To send the script again would fail again, and would hold up every other lease in it for ever.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from workers.broker.settle.requests import Result, SettleRequest, in_scripts
from workers.core.errors import RedisRefusedError
from workers.redis.connection import Connection, unless_refused
from workers.redis.scripts import Command


@dataclass
class Sifter:
    _connection: Connection
    _scripts_for: Callable[[Sequence[SettleRequest]], list[Command]]
    _control: Command  # a script that does nothing

    def mend(
        self, replies: list[Any], acks: Sequence[Sequence[bytes]], requests: Sequence[SettleRequest]
    ) -> list[Any]:
        """Put in the place of each refusal what its script would have returned.

        The replies are those to a bulk script for each of `acks`, and then to the `requests`.
        """
        self._connection.call(self._control)
        mended, remaining = replies.copy(), iter(requests)
        for at, entries in enumerate(acks):
            if isinstance(replies[at], RedisRefusedError):
                mended[at] = [[], entries, 0]  # all are left, to come back as requests
        for at, (_, described, _) in enumerate(in_scripts(requests), len(acks)):
            own = list(islice(remaining, len(json.loads(described))))
            if isinstance(replies[at], RedisRefusedError):
                mended[at] = [list(map(self._alone, own)), 1]
        return mended

    def _alone(self, request: SettleRequest) -> Result:
        """A refusal is the message's own only if its ack stores something, and Redis takes other
        scripts. Any other is the whole queue's, and is raised."""
        (reply,) = self._connection.attempt(self._scripts_for([request]))
        stores = request.on_ack and request.settlement.action == "ack"
        if stores and isinstance(reply, RedisRefusedError):
            self._connection.call(self._control)
            return [str(reply).encode()]
        result: Result = unless_refused([reply])[0][0][0]
        return result
