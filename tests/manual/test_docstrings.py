"""An editor can show what each public name and option is for."""

import inspect
import re

import pytest

import supervisor
import workers.jobs
import workers.testing
from tests.support import ROOT

griffe = pytest.importorskip("griffe")

PUBLIC = [
    f"{module.__name__}.{name}"
    for module in (workers, workers.jobs, workers.testing, supervisor)
    for name in module.__all__
]
OPTIONS = [
    "workers.features.options.EnqueueOptions",
    "workers.declarations.options.ConsumerOptions",
    "workers.declarations.task_options.TaskOptions",
]


@pytest.fixture(scope="module")
def source():
    loader = griffe.GriffeLoader(search_paths=[ROOT])
    loader.load("workers")
    loader.load("supervisor")
    return loader.modules_collection


def is_described(owner, name):
    """Editors fall back on what a base class says."""
    return any(name in each.members and each[name].docstring for each in [owner, *owner.mro()])


@pytest.mark.parametrize("path", PUBLIC + OPTIONS)
def test_a_name_and_all_its_members_have_docstrings(source, path):
    named = source[path]
    members = [name for name in named.all_members if name[0] != "_"] if named.is_class else []

    assert named.docstring
    assert [name for name in members if not is_described(named, name)] == []


@pytest.mark.parametrize(
    "declaration",
    [
        workers.Backoff,
        workers.Join,
        workers.Queue,
        workers.Queue.consumer,
        workers.Queue.schedule,
        workers.TaskQueue,
        workers.TaskQueue.task,
        workers.jobs.JobManager,
        workers.jobs.LocalProcesses,
        workers.testing.drain,
    ],
)
def test_each_argument_of_a_declaration_is_described(declaration):
    described = re.findall(r"(?m)^    \**(\w+): ", inspect.getdoc(declaration))

    assert inspect.signature(declaration).parameters.keys() - {"self", *described} == set()


def test_the_reference_lists_every_name():
    listed = re.findall(r"(?m)^::: (.*)", (ROOT / "docs/reference/api.md").read_text())

    assert {*PUBLIC, *OPTIONS} - {*listed} == set()
