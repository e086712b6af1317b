"""Of the last release's libraries, only those that may be another program's are retired."""

import pytest
from support.native import CountingCompiler
from support.release import Release

pytestmark = pytest.mark.needs("git")

JOB = """
import sys
import spmdcache
from support.jobs import report

def value(body, head="", **options):
    try:
        source = f"{head}\\nint f({sys.argv[-1]}) {{ {body} }}"
        return spmdcache.compile_c(source, include_dirs="include", **options).f(3, 5)
    except spmdcache.CacheMissError:
        return None

STATIC = "#include <stdlib.h>\\n#include <math.h>\\n#line 7\\n"
STATIC += "static int twice(int n) { return 2 * n; }"
first = "nx" if sys.argv[-1].startswith("int nx") else "ny"
report({"package": spmdcache.__file__, "values": {
    "unruly": value("return AT(1, 0);", "#include <grid.h>"),
    "plain": value(f"return {first} + ROOT(FOUR);", "#include <grid.h>"),
    "system": value(f"return ffs({first} + 1);", "#include <strings.h>"),
    "guard": value(f"double x = {first}; return x < 1e100 && x * x > 2;"),
    "comparison": value(f"double x = {first}; return {first} > 0 && x > 2;"),
    "static": value(f"return twice({first});", STATIC),
    "wrapper": value("return 7;", compiler="./wrapper"),
}})
"""
STATIC_JOB = """
import sys
import spmdcache
from support.jobs import report

events = set()
sys.addaudithook(lambda event, _: events.add(event))
f = spmdcache.compile_c("static int twice(int n) { return 2 * n; } int f() { return twice(3); }").f
report({"package": spmdcache.__file__, "values": [f(), "subprocess.Popen" in events]})
"""
GRID = """#include <math.h>
#define AT(i, j) ((i) * nx + (j))
#define FOUR 4 /* as in nx */
#define ROOT(x) sqrt(x)
"""
SOUND = {"plain": 5, "system": 3, "comparison": 1, "static": 6, "wrapper": 7}


def test_sound_libraries_still_serve_and_the_others_are_built_again(launch):
    def job(parameters):
        (launch.folder / "libraries.py").write_text(JOB)
        return ["libraries.py", parameters]

    release, wrapper = Release(launch), CountingCompiler(launch.folder / "wrapper")
    (launch.folder / "include").mkdir()
    (launch.folder / "include/grid.h").write_text(GRID)
    same, swapped = job("int nx, int ny"), job("int ny, int nx")
    assert release.warm(same, 1) == [SOUND | {"unruly": 3, "guard": 1}]
    assert release.old(swapped, 1)[0]["unruly"] == 3  # the fault, and a stored digest for it
    assert release.frozen(swapped, "folder", 1) == [SOUND | {"unruly": None, "guard": None}]

    right = [SOUND | {"unruly": 5, "guard": 1}]
    layered = {"SPMD_CACHE_DIR": launch.folder / "new", "SPMD_CACHE_LAYERS": release.bundle}
    assert (release.new(swapped, 1, **layered), wrapper.builds) == (right, 1)
    # The release did not record all that a wrapper reads.
    assert (release.new(swapped, 1), wrapper.builds) == (right, 2)
    assert (release.frozen(swapped, "folder", 1), wrapper.builds) == (right, 2)


CXX_JOB = """
import sys
import spmdcache
from support.jobs import report

def value(source):
    try:
        return spmdcache.compile_c(source, include_dirs=".", compiler="g++").f()
    except spmdcache.CacheMissError:
        return None

report({"package": spmdcache.__file__, "values": [
    value('extern "C" int f() { return 7; }'),
    value('#include "types.h"\\nint f(void) { struct One a; struct Two b; return last; }'),
    *(value(f'#include "types.h"\\n{text}') for text in sys.argv[1:]),
]})
"""
TYPES = """static int last;
struct One { One() { last = 1; } };
struct Two { Two() { last = 2; } };
extern "C" int f(void);
"""


@pytest.mark.needs("g++")
def test_cxx_libraries_still_serve_the_texts_that_they_were_built_for(launch):
    release = Release(launch)
    (launch.folder / "types.h").write_text(TYPES)
    (launch.folder / "cxx.py").write_text(CXX_JOB)
    assert release.warm(["cxx.py"], 1) == [[7, 2]]
    job = ["cxx.py", "int f(void) { struct Two b; struct One a; return last; }"]
    assert release.frozen(job, "layer", 1) == [[7, 2, None]]
    assert release.new(job, 1) == [[7, 2, 1]]


def test_an_ordinary_run_finds_a_library_whose_key_has_since_been_widened(launch):
    (launch.folder / "static.py").write_text(STATIC_JOB)
    release = Release(launch)
    assert release.warm(["static.py"], 1) == [[6, True]]
    for _ in range(2):
        assert release.new(["static.py"], 1) == [[6, False]]
