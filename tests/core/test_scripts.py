"""Lua allows a script 200 local names, and the libraries that it uses count toward them."""

import pytest

from tests.support import ROOT
from workers.store.keys import keys_of
from workers.store.scripts import SOURCES, script

NAMES = sorted(file.stem for file in (ROOT / "workers" / "store" / "lua").glob("*.lua"))


@pytest.mark.parametrize("name", NAMES)
def test_redis_compiles_the_script(name, client):
    digest = script(name, keys_of("q"))[1]

    assert client.script_load(SOURCES[digest]) == digest
