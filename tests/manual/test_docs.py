import re
import shlex
import sys

import pytest

import workers
from tests.support import ROOT
from workers.declarations.options import FleetSettings, QueueOverrides
from workers.telemetry.catalogue import INSTRUMENTS

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(name):
    return (ROOT / f"docs/{name}.md").read_text()


def blocks(language, text):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_example_prints_what_it_shows(fleet):
    (fleet.directory / "shop.py").write_text(blocks("python", README)[0])
    lines = blocks("console", README)[0].splitlines()
    commands = [line.removeprefix("$ python -m supervisor ") for line in lines if line[0] == "$"]

    runs = [fleet.run(*shlex.split(command), redis_url=None) for command in commands]

    assert [run.returncode for run in runs] == [0, 0], runs
    assert runs[-1].stdout.splitlines() == ["shipped order 1"] == lines[-1:]


@pytest.mark.parametrize(
    ("page", "app"),
    [("tasks", "billing"), ("migrating", "shop"), ("joins", "scans"), ("steps", "reports")],
)
def test_the_sessions_on_a_page_print_what_they_show(fleet, page, app):
    """The page's `python` blocks are the app, and its `pycon` blocks a session beside it."""
    fleet.write_app("\n".join(blocks("python", text_of(page))), app, prelude="")
    (fleet.directory / "session.txt").write_text("\n".join(blocks("pycon", text_of(page))))
    fleet.start()

    session = fleet.launch([sys.executable, "-m", "doctest", "-v", "session.txt"])

    assert session.wait() == 0, session.log
    assert re.search(r"(?m)^[1-9]\d* passed", session.log)


def test_the_testing_pages_tests_of_tasks_pass(fleet):
    fleet.write_app("\n".join(blocks("python", text_of("tasks"))), "billing", prelude="")
    tests = [each for each in blocks("python", text_of("testing")) if "from billing" in each]
    (fleet.directory / "test_billing.py").write_text("\n".join(tests))

    run = fleet.launch(
        [sys.executable, "-m", "pytest", "-p", "workers.testing.plugin", "test_billing.py"],
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1},
    )

    assert run.wait() == 0, run.log


def test_ci_runs_the_readme_test_command():
    (command,) = re.findall(r"\.venv/bin/pytest.*", README)
    assert command in (ROOT / ".ci/run").read_text().splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_every_setting_is_documented():
    names = {*FleetSettings.model_fields, *QueueOverrides.model_fields} - {"queues"}
    assert [name for name in names if f"`{name}`" not in text_of("settings").lower()] == []


def test_every_exported_name_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in workers.__all__ if not re.search(rf"\b{name}\b", manual)] == []


def test_every_metric_is_documented():
    assert [name for name in INSTRUMENTS if f"`{name}`" not in text_of("metrics")] == []
