"""The files that deploy the fleet."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from tests.support import ROOT, free_port, stays
from tests.support.scraping import get
from workers import Queue, config
from workers.telemetry.catalogue import INSTRUMENTS

pytestmark = pytest.mark.fresh_python

SECONDS_TO_LEAVE = 3
HEROKU_GRACE = 30


def load(path):
    return yaml.safe_load((ROOT / "ops" / path).read_text())


def heroku():
    variables = json.loads((ROOT / "app.json").read_text())["env"]
    return {name: each.get("value", "") for name, each in variables.items()}, HEROKU_GRACE


def compose():
    worker = load("compose.yaml")["services"]["worker"]
    return worker["environment"], int(worker["stop_grace_period"].removesuffix("s"))


def kubernetes():
    pod = load("kubernetes/deployment.yaml")["spec"]["template"]["spec"]
    variables = {each["name"]: each["value"] for each in pod["containers"][0]["env"]}
    return variables, pod["terminationGracePeriodSeconds"]


@pytest.mark.parametrize("platform", [heroku, compose, kubernetes])
def test_the_settings_are_valid_and_the_drain_fits_the_grace_period(platform, monkeypatch):
    variables, grace = platform()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    loaded = config.load()
    assert loaded.warnings == ()
    assert loaded.settings.drain_timeout + SECONDS_TO_LEAVE < grace


def test_scaling_always_leaves_a_replica():
    assert load("kubernetes/scaledobject.yaml")["spec"]["minReplicaCount"] >= 1


def test_what_compose_mounts_exists():
    for service in load("compose.yaml")["services"].values():
        for source in (volume.split(":")[0] for volume in service.get("volumes", [])):
            assert source == "redis" or (ROOT / "ops" / source).exists()


@pytest.mark.parametrize(
    "command", ["docker-compose -f compose.yaml config --quiet", "kubectl kustomize kubernetes"]
)
def test_the_platforms_own_program_reads_the_files(command):
    program, *arguments = command.split()
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    subprocess.run([program, *arguments], cwd=ROOT / "ops", check=True)


def test_the_pins_satisfy_the_projects_dependencies():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert needed.specifier.contains(pins[needed.name], prereleases=True)


@pytest.mark.parametrize("name", INSTRUMENTS)
def test_the_docs_list_each_instrument_in_the_right_table(name):
    page = (ROOT / "docs/reference/metrics.md").read_text()
    heading = "## Of the queue" if INSTRUMENTS[name].fleet_wide else "## Of the replica"
    assert f"| `{name}` |" in page.split(heading)[1].split("\n#")[0]


def test_the_procfile_runs_two_replicas_under_honcho(fleet, client):
    pytest.importorskip("honcho")
    fleet.write_app("""
        @Queue("orders", int).consumer()
        def ship(number):
            record("started", dyno=os.environ["HONCHO_PROCESS_NAME"])
            hold()
            record("done", number=number)
    """)
    shutil.copy(ROOT / "Procfile", fleet.directory)
    Queue("orders", int).enqueue_many(range(100))
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    honcho = fleet.launch(
        [sys.executable, "-m", "honcho", "start", "-c", "worker=2"], {"PATH": path}
    )

    assert {each.dyno for each in fleet.wait_for("started", 2)} == {"worker.1", "worker.2"}
    fleet.release()
    fleet.wait_for("done", 100)
    honcho.stop()

    assert sorted(each.number for each in fleet.records("done")) == list(range(100))
    assert client.xlen("orders") == 0
    assert "SIGKILL" not in honcho.log


def test_a_replica_keeps_to_the_documented_connections(fleet, start_redis, wait_until):
    fleet.write_app("""
        orders = Queue("orders", int)
        orders.schedule("tick", 0, every="1s")

        @orders.consumer(processes=2, concurrency=8)
        def ship(number):
            record("done", number=number)
    """)
    server, port = start_redis(), free_port()
    replica = fleet.start(redis_url=server.url, http=f"127.0.0.1:{port}", renewal_period="100ms")
    wait_until(lambda: get(port, "/readyz")[0] == 200)
    with server.client() as client:
        for _ in range(200):
            client.xadd("orders", {"data": 1})
        os.kill(replica.workers()[0], signal.SIGKILL)
        wait_until(lambda: len(fleet.records("done", number=1)) >= 200)
        client.client_pause(1500)  # so that a tick and a scrape want Redis at the same moment
        ticks = len(fleet.records("done", number=0))
        wait_until(lambda: get(port, "/metrics") and fleet.records("done", number=0)[ticks + 1 :])
        workers, sidecar, this_test = 2 * 2, 2, 1
        stays(lambda: len(client.client_list()) <= workers + sidecar + this_test, 1)
