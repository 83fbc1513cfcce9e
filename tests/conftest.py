import compileall
import fcntl
import gc
import os
import signal
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.support")

from tests import support  # noqa: E402
from tests.support import quick, servers  # noqa: E402
from tests.support.fleet import plain_environment  # noqa: E402
from tests.support.forkserver import ForkServer  # noqa: E402
from workers.broker.server import acl  # noqa: E402

pytest_plugins = [
    "tests.support.commands",
    "tests.support.databases",
    "tests.support.programs",
    "tests.support.queues",
    "tests.support.shops",
]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

_SETTINGS = ("WORKQUEUE_", "OTEL_", "REDIS_URL", "DYNO", "KUBERNETES_SERVICE_HOST")
_REGISTERS = (
    "workers.declarations.pools._declared",
    "workers.declarations.registry._consumers",
    "workers.declarations.registry._queues",
    "workers.features.outbox.table.declared",
    "workers.features.schedules.declared._schedules",
)


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_outside():
    """No test may reach the Redis or the collector of whoever runs it."""
    kept = {
        name: text for name, text in os.environ.items() if not name.upper().startswith(_SETTINGS)
    }
    with patch.dict(os.environ, kept, clear=True):
        yield


@pytest.fixture(scope="session", autouse=True)
def _children_hear_ctrl_c():
    """A run in a script's background has SIGINT ignored, and would hand that down."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def _bytecode():
    """Under PYTHONDONTWRITEBYTECODE, each of the many processes would compile the source anew."""
    for package in ("supervisor", "workers"):
        compileall.compile_dir(support.ROOT / package, quiet=2)


@pytest.fixture(autouse=True)
def clean_environment(tmp_path, monkeypatch):
    """Each test works in an empty folder, and what it declares or installs ends with it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("workers.config._current", None)
    with ExitStack() as stack:
        for register in _REGISTERS:
            stack.enter_context(patch.dict(register))
        yield


@pytest.fixture(scope="session")
def shared_redis_url(tmp_path_factory):
    with servers.shared_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture
def redis_url(shared_redis_url, monkeypatch):
    """An empty, real Redis, which queues find through WORKQUEUE_REDIS_URL.

    With TEST_LEAST_ACL set, its user may run only the commands of the documented ACL.
    """
    url = shared_redis_url
    with servers.connect(url) as client:
        client.flushall()
        if os.environ.get("TEST_LEAST_ACL"):
            client.execute_command("ACL", "SETUSER", "least", "on", ">pw", "~*", *acl.RULES)
            url = url.replace("://", "://least:pw@")
    monkeypatch.setenv("WORKQUEUE_REDIS_URL", url)
    return url


@pytest.fixture
def client(redis_url, shared_redis_url):
    with servers.connect(shared_redis_url) as client:
        yield client


@pytest.fixture(autouse=True)
def start_redis(tmp_path_factory):
    """`start_redis(*options)` gives a RedisServer that the test may stop, fill or reconfigure.

    It is autouse so that it ends after the fixtures that run workers. A worker whose server has
    gone would go on trying to send its acks, through all later tests.
    """
    with ExitStack() as stack:
        yield lambda *options, port=None: stack.enter_context(
            support.RedisServer(tmp_path_factory.mktemp("redis"), *options, port=port)
        )


@pytest.fixture(scope="session")
def forkserver(tmp_path_factory, _no_settings_from_outside):
    with closing(ForkServer(tmp_path_factory.mktemp("exits"), plain_environment())) as server:
        yield server


@pytest.fixture
def fleet(request, tmp_path, redis_url, forkserver):
    may_fork = not request.node.get_closest_marker("fresh_python")
    fleet = support.Fleet(tmp_path, redis_url, forkserver if may_fork else None)
    yield fleet
    fleet.close()


@pytest.fixture
def wait_until():
    return support.wait_until


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in quick.sample_of(items):
        item.add_marker("quick")
    gc.freeze()  # thousands of tests would make each full collection slow


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Under xdist, a test marked `alone` has the machine. The wait is outside its timeout."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    folder = Path(item.config.option.basetemp).parent
    with open(folder / "next.lock", "w") as turn, open(folder / "machine.lock", "w") as machine:
        fcntl.flock(turn, fcntl.LOCK_EX)  # or the tests that share could go on for ever
        fcntl.flock(machine, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        fcntl.flock(turn, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            fcntl.flock(machine, fcntl.LOCK_UN)  # a forked child may still have it open


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    fleet = (getattr(item, "funcargs", None) or {}).get("fleet")
    if report.failed and fleet:
        report.sections.extend(fleet.report())
    return report
