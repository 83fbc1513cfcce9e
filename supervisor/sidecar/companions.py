"""Runs the app's companions, so that neither one's failure nor its hang harms the sidecar."""

import logging
from concurrent.futures import Future
from functools import partial

from workers.core.threads import call_aside
from workers.declarations.companions import Replica, declared

log = logging.getLogger(__name__)

_PAUSE_AFTER_A_FAILURE = 5.0


def start(replica: Replica) -> list[Future[None]]:
    return [call_aside(partial(_run, name, replica), name) for name in declared]


def _run(name: str, replica: Replica) -> None:
    while not replica.closing.is_set():
        try:
            return declared[name](replica)
        except Exception:
            log.exception("%s failed, and will be started again", name)
            replica.closing.wait(_PAUSE_AFTER_A_FAILURE)
    return None
