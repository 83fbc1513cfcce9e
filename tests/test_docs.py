import re
import shlex

import pytest

import workers
from tests.support import ROOT
from workers.core.settings import FleetSettings, QueueOverrides

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def first_block(language):
    return re.search(rf"```{language}\n(.*?)```", README, re.DOTALL)[1]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_example_prints_what_it_shows(fleet):
    (fleet.directory / "shop.py").write_text(first_block("python"))
    lines = first_block("console").splitlines()
    commands = [line.removeprefix("$ python -m supervisor ") for line in lines if line[0] == "$"]

    runs = [fleet.run(*shlex.split(command), redis_url=None) for command in commands]

    assert [run.returncode for run in runs] == [0, 0], runs
    assert runs[-1].stdout.splitlines() == ["shipped order 1"] == lines[-1:]


def test_ci_runs_the_readme_test_command():
    (command,) = re.findall(r"\.venv/bin/pytest.*", README)
    assert command in (ROOT / ".ci/run").read_text().splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_every_setting_and_exported_name_is_documented():
    settings_page = (ROOT / "docs/settings.md").read_text().lower()
    names = {*FleetSettings.model_fields, *QueueOverrides.model_fields} - {"queues"}
    assert [name for name in names if f"`{name}`" not in settings_page] == []

    handlers_page = (ROOT / "docs/handlers.md").read_text()
    assert [name for name in workers.__all__ if name not in handlers_page] == []
