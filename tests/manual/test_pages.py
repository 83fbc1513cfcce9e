"""The manual's examples run, and print what they show."""

import re
from pathlib import Path

import pytest

from tests.manual.reader import Reader, blocks_of, file_named_in
from tests.support import ROOT

pytestmark = pytest.mark.fresh_python

DOCS = ROOT / "docs"
GUIDES = [*sorted(DOCS.glob("guides/*.md")), DOCS / "start/translate.md"]
each_guide = pytest.mark.parametrize("guide", GUIDES, ids=lambda page: page.stem)


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(fleet):
    steps = (DOCS / "start/tutorial.md").read_text().partition("\n## 1. ")[2]
    fleet.settings["redis_url"] = None
    reader = Reader(fleet)

    for kind, block in blocks_of(steps):
        getattr(reader, kind)(block)

    assert len(fleet.replicas) >= steps.count("\n$ ") > 0


@each_guide
def test_a_guide_opens_with_an_example_and_ends_with_its_limits(guide):
    opening, *sections = re.split(r"(?m)^## ", guide.read_text())

    assert {"console", "pycon"} & {kind for kind, _ in blocks_of(opening)}
    assert sections[-1].startswith("Limits\n")


@each_guide
def test_a_guides_examples_print_what_they_show(fleet, guide):
    text, reader = guide.read_text(), Reader(fleet)
    if guide.stem == "django":
        text = start_a_django_project(fleet, text)
    elif first_file := next(filter(None, (file_named_in(b) for _, b in blocks_of(text))), None):
        fleet.settings["app"] = Path(first_file).stem

    for kind, block in blocks_of(text):
        if kind in ("python", "console") or file_named_in(block):
            getattr(reader, kind)(block)
    if session := "\n".join(block for kind, block in blocks_of(text) if kind == "pycon"):
        reader.pycon(session)

    assert fleet.replicas


def start_a_django_project(fleet, text):
    """Returns the page as it reads for the Django that is installed."""
    django = pytest.importorskip("django")
    (fleet.directory / "settings.py").write_text('INSTALLED_APPS = ["shop"]\n')
    (fleet.directory / "manage.py").write_text(
        "import os\n"
        "from django.core.management import execute_from_command_line\n"
        'os.environ["DJANGO_SETTINGS_MODULE"] = "settings"\n'
        "execute_from_command_line()\n"
    )
    return text if django.VERSION >= (6,) else text.replace("django.tasks", "django_tasks")


@pytest.fixture
def native_project(fleet):
    """The README's queue, in an installed app."""
    start_a_django_project(fleet, "")
    reader = Reader(fleet)
    reader.python('# settings.py, continued\nINSTALLED_APPS += ["workers.contrib.django"]\n')
    (_, app), *_ = blocks_of((ROOT / "README.md").read_text())
    reader.python(app.replace("# shop.py", "# shop/tasks.py"))
    return reader


def test_a_django_project_with_only_a_task_queue_needs_no_task_api(native_project):
    hiding = 'import sys\nsys.modules["django_tasks"] = sys.modules["django.tasks"] = None\n'
    native_project.python(f"# settings.py, continued\n{hiding}")

    native_project.console(
        """$ python manage.py workqueue enqueue shop '{"task": "ship", "args": {"order": 1}}'\n"""
        "1798183086020-0\n"
        "$ python manage.py workqueue --burst\n"
        "...\nshipped order 1\n...\n"
    )


def test_a_key_that_both_kinds_of_django_task_use_is_explained(native_project):
    api = pytest.importorskip("workers.contrib.django.compat").Task.__module__.rpartition(".")[0]
    backend = {"BACKEND": "workers.contrib.django.TaskBackend", "QUEUES": ["default", "shop"]}
    native_project.python(f"# settings.py, continued\nTASKS = {{'default': {backend}}}\n")
    native_project.python(f"# shop/tasks.py\nfrom {api} import task\n@task\ndef pack(): ...\n")

    native_project.console("$ python manage.py workqueue --burst\nerror: ...key_prefix\n")
