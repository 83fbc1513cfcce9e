"""The module that `python -m supervisor celery` runs as its app. Importing it sets Celery up."""

from functools import partial

from workers.contrib.celery import checks
from workers.contrib.celery.flags import Flags
from workers.contrib.celery.node import Node, load_app
from workers.contrib.celery.presence import Presence
from workers.contrib.celery.queues import Queues
from workers.contrib.celery.waker import wake_workers
from workers.declarations import companions


def _set_up(flags: Flags) -> tuple[Node | None, list[checks.Finding]]:
    app = load_app(flags)
    app.loader.init_worker()
    if findings := checks.before_setup(app, flags):
        return None, findings
    node = Node(app, flags)
    findings = checks.after_setup(node, flags)
    if any(each.is_wrong for each in findings):
        return None, findings
    Queues(node).declare()
    companions.declared["celery-presence"] = Presence(node)
    companions.declared["celery-waker"] = partial(wake_workers, node)
    return node, findings


node, findings = _set_up(Flags.inherited())
