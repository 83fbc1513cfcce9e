"""The alert rules and the dashboard, against Prometheus's own programs."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from tests.support import ROOT, free_port
from tests.support.scraping import get
from workers import Queue
from workers.core.units import to_seconds
from workers.telemetry import otel_env

OPS = ROOT / "ops"
RULE_TESTS = Path(__file__).with_name("alerts_test.yml")
ALERTS = yaml.safe_load((OPS / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((OPS / "grafana/dashboard.json").read_text())["panels"]
SCALER = yaml.safe_load((OPS / "kubernetes/scaledobject.yaml").read_text())["spec"]["triggers"][0]

APP = """
    orders = Queue("orders", str)

    @orders.consumer(processes=2, concurrency=2, backoff="1h")
    def act(word, lease):
        if word == "raise":
            raise ValueError
        if word == "reject":
            lease.reject("no")
        if word == "again":
            time.sleep(0.05)
            lease.enqueue_on_ack(orders, word)
        if word == "hold":
            record("holding")
            hold()

    @Queue("gated", str).consumer(ready=lambda: False)
    def never(word): ...

    import sqlalchemy
    from workers import TaskQueue, current_lease
    from workers.contrib.sqlalchemy import Outbox

    Outbox(sqlalchemy.create_engine("sqlite:///shop.sqlite3")).create_table()

    @TaskQueue("tasks").task
    def repeat():
        time.sleep(0.05)
        if current_lease().delivery == 1:
            current_lease().retry_after(0)
        else:
            current_lease().enqueue_on_ack(repeat.prepare())
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


@needs("promtool")
def test_promtool_passes_the_configuration_and_the_rules():
    subprocess.run(["promtool", "check", "config", OPS / "prometheus/prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", RULE_TESTS], check=True)


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_each_alert_has_a_runbook_and_a_test(rule):
    assert len(rule["annotations"]["runbook"].splitlines()) >= 2
    assert f'alertname="{rule["alert"]}"' in RULE_TESTS.read_text()


@needs("promtool")
def test_the_scaler_counts_no_other_app(tmp_path):
    apps = [("default", "workqueue", 1), ("default", "other", 100), ("staging", "workqueue", 100)]
    series = [
        {
            "series": f'workqueue_{name}{{queue="q",namespace="{space}",'
            f'app_kubernetes_io_name="{app}"}}',
            "values": str(value),
        }
        for space, app, count in apps
        for name, value in {"ready": count, "running": count, "paused": 0}.items()
    ]
    check = {"expr": SCALER["metadata"]["query"], "exp_samples": [{"labels": "{}", "value": 2}]}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    subprocess.run(["promtool", "test", "rules", "test.yml"], check=True)


def test_each_rate_allows_for_the_default_interval_of_otlp():
    variables = json.loads((OPS / "grafana/dashboard.json").read_text())["templating"]["list"]
    defaults = {f"${each['name']}": each.get("current") for each in variables}
    rates = [t for each in PANELS for t in each.get("targets", []) if "rate_interval" in t["expr"]]
    steps = {to_seconds(defaults[each["interval"]]["value"]) for each in rates}
    assert steps == {otel_env.export_interval()}


def start_prometheus(fleet, ports):
    """Returns a function that gives a query's values, leaving out those that are no number."""
    labels = {"namespace": "default", "app_kubernetes_io_name": "workqueue"}
    targets = [{"targets": [f"127.0.0.1:{port}" for port in ports], "labels": labels}]
    job = {"job_name": "workqueue", "scrape_interval": "1s", "static_configs": targets}
    (fleet.directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    port = free_port()
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    fleet.launch(["prometheus", *options, f"--web.listen-address=127.0.0.1:{port}"])

    def query(expression):
        expression = expression.replace("$queue", ".+").replace("$__rate_interval", "1m")
        status, body = get(port, "/api/v1/query?" + urlencode({"query": expression}))
        assert status in (200, 503, None), f"{expression}: {body}"
        results = json.loads(body)["data"]["result"] if status == 200 else []
        return [float(each["value"][1]) for each in results if each["value"][1] != "NaN"]

    return query


@needs("prometheus")
def test_every_query_has_data_from_a_fleet_under_load_and_faults(fleet, wait_until):
    fleet.write_app(APP)
    ports = [free_port(), free_port()]
    query = start_prometheus(fleet, ports)
    replicas = [fleet.start(http=f"127.0.0.1:{port}", renewal_period="500ms") for port in ports]
    for port in ports:
        wait_until(lambda port=port: get(port, "/readyz")[0] == 200)
    os.kill(replicas[0].workers("orders")[0], signal.SIGKILL)
    Queue("gated", str).enqueue_many(["waits"] * 100)
    Queue("orders", str).enqueue_many(["raise", "reject", "again", "again", "hold"])
    Queue("tasks", dict).enqueue({"task": "repeat"})
    (holding,) = fleet.wait_for("holding")
    # This replica's drain lasts as long as the held message, so it is scraped meanwhile.
    next(each for each in replicas if each.name == holding.replica).signal(signal.SIGTERM)

    queries = {each["title"]: [t["expr"] for t in each.get("targets", [])] for each in PANELS}
    for title, expressions in queries.items():
        for expression in expressions:
            wait_until(lambda e=expression: query(e), what=f"data for {title}: {expression}")
    for rule in ALERTS:
        query(rule["expr"])
        for name in re.findall(r"workqueue_\w+", rule["expr"]):
            assert query(name), f"{rule['alert']} reads {name}, which no replica reports"

    # Two replicas report the same backlog, and it must count once.
    wait_until(lambda: query(*queries["Replicas"]) == [2])
    wait_until(lambda: max(query(*queries["Dead letters"])) == 1)
    wait_until(lambda: 100 <= query(*queries["Ready"])[0] < 110)
    wait_until(lambda: 100 < query(SCALER["metadata"]["query"])[0] < 110)
    assert fleet.run("pause", "gated").returncode == 0
    wait_until(lambda: 0 < query(SCALER["metadata"]["query"])[0] < 10)
