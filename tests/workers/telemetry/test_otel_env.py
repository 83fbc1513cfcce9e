import os
import threading
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers import ConfigurationError
from workers.telemetry import otel_env, providers

URL = "http://127.0.0.1:1"


def variables(**values):
    return patch.dict(os.environ, {f"OTEL_{name}": value for name, value in values.items()})


@pytest.mark.parametrize(
    ("values", "metrics", "traces"),
    [
        ({}, [], []),
        ({"SERVICE_NAME": "shop", "EXPORTER_OTLP_ENDPOINT": ""}, [], []),
        ({"EXPORTER_OTLP_ENDPOINT": URL}, ["otlp"], ["otlp"]),
        ({"EXPORTER_OTLP_METRICS_ENDPOINT": URL}, ["otlp"], []),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": URL}, [], ["otlp"]),
        ({"EXPORTER_OTLP_ENDPOINT": URL, "METRICS_EXPORTER": "None"}, [], ["otlp"]),
        ({"EXPORTER_OTLP_ENDPOINT": URL, "SDK_DISABLED": "TRUE"}, [], []),
        ({"METRICS_EXPORTER": "Console, otlp,"}, ["otlp", "console"], []),
    ],
)
def test_where_each_signal_goes(values, metrics, traces):
    with variables(**values):
        assert (otel_env.exporters("metrics"), otel_env.exporters("traces")) == (metrics, traces)
        assert otel_env.warnings() == []


def test_a_signals_own_protocol_wins():
    with variables(EXPORTER_OTLP_PROTOCOL="grpc", EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf"):
        assert (otel_env.uses_grpc("metrics"), otel_env.uses_grpc("traces")) == (True, False)


@pytest.mark.parametrize(
    ("values", "mend"),
    [
        ({"METRICS_EXPORTER": "prometheus"}, "WORKQUEUE_HTTP"),
        ({"TRACES_EXPORTER": "zipkin"}, "otlp, console or none"),
        ({"METRICS_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "http/json"}, "http/protobuf"),
        ({"METRIC_EXPORT_INTERVAL": "10s"}, "milliseconds"),
        ({"METRIC_EXPORT_INTERVAL": "0"}, "milliseconds"),
    ],
)
def test_a_senseless_value_is_warned_of(values, mend):
    with variables(**values):
        (warning,) = otel_env.warnings()
    assert mend in warning


@given(st.floats().map(str) | st.text("0123456789.-e s"))
def test_the_interval_can_always_be_waited_for(text):
    with variables(METRIC_EXPORT_INTERVAL=text):
        assert 0 < otel_env.export_interval() <= threading.TIMEOUT_MAX


def test_grpc_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setattr(providers, "find_spec", lambda name: None)
    with (
        variables(EXPORTER_OTLP_ENDPOINT=URL, EXPORTER_OTLP_PROTOCOL="grpc"),
        pytest.raises(ConfigurationError, match=r"workqueue-supervisor\[grpc\]"),
    ):
        providers.preload()
