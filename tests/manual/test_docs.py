import re
import shlex
from importlib import metadata

import pytest

from tests.manual.reader import blocks_of
from tests.support import ROOT
from workers.core.version import __version__
from workers.declarations.options import FleetSettings, QueueOverrides

pytestmark = pytest.mark.fresh_python

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def first_in_readme(language):
    return next(block for kind, block in blocks_of(README) if kind == language)


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_example_prints_what_it_shows(fleet):
    (fleet.directory / "shop.py").write_text(first_in_readme("python"))
    lines = first_in_readme("console").splitlines()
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
        is_from_a_docstring = anchor.startswith("workers.")  # the site's build checks those
        assert not anchor or is_from_a_docstring or anchor in anchors_of(target), f"{path}#{anchor}"


def test_every_setting_is_documented():
    names = {*FleetSettings.model_fields, *QueueOverrides.model_fields} - {"queues", "pools"}
    page = (ROOT / "docs/reference/settings.md").read_text().lower()
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_package_the_command_and_the_changelog_give_one_version(fleet):
    newest = re.search(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())[1]

    assert metadata.version("workqueue-supervisor") == newest == __version__
    assert fleet.run("--version").stdout == f"workqueue-supervisor {__version__}\n"
