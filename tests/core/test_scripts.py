"""How Lua files are linked into scripts."""

import pytest

from tests.support import ROOT
from workers.store.keys import keys_of
from workers.store.linker import link
from workers.store.scripts import SOURCES, script

NAMES = sorted(file.stem for file in (ROOT / "workers" / "store" / "lua").glob("*.lua"))


@pytest.mark.parametrize("name", NAMES)
def test_redis_compiles_the_script(name, client):
    """Lua allows a script 200 local names, and its libraries count toward them."""
    digest = script(name, keys_of("q"))[1]

    assert client.script_load(SOURCES[digest]) == digest


def test_a_script_keeps_the_functions_that_it_reaches_and_no_others():
    source = link("lib/queue", "ack")

    assert "function split_by_ownership(" in source
    assert "function uncount_crash(" in source  # by way of three others
    assert "function add_to_backlog(" not in source
