from pathlib import Path

import pytest

from workers import ConfigurationError, Queue, config
from workers.declarations.options import QueueOverrides
from workers.redis.locate import locate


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


@pytest.mark.parametrize("blank", ["", " \n"])
@pytest.mark.parametrize("variable", ["REDIS_URL", "WORKQUEUE_REDIS_URL"])
def test_no_other_server_stands_in_for_an_empty_url(monkeypatch, variable, blank):
    monkeypatch.setenv(variable, blank)

    for settings in config.load().settings, load('redis_url = "unix:///of-a-laptop"').settings:
        with pytest.raises(ConfigurationError, match=f"{variable}.*set but empty"):
            locate(settings)
        assert locate(settings, "unix:///own").url == "unix:///own"


def test_the_app_may_fill_in_an_empty_url(monkeypatch):
    monkeypatch.setenv("REDIS_URL", "")
    loader = config.Loader()
    monkeypatch.setenv("REDIS_URL", "unix:///from-dotenv")

    assert locate(loader.load().settings).url == "unix:///from-dotenv"


@pytest.mark.parametrize("blank", ["", " "])
def test_a_queues_empty_url_does_not_mean_the_common_one(client, blank):
    with pytest.raises(ConfigurationError, match="url= is empty"):
        Queue("q", int, url=blank).enqueue(1)

    assert client.dbsize() == 0


@pytest.mark.parametrize("blank", ["", " "])
@pytest.mark.parametrize(
    "name", ["CONFIG", "CONSUMER_GROUP", "REDIS_CREDENTIALS", "REDIS_MIN_REPLICAS"]
)
def test_an_empty_variable_that_decides_where_work_goes_is_refused(monkeypatch, name, blank):
    monkeypatch.setenv(f"WORKQUEUE_{name}", blank)

    with pytest.raises(ConfigurationError, match=f"WORKQUEUE_{name} is set but empty"):
        config.load()


def test_a_flag_takes_the_place_of_an_empty_variable(monkeypatch):
    monkeypatch.setenv("WORKQUEUE_CONSUMER_GROUP", "")
    monkeypatch.setenv("WORKQUEUE_CONFIG", "")
    Path("fleet.toml").touch()

    assert config.load({"consumer_group": "g"}, "fleet.toml").settings.consumer_group == "g"


@pytest.mark.parametrize("blank", ["", " "])
def test_any_other_empty_variable_is_ignored_with_a_warning(monkeypatch, blank):
    monkeypatch.setenv("WORKQUEUE_DRAIN_TIMEOUT", blank)

    loaded = load("drain_timeout = 7")

    assert loaded.settings.drain_timeout == 7
    assert loaded.warnings == ("WORKQUEUE_DRAIN_TIMEOUT is empty, and is ignored",)
