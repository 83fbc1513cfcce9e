import json
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers import Queue
from workers.telemetry import logs

NASTY = "a\x1b[2Jb\rc\x9bd\u202ee\n2030-01-01 00:00:00.000 ERROR forged"
APP = """
    import logging, logging.config
    {set_up}

    @Queue("orders", str).consumer(backoff="1h")
    {kind} ship(text):
        logging.getLogger("shop").warning("packing %s", text, extra=dict(kg=2, odd={{(1,): 2}}))
        raise ValueError(text)
"""


def run(fleet, text="socks", set_up="", kind="def", **settings):
    fleet.write_app(APP.format(set_up=set_up, kind=kind))
    message_id = Queue("orders", str).enqueue(text)
    result = fleet.run("--burst", **settings)
    assert result.returncode == 0, result.stderr
    return message_id, result.stderr


@given(st.text(st.characters()))
def test_escaped_text_is_one_encodable_line_without_controls(text):
    escaped = logs.escape(text)
    assert len(escaped.splitlines()) <= 1
    assert not {"Cc", "Cs"} & {unicodedata.category(c) for c in escaped.replace("\t", "")}


def test_ordinary_text_is_left_alone():
    assert logs.escape("naïve 注文 🧦 C:\\new") == "naïve 注文 🧦 C:\\new"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_handlers_record_names_its_queue_and_message(fleet, kind):
    message_id, log = run(fleet, kind=kind)
    assert re.search(rf"^\S+ \S+ WARNING \[\d+ orders {message_id}\] packing socks$", log, re.M)


def test_text_can_neither_drive_the_terminal_nor_forge_a_record(fleet):
    _, log = run(fleet, NASTY)
    assert r"packing a\x1b[2Jb\rc\x9bd\u202ee" in log
    assert r"ValueError: a\x1b[2Jb" in log
    assert not re.search("[\x1b\x9b\u202e]|^2030", log, re.M)


def test_every_line_of_a_json_log_is_an_object(fleet, collector):
    env = collector.env | {"OTEL_TRACES_EXPORTER": "otlp"}
    message_id, log = run(fleet, NASTY, log_format="json", env=env)

    records = [json.loads(line) for line in log.splitlines()]
    (own,) = (each for each in records if each["logger"] == "shop")
    (failure,) = (each for each in records if "exception" in each)
    assert (own["message"], own["level"]) == (f"packing {NASTY}", "warning")
    assert (own["kg"], own["odd"]) == (2, "{(1,): 2}")
    assert own["trace_id"] == collector.spans[0].trace_id.hex()
    assert failure["exception"].startswith("Traceback")
    for each in (own, failure):
        assert (each["queue"], each["message_id"]) == ("orders", message_id)


@pytest.mark.parametrize(
    "set_up",
    [
        "logging.basicConfig(format=FORMAT)",
        "logging.config.dictConfig(dict(version=1, formatters={'f': {'format': FORMAT}}, "
        "handlers={'h': {'class': 'logging.StreamHandler', 'formatter': 'f'}}, "
        "root={'handlers': ['h']}))",
    ],
    ids=["basicConfig", "dictConfig"],
)
def test_an_apps_own_set_up_is_used_alone(fleet, set_up):
    own_format = repr("OWN %(queue)s %(message_id)s %(message)s")
    message_id, log = run(fleet, set_up=set_up.replace("FORMAT", own_format))
    assert re.findall(".*packing socks", log) == [f"OWN orders {message_id} packing socks"]
    assert log.count("ValueError: socks") == 1


@pytest.mark.parametrize("handler", ["StreamHandler()", "FileHandler('shop.log')", "NullHandler()"])
def test_a_loggers_own_handler_neither_doubles_nor_hides_a_record(fleet, handler):
    _, log = run(fleet, set_up=f"logging.getLogger('shop').addHandler(logging.{handler})")
    assert log.count("packing socks") == 1


def test_the_level_is_a_setting(fleet):
    _, log = run(fleet, log_level="error")
    assert set(re.findall(r"^\S+ \S+ ([A-Z]+) ", log, re.M)) == {"ERROR"}


@pytest.mark.parametrize("set_up", ["logging.basicConfig()", ""], ids=["the app's", "ours"])
def test_a_failures_line_names_its_task_and_message_once_in_any_format(fleet, set_up):
    fleet.write_app(f"""
        import logging
        from workers import TaskQueue
        {set_up}

        @TaskQueue("100%", max_attempts=1).task
        def ship():
            raise ValueError("no stock")
    """)
    ids = Queue("100%", dict).enqueue_many([{"task": "ship", "args": {}}] * 2)

    log = fleet.run("--burst").stderr

    for event in ("the handler failed", "parked"):
        lines = [line for line in log.splitlines() if event in line]
        assert [re.findall(r"100% ship ([\d-]+)", line) for line in lines] == [
            [each] for each in ids
        ]
