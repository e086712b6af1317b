"""What a key sees of a generator, in pairs: this edit keeps the key, that one changes it."""

import sys
import textwrap

import pytest
from support.jobs import run

from spmdcache import fingerprint

BASE = """
import ctypes, dataclasses, enum, functools, math, types

SCALE = 2
UNUSED = 5
TABLE = {"p": lambda x: x + 1}
options = types.SimpleNamespace(degree=3, verbose=False)
calls = []
count = 0

def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        return fn(*args)
    return wrapper

@logged
def helper(x, shift=10):
    return deep(x) + shift

@functools.lru_cache
def deep(x):
    return x * SCALE if x < 9 else helper(x - 1)

class Cell(enum.Enum):
    TRIANGLE = 1
    QUAD = 2

class Point(ctypes.Structure):
    _fields_ = [("x", ctypes.c_float)]

class Base:
    def __init__(self, degree):
        self.degree = degree

    def width(self):
        return 4

@dataclasses.dataclass
class Printer(Base):
    indent: int = 6
    SUFFIX = ";"

    @property
    def margin(self):
        return 7

def unrelated():
    return 8

def generate(n):
    global count
    count += 1
    calls.append(n)
    class Local:
        value = 11
    values = [helper(i) for i in range(n)]
    return values, TABLE["p"](n), Printer(), options.degree, math.pi, Local, Cell, Point
"""


def key_of(source, file="a.py"):
    namespace = {"__name__": "__main__"}
    exec(compile(source, file, "exec"), namespace)
    return fingerprint(namespace["generate"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("range(n)", "range(n + 1)"),
        ("+ shift", "- shift"),
        ("shift=10", "shift=12"),
        ("x * SCALE", "x + SCALE"),
        ("SCALE = 2", "SCALE = 2.0"),
        ("x + 1}", "x + 2}"),
        ("return fn(*args)", "return -fn(*args)"),
        ("return 4", "return 5"),
        ("int = 6", "int = 8"),
        ('";"', '","'),
        ("return 7", "return 8"),
        ("degree=3", "degree=4"),
        ("math.pi", "math.e"),
        ("value = 11", "value = 12"),
        ("indent: int", "indent: float"),
        ("c_float", "c_double"),
        ("TRIANGLE = 1\n    QUAD = 2", "QUAD = 2\n    TRIANGLE = 1"),
        ("generate(n)", "generate(n: int)"),
    ],
)
def test_an_edit_that_the_generator_reaches_changes_the_key(old, new):
    assert key_of(BASE.replace(old, new)) != key_of(BASE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    count += 1", "    # a comment\n\n    count += 1"),
        ("SCALE = 2", "\n\n\nSCALE = 2"),
        ("UNUSED = 5", "UNUSED = 6"),
        ("return 8", "return 9"),
        ("verbose=False", "verbose=True"),
        ("calls = []", "calls = [1]"),
        ("count = 0", "count = 3"),
    ],
)
def test_any_other_edit_keeps_it(old, new):
    assert old in BASE
    assert key_of(BASE.replace(old, new), "/another/folder/b.py") == key_of(BASE)


def test_two_lambdas_on_one_line_differ():
    first, second = lambda x: x + 1, lambda x: x - 1
    assert fingerprint(first) != fingerprint(second)


def test_closures_of_one_factory_are_not_interchangeable():
    def scale(factor):
        return lambda x: x * factor

    def compose(outer, inner):
        return lambda x: outer(inner(x) + 1)

    assert fingerprint(scale(2)) == fingerprint(scale(2)) != fingerprint(scale(3))
    assert fingerprint(compose(scale(2), scale(3))) != fingerprint(compose(scale(3), scale(2)))

    def apply(*steps):
        return lambda x: [step(x) for step in steps]

    two, three = scale(2), scale(3)
    assert fingerprint(apply(two, three, two)) != fingerprint(apply(two, three, three))


def test_a_docstring_counts_only_if_code_reads_it():
    source = "def helper():\n    'one'\ndef generate():\n    return helper"
    for use, counts in [("()", False), (".__doc__", True)]:
        assert (key_of(source + use) != key_of(source.replace("one", "two") + use)) == counts


SCRIPT = """
import spmdcache, helpers, shapes.cells

@spmdcache.cached(depends=["template.txt"])
def inner(n):
    return n

@spmdcache.cached
def generate(n):
    import vendor, pystencils
    from lazy import late, degree
    vendor.degree, vendor.framework = degree, pystencils
    return inner(n) + helpers.twice(n) + late() + shapes.cells.SIDES + vendor.VALUE

generate(1)
print(generate.cache_info().misses)
"""
FILES = {
    "main.py": SCRIPT,
    "helpers.py": "FACTOR = 2\ndef twice(n):\n    return FACTOR * n\ndef other(): return 0\n",
    "lazy.py": "degree = 7\ndef late():\n    return 1\n",
    "shapes/__init__.py": "",
    "shapes/cells.py": "SIDES = 3\n",
    "template.txt": "one",
    "pystencils/__init__.py": "import os\nseen = [os.getpid()]  # a framework's checkout\n",
    "site-packages/vendor/__init__.py": "VALUE = 1\n",
    "site-packages/acme_vendor-1.0.dist-info/RECORD": "vendor/__init__.py,,\n",
    "site-packages/acme_vendor-1.0.dist-info/METADATA": (
        "Name: acme-vendor\nVersion: 1.0\nRequires-Dist: acme-tables>=1\n"
    ),
    "site-packages/acme_tables-2.0.dist-info/METADATA": "Name: acme-tables\nVersion: 2.0\n",
}


def test_a_later_job_misses_only_after_an_edit_that_matters(launch):
    folders = (launch.folder / f"copy{index}" for index in range(99))

    def generates(file="main.py", old="", new=""):
        folder = next(folders)
        for name, text in FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text.replace(old, new) if name.endswith(file) else text)
        env = launch.environment({"PYTHONPATH": folder / "site-packages", "SPMD_LOG": "info"})
        done = run([sys.executable, "main.py"], env=env, cwd=folder)
        assert done.returncode == 0, done.stderr
        return done.stderr if done.stdout == "1\n" else False

    assert generates()
    assert not generates("helpers.py", "def twice", "# a comment\ndef twice")
    assert not generates("helpers.py", "return 0", "return 1")
    assert "captured FACTOR: 2 -> 3" in generates("helpers.py", "= 2", "= 3")
    assert "helper late" in generates("lazy.py", "1", "2")
    assert "lazy.degree: 7 -> 8" in generates("lazy.py", "7", "8")
    assert "shapes.cells.SIDES: 3 -> 4" in generates("cells.py", "3", "4")
    assert "source of pystencils" in generates("pystencils/__init__.py", "seen", "saw")
    assert "depends template.txt" in generates("template.txt", "one", "two")
    assert "package acme-vendor: 1.0 -> 1.1" in generates("METADATA", "n: 1.0", "n: 1.1")
    assert "package acme-tables: 2.0 -> 2.1" in generates("METADATA", "n: 2.0", "n: 2.1")


def test_same_named_functions_of_two_scripts_do_not_share_a_result(launch):
    script = textwrap.dedent("""
        import spmdcache
        from support.jobs import report

        @spmdcache.cached
        def kernel(n):
            return n OP 3

        report(kernel(2))
    """)
    assert launch(script.replace("OP", "+"), 1).reports == [5]
    assert launch(script.replace("OP", "*"), 1).reports == [6]
