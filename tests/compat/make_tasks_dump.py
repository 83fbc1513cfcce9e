"""Makes the dump of a release that has tasks, partitions, joins and steps. See make_dump.py."""

import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.compat import dump
from tests.compat.make_dump import stage
from tests.compat.output import json_of
from tests.support import wait_until

_KINDS = (
    *("backlog", "backlog:fields", "backlog:order:a", "backlog:partitions", "backlog:ranked"),
    *("turns", "blocked", "places", "places:taken", "debounce", "cancelled", "steps", "joins"),
    *("notes", "failing", "errors", "retries", "delayed", "dead", "workers"),
)


def play(fleet, client, env):
    app, ids = import_module("app"), {}

    def send(name, **options):
        ids[name] = (handle := app.work.using(**options).enqueue(name)).id
        return handle

    replica = fleet.start(env=env, visibility_timeout="2s")
    send("done").result(30)
    send("withdrawn", delay="1h").cancel()
    for name in "rejected 1", "rejected 2":
        handle = send(name, debounce="letters")
        wait_until(lambda handle=handle: handle.state().status == "failed")
    failing = send("raises", partition="a")
    wait_until(lambda: failing.state().failures)
    send("behind 1", partition="a")
    members = [app.work.prepare("early"), app.work.using(delay="1h").prepare("late")]
    join = app.Join(members, then=app.gather.prepare()).enqueue()
    wait_until(lambda: join.state().succeeded)
    held, unwanted = send("held", debounce="row"), send("held and cancelled")
    wait_until(lambda: held.state().progress and unwanted.state().progress)
    unwanted.cancel()
    json_of(fleet, "pause", "shop", env=env)
    replica.kill()

    send("successor", debounce="row")
    send("behind 2", partition="a", priority=9)
    send("urgent", priority=5, headers={"tenant": "é"})
    send("stale", expires="1h")
    keys = dump.capture(client)
    missing = [kind for kind in _KINDS if f"{{shop}}:wq1:{kind}" not in keys]
    assert not missing, missing
    return {"ids": ids, "keys": keys}


if __name__ == "__main__":
    (commit,) = sys.argv[1:]
    with (
        tempfile.TemporaryDirectory() as directory,
        stage(commit, Path(directory), "tasks_app.py") as parts,
    ):
        made = play(*parts)
    (dump.DUMPS / f"{commit}.json").write_text(json.dumps(made, indent=1) + "\n")
