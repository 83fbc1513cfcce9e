"""What importing the packages does, and what they may import."""

import shutil
import sys

import pytest

import workers
from tests.support import ROOT

# supervisord installs a package of the same name, and installers merge the two folders.
SUPERVISORD_MODULES = """
    childutils compat confecho datatypes dispatchers events http http_client loggers medusa
    options pidproxy poller process rpcinterface scripts skel socket_manager states supervisorctl
    supervisord templating tests ui web xmlrpc
"""


def test_importing_workers_and_declaring_a_consumer_is_inert(fleet):
    fleet.write_app(
        """
        import sys, threading
        from probe import record

        connections = []
        sys.addaudithook(lambda event, _: event == "socket.connect" and connections.append(event))

        import workers
        workers.Queue("jobs", int).consumer()(lambda message: None)

        loaded = {name.partition(".")[0] for name in sys.modules}
        record(
            "imported",
            threads=threading.active_count(),
            connections=connections,
            heavy=sorted(loaded & {"supervisor", "multiprocess"}),
        )
        """,
        prelude="",
    )

    assert fleet.launch([sys.executable, "app.py"]).wait() == 0

    (after,) = fleet.records("imported")
    assert (after.threads, after.connections, after.heavy) == (1, [], [])


def test_every_public_name_is_found_and_listed():
    for name in workers.__all__:
        assert name in dir(workers)
        assert getattr(workers, name).__name__ == name
    with pytest.raises(AttributeError, match="Queeu"):
        _ = workers.Queeu


def test_no_module_is_named_like_one_of_supervisord():
    ours = {path.stem for path in (ROOT / "supervisor").iterdir()}

    assert "__main__" in ours
    assert not ours & set(SUPERVISORD_MODULES.split())


@pytest.mark.fresh_python
def test_the_command_works_when_supervisord_has_replaced_our_init(fleet, queue, tmp_path):
    for package in ("supervisor", "workers"):
        shutil.copytree(ROOT / package, tmp_path / package)
    (tmp_path / "supervisor" / "__init__.py").write_text("# this is a package\n")
    fleet.write_app("""
        import supervisor
        Queue("jobs", int).consumer()(lambda message: record("done", file=supervisor.__file__))
    """)
    queue.enqueue(7)

    assert fleet.start("--burst").wait() == 0

    assert fleet.records("done")[0].file == str(tmp_path / "supervisor" / "__init__.py")


def test_both_packages_are_marked_as_typed():
    assert (ROOT / "workers" / "py.typed").is_file()
    assert (ROOT / "supervisor" / "py.typed").is_file()
