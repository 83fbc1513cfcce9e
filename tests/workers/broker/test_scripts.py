"""How the Lua files make one program, and what holds between them and their signatures."""

import re
from importlib import import_module
from typing import get_type_hints

import pytest

from tests.support import ROOT
from workers import Queue, RedisUnavailableError
from workers.broker.scripts import DIGEST, Script, program
from workers.redis import connection

SOURCE = ROOT / "workers"
FILES = {
    ".".join(file.relative_to(SOURCE).with_suffix("").parts): file.read_text()
    for file in SOURCE.rglob("*.lua")
}
SCRIPTS = {name for name, text in FILES.items() if re.match(r"local queue(, args)? = \.\.\.", text)}
for file in SOURCE.rglob("*.py"):
    if '.lua"):' in file.read_text():
        import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
SIGNATURES = {each._name: each for each in Script.__subclasses__()}
# These scripts hand their arguments on, to be read as `poll.args` or `args`.
ALSO_READ_IN = {
    "broker.claim.poll": ["broker.claim.duties", "broker.claim.polls", "broker.claim.suspects"],
    "broker.inspect.message_scan": ["features.partitions.views"],
}


def required_by(name):
    return set(re.findall(r"require\('([\w.]+)'\)", FILES[name]))


def test_redis_compiles_the_program(client):
    assert client.script_load(program()) == DIGEST


def test_each_script_has_one_signature():
    assert sorted(each._name for each in Script.__subclasses__()) == sorted(SCRIPTS)


@pytest.mark.parametrize("name", sorted(SCRIPTS))
def test_a_script_reads_just_the_arguments_of_its_signature(name):
    text = "".join(FILES[each] for each in [name, *ALSO_READ_IN.get(name, ())])

    declared = get_type_hints(SIGNATURES[name]).keys() - {"_name"}

    assert set(re.findall(r"\bargs\.(\w+)", text)) == declared


def test_just_the_libraries_are_required():
    """Lua would notice a wrong name only on the day that the line runs."""
    registered = re.findall(r"'([\w.]+)',", FILES["hooks"])

    assert set(registered).union(*map(required_by, FILES)) == FILES.keys() - SCRIPTS


def test_all_that_is_taken_from_a_library_is_exported_by_it():
    taken = set()
    for text in FILES.values():
        taken.update(re.findall(r"require\('([\w.]+)'\)\.(\w+)", text))
        for alias, library in [
            *re.findall(r"(?m)^local (\w+) = require\('([\w.]+)'\)$", text),
            *re.findall(r"local function (\w+\(\))\n  return require\('([\w.]+)'\)\n", text),
        ]:
            uses = re.findall(
                rf"(?<![\w.]){re.escape(alias)}\.(\w+)", re.sub("--.*|'.*?'", "", text)
            )
            taken.update((library, name) for name in uses)

    missing = {
        (library, name)
        for library, name in taken
        if not re.search(rf"(?m)^function \w+\.{name}\(|(?:[{{,]|^ ) {name} = ", FILES[library])
    }

    assert len(taken) > 100
    assert not missing


def test_each_hook_is_a_point_that_is_documented_and_called():
    documented = set(re.findall(r"(?m)(?:^--   |\), )(\w+)\(", FILES["broker.lib.hooks"]))
    called = set(re.findall(r"hooks\.(?:at|each|first)\('(\w+)'", "".join(FILES.values())))
    defined = {
        point
        for name, text in FILES.items()
        if name.endswith(".hooks") and not name.startswith("broker.")
        for point in re.findall(r"(?m)^(?:function )?hooks\.(\w+)", text)
    }

    assert defined == called == documented


def test_the_broker_requires_no_feature_and_no_feature_requires_jobs():
    layers = ["broker", "features", "jobs", "contrib"]
    upward = {
        (name, library)
        for name in FILES.keys() - {"hooks"}
        for library in required_by(name) - {"hooks"}
        if layers.index(library.split(".")[0]) > layers.index(name.split(".")[0])
    }

    assert not upward


def test_scripts_that_never_stay_loaded_are_named_as_the_cause(client, monkeypatch):
    client.script_flush()
    monkeypatch.setattr(connection, "loading", lambda _: [("SCRIPT", "FLUSH")])

    with pytest.raises(RedisUnavailableError, match="SCRIPT FLUSH"):
        Queue("q", int).enqueue(1, delay=60)
