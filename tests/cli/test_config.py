from pathlib import Path

import pytest

from workers import ConfigurationError, config
from workers.core.settings import QueueOverrides


def load(text, encoding="utf-8"):
    Path("fleet.toml").write_bytes(text.encode(encoding))
    return config.load(file="fleet.toml")


def test_each_source_beats_the_one_before(monkeypatch):
    def in_force(flags=None):
        loaded = config.load(flags)
        return loaded.settings.drain_timeout, loaded.sources.get("drain_timeout")

    assert in_force() == (25, None)
    Path("pyproject.toml").write_text("[tool.workqueue]\ndrain_timeout = 1\nwarn_timeout = 7")
    assert in_force() == (1, "pyproject.toml")
    Path("fleet.toml").write_text('drain_timeout = "2s"')
    monkeypatch.setenv("WORKQUEUE_CONFIG", "fleet.toml")
    assert in_force() == (2, "fleet.toml")
    monkeypatch.setenv("WORKQUEUE_DRAIN_TIMEOUT", "PT3S")
    assert in_force() == (3, "WORKQUEUE_DRAIN_TIMEOUT")
    assert in_force({"drain_timeout": "4"}) == (4, "--drain-timeout")
    assert config.load().settings.warn_timeout == 7


def test_a_queues_table_beats_its_code_which_beats_the_fleet():
    settings = load(
        'poll_interval = 1\nvisibility_timeout = 10\nwarn_timeout = 3\n[queues."A-b"]\n'
        "visibility_timeout = 40"
    ).settings

    options = settings.for_queue("A-b", QueueOverrides(poll_interval=2, visibility_timeout=20))

    assert (options.visibility_timeout, options.poll_interval, options.warn_timeout) == (40, 2, 3)
    assert (options.renewal_period, options.max_lease_age) == (10, 120)


def test_our_own_url_variable_beats_the_common_one_unless_it_is_empty(monkeypatch):
    monkeypatch.setenv("REDIS_URL", "unix:///common")
    monkeypatch.setenv("WORKQUEUE_REDIS_URL", "")
    assert config.load().sources["redis_url"] == "REDIS_URL"
    monkeypatch.setenv("WORKQUEUE_REDIS_URL", "unix:///own")
    assert config.load().settings.redis_url.get_secret_value() == "unix:///own"


def test_the_former_name_warns_only_while_it_is_used(monkeypatch):
    monkeypatch.setenv("WORKQUEUE_CLAIM_TIMEOUT", "45s")
    loaded = config.load()
    assert (loaded.settings.visibility_timeout, len(loaded.warnings)) == (45, 1)
    monkeypatch.setenv("WORKQUEUE_VISIBILITY_TIMEOUT", "1m")
    loaded = config.load()
    assert (loaded.settings.visibility_timeout, loaded.warnings) == (60, ())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_alike_however_it_was_saved(encoding, newline):
    lines = ["", "# é", 'Drain-Timeout = " 2M "', "", "[queues.Orders]", "CONCURRENCY = 4"]

    loaded = load(newline.join(lines), encoding)

    assert loaded.settings.drain_timeout == 120
    assert loaded.settings.for_queue("Orders").concurrency == 4
    assert loaded.warnings == ()


def test_an_unknown_key_is_a_warning_with_the_nearest_name():
    first, second = load("drain_timout = 1\n[queues.q]\nconcurency = 2").warnings

    assert first.endswith("did you mean drain_timeout?")
    assert second.endswith("did you mean concurrency?")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ndrain_timeout = 5s", "not valid TOML.*line 2"),
        ('poll_interval = "0s"', r"poll_interval \(from fleet.toml\)"),
        ("[queues.q]\nprocesses = 0", r"queues.q.processes \(from fleet.toml\)"),
        ("queues = 3", "queues"),
        ("#" * 2**21, "over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_the_cause(text, cause):
    with pytest.raises(ConfigurationError, match=cause):
        load(text)
