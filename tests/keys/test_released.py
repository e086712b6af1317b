"""Our public names in users' keys and pickles. The right values were made by release d4ab539."""

import importlib
import json
import operator
import sys
from pathlib import Path

import pytest
from support.jobs import run

import spmdcache
from spmdcache import formats
from spmdcache.canonical.ufl import steady_order
from spmdcache.errors import GenerationError
from spmdcache.mpi.pickling import loads

HERE = Path(__file__).parent

# [compare(1.0, 2.0), canonicalize, cached, steady_order, cached(len).cache_info()]
PICKLE = (
    b"(lp0\nccopy_reg\n_reconstructor\np1\n(cspmdcache.diagnose.difference\nDifference\np2\n"
    b"c__builtin__\nobject\np3\nNtp4\nRp5\n(dp6\nVkind\np7\ncspmdcache.diagnose.difference\nKind\n"
    b"p8\n(Vdifferent\np9\ntp10\nRp11\nsVevidence\np12\nV1.0 against 2.0\np13\nsVrenames\np14\n"
    b"(dp15\nsVlines\np16\nNsbacspmdcache.canonical\ncanonicalize\np17\nacspmdcache.decorator\n"
    b"cached\np18\nacspmdcache.canonical.ufl\nsteady_order\np19\nag1\n(cspmdcache.calls.generator\n"
    b"CacheInfo\np20\nc__builtin__\ntuple\np21\n(I0\nI0\nI0\nI0\ntp22\ntp23\nRp24\na."
)


def test_what_captures_our_names_keeps_its_key_and_content_digest(launch):
    done = run([sys.executable, HERE / "released_keys.py"], env=launch.environment({}))
    assert done.returncode == 0, done.stderr
    released = json.loads((HERE / "released_keys.json").read_text())
    assert json.loads(done.stdout) == released["{}.{}".format(*sys.version_info)]


def test_a_pickle_with_the_old_names_loads():
    functions = [spmdcache.canonicalize, spmdcache.cached, steady_order]
    assert loads(PICKLE, "f") == [spmdcache.compare(1.0, 2.0), *functions, (0, 0, 0, 0)]


def test_a_namesake_in_a_missing_module_is_not_taken_for_ours():
    with pytest.raises(GenerationError, match="No module named 'absent'"):
        loads(b"cabsent\nDifference\n.", "f")


@pytest.mark.parametrize("name", formats.MOVED)
def test_each_moved_name_is_where_the_table_says(name):
    found = operator.attrgetter(name)(importlib.import_module(formats.MOVED[name][1]))
    assert found.__qualname__ == name
