"""Inputs outside the process: files, patterns, programs, variables and modules."""

import contextlib
import ctypes
import glob
import importlib
import importlib.util
import linecache
import os
import runpy
import shutil
import sqlite3
import subprocess
import sys
from os import stat
from pathlib import Path
from unittest import mock

import jinja2
import mako.lookup
import mako.template
import pytest
import sympy

from spmdcache import cached, compile_c

pytestmark = pytest.mark.usefixtures("cache", "project")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working folder, from which modules can be imported."""
    for folder in (tmp_path / "project", tmp_path / "site-packages"):
        folder.mkdir()
        monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_modules()


def forget_modules():
    for name in [name for name in sys.modules if name.startswith("outside_")]:
        del sys.modules[name]


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    importlib.invalidate_caches()


def from_disk(function, *args):
    """The value in a new job, and whether that job found it stored."""
    function.cache_clear()
    return function(*args), function.cache_info().misses == 0


def move_project():
    os.chdir(shutil.move(os.getcwd(), "../moved"))


@pytest.mark.parametrize(
    "find",
    [
        lambda: glob.glob("t/*.tmpl"),
        lambda: glob.glob("*.tmpl", root_dir="t"),
        lambda: glob.glob("**/*.tmpl", recursive=True),
        lambda: Path("t").glob("*.tmpl"),
        lambda: Path().rglob("*.tmpl"),
        lambda: Path.cwd().glob("*/?.tmpl"),
    ],
)
def test_only_the_matches_of_a_pattern_count(find):
    kernel = cached(lambda: sorted(Path(each).stem for each in find()))
    write("t/a.tmpl")
    assert kernel() == ["a"]
    write("t/out1.vtk"), write("out1.vtk"), move_project()
    assert from_disk(kernel) == (["a"], True)
    write("t/b.tmpl")
    assert from_disk(kernel) == (["a", "b"], False)


@pytest.mark.parametrize(
    "read",
    [
        lambda: subprocess.check_output("cat <t/q|cat", shell=True, text=True),
        lambda: subprocess.check_output("cd t && cat 'q'", shell=True, text=True),
        lambda: subprocess.check_output(["sh", "-c", "cat t/*"], text=True),
        lambda: subprocess.check_output(["cat", "q"], cwd="t", text=True),
        lambda: subprocess.check_output(["grep", "--file=t/q"], input="1\n2", text=True),
        lambda: subprocess.check_output(["grep", "-ft/q"], input="1\n2", text=True),
        lambda: subprocess.getoutput("cat t/q"),
        lambda: os.makedirs("t", exist_ok=True) or Path("t/q").read_text(),
    ],
)
def test_a_file_that_a_command_names_counts(read):
    kernel = cached(lambda: int(read()))
    for number in (1, 2):
        write("t/q", str(number))
        assert from_disk(kernel) == (number, False)
        assert from_disk(kernel) == (number, True)


@pytest.mark.parametrize(
    "read",
    [
        lambda: os.path.expandvars("$B11"),
        lambda: "{B11}".format(**os.environ),
        lambda: Path("q").read_text().format(**os.environ),
        lambda: next(v for k, v in os.environ.items() if k.startswith(("B1", "B11"))),
        lambda: subprocess.getoutput("echo $B11"),
        lambda: dict(os.environ)["b11".upper()].removeprefix("NONE"),
    ],
)
def test_a_variable_counts_however_it_is_picked(read, monkeypatch):
    kernel = cached(lambda: read())
    write("q", "{B11}")
    for value in "ab":
        monkeypatch.setenv("B11", value)
        assert kernel() == value
    monkeypatch.setenv("SLURM_JOB_ID", "2")
    assert from_disk(kernel) == ("b", True)


def test_a_stand_in_for_the_environment_keeps_its_results_apart():
    kernel = cached(lambda: os.getenv("B11"))
    for _ in range(2):
        with mock.patch("os.environ", {"B11": "b"}):
            assert kernel() == "b"
        assert kernel() is None
        kernel.cache_clear()


def test_a_relative_path_follows_the_working_folder():
    @cached
    def visitor():
        with contextlib.chdir("a"):
            return kernel()

    kernel = cached(lambda: Path("q").read_text())
    for folder, text in ("a1", "b2", "c2"):
        write(f"{folder}/q", text)
        with contextlib.chdir(folder):
            assert kernel() == text
    assert kernel.cache_info().misses == 2
    assert visitor() == "1"
    write("a/q", "3")
    kernel.cache_clear()
    assert from_disk(visitor) == ("3", False)


def test_a_default_file_gives_way_to_a_custom_one():
    @cached
    def kernel():
        if not os.path.exists("t/q"):
            write("t/q", "default")
        return Path("t/q").read_text()

    assert kernel() == "default"
    assert from_disk(kernel) == ("default", True)
    os.remove("t/q")
    assert from_disk(kernel) == ("default", True)
    write("t/q", "custom")
    assert from_disk(kernel) == ("custom", False)


def test_a_stat_that_cannot_be_seen_keeps_the_result_off_the_disk(caplog):
    unseen, seen = cached(lambda: stat("q").st_size), cached(lambda: os.stat("q").st_size)
    for size in (1, 2):
        write("q", "x" * size)
        assert from_disk(unseen) == from_disk(seen) == (size, False)
    assert from_disk(seen) == (2, True)
    assert caplog.text.count("called as os.stat") == 1


def test_lines_that_the_program_has_loaded_count(caplog):
    kernel = cached(lambda: linecache.getline("q", 1))
    for text in ("1\n", "2\n"):
        write("q", text)
        linecache.updatecache("q")
        assert from_disk(kernel) == (text, False)
    write("q", "3\n")
    assert from_disk(kernel) == ("2\n", False)
    assert "older text" in caplog.text
    linecache.clearcache()
    assert from_disk(kernel) == ("3\n", False)


LIBRARY = """
import functools, pathlib
@functools.cache
def options(): return pathlib.Path("options").read_text()
@functools.lru_cache(typed=True)
def load(stem, *, end): return pathlib.Path(stem + end).read_text()
def named(): return load("opt", end="ions")
_settings = []
def settings():
    _settings[:] = _settings or [pathlib.Path("options").read_text()]
    return _settings[0]
"""


@pytest.mark.parametrize(
    ("name", "preloaded"),
    [("options", False), ("options", True), ("named", False), ("named", True), ("settings", False)],
)
def test_a_memo_in_a_library_does_not_hide_its_file(name, preloaded):
    write(f"../site-packages/outside_{name}{preloaded}.py", LIBRARY)
    library = importlib.import_module(f"outside_{name}{preloaded}")
    kernel = cached(lambda n: getattr(library, name)() * n)
    write("options", "a")
    assert (getattr(library, name)() if preloaded else kernel(1)) == "a"
    assert kernel(2) == "aa"
    assert from_disk(kernel, 2) == ("aa", True)
    write("options", "b")
    library.options.cache_clear(), library.load.cache_clear(), library._settings.clear()
    assert from_disk(kernel, 2) == ("bb", False)


def test_a_module_that_was_looked_for_in_vain_counts():
    @cached
    def kernel(name):
        try:
            return importlib.import_module(name).K
        except ImportError:
            return 0

    exists = cached(lambda name: importlib.util.find_spec(name) is not None)
    for is_stored in (False, True):
        assert from_disk(kernel, "outside_local") == (0, is_stored)
        assert from_disk(exists, "outside_local") == (False, is_stored)
    write("outside_local.py", "K = 5")
    assert from_disk(exists, "outside_local") == (True, False)
    assert from_disk(kernel, "outside_local") == (5, False)


def test_a_long_run_may_reach_anything_in_its_own_module():
    source = """if True:
        import sys, spmdcache
        def flux_a(): return K
        @spmdcache.cached
        def kernel(name):
            for _ in range(10_000): abs(0)
            return getattr(sys.modules[__name__], "flux_" + name)()
        K = """
    for value in (1, 2):
        forget_modules()
        write("outside_fluxes.py", f"{source}{value}")
        assert importlib.import_module("outside_fluxes").kernel("a") == value


@pytest.mark.parametrize(("entry", "names"), [("name", "aba"), ("'a'", "aa")])
def test_plugins_may_register_themselves_when_they_are_imported(entry, names, caplog):
    def job(b):
        forget_modules()
        write("outside_plugins/a.py", "from . import R\nR['a'] = lambda: 1")
        write("outside_plugins/b.py", f"from . import R\nR['b'] = lambda: {b}")
        kernel = importlib.import_module("outside_plugins").kernel
        return [kernel(name) for name in names], kernel.cache_info().misses

    source = f"""if True:
        import importlib, spmdcache
        R = {{}}
        @spmdcache.cached
        def kernel(name):
            importlib.import_module("outside_plugins." + name)
            return R[{entry}]()
    """
    write("outside_plugins/__init__.py", source)
    values = [{"a": 1, "b": 2}[name] for name in names]
    assert job(2) == (values, len(set(names)))
    assert job(2) == (values, 0)
    assert job(3)[0] == [{"a": 1, "b": 3}[name] for name in names]
    assert not caplog.text


def test_scripts_and_compiled_templates_move_with_the_project():
    script = cached(lambda: runpy.run_path("a.py")["K"])
    template = cached(
        lambda n: mako.template.Template(filename="k", module_directory="mods").render(n=n)
    )
    write("a.py", "def k(): return 1\nK = k()"), write("k", "one${n}")
    assert (script(), template(1), template(2)) == (1, "one1", "one2")
    move_project(), shutil.rmtree("mods")
    write("a.py", "# note\ndef k(): return 1\nK = k()")
    assert from_disk(script) == (1, True)
    assert [from_disk(template, n) for n in (1, 2)] == [("one1", True), ("one2", True)]
    write("a.py", "def k(): return 2\nK = k()"), write("k", "two${n}")
    assert from_disk(script) == (2, False)
    assert from_disk(template, 2) == ("two2", False)


@pytest.mark.parametrize("built_before", [False, True])
def test_a_generator_rests_on_the_headers_of_what_it_compiles(built_before):
    def probe():
        return compile_c('#include "n.h"\nint n(void) { return N; }', include_dirs="include").n()

    kernel = cached(probe)
    for number in (1, 2):
        write("include/n.h", f"#define N {number}")
        assert not built_before or probe() == number
        assert from_disk(kernel) == (number, False)
        assert from_disk(kernel) == (number, True)


def test_a_database_and_a_shared_library_count():
    @cached
    def kernel(path):
        with contextlib.closing(sqlite3.connect("rules.db")) as rules:
            return rules.execute("pragma user_version").fetchone()[0], ctypes.CDLL(path).n()

    def prepare(version, number):
        with contextlib.closing(sqlite3.connect("rules.db")) as rules:
            rules.execute(f"pragma user_version = {version}")
        write("n.c", f"int n(void) {{ return {number}; }}")
        subprocess.run(["cc", "-shared", "n.c", "-o", "new.so"], check=True)
        os.replace("new.so", "n.so")

    path = os.path.abspath("n.so")
    for version in (1, 2):
        prepare(version, 1)
        assert from_disk(kernel, path) == ((version, 1), False)
    assert from_disk(kernel, path)[1]
    prepare(2, 2)
    assert not from_disk(kernel, path)[1]


def test_line_numbers_count_for_code_that_asks_for_them():
    source = "def flux(): pass\ndef line(): return flux.__code__.co_firstlineno\n"
    for comments in (0, 2):
        write("outside_lines.py", "# comment\n" * comments + source)
        forget_modules()
        assert cached(importlib.import_module("outside_lines").line)() == comments + 1


REFLECTING = """
from __future__ import annotations
import inspect, sys, typing
BLOCK = {0}
real = {1}
def flux(a: real): pass
def fill(text): return text.format(**sys._getframe(1).f_globals)
def by_hint(): return typing.get_type_hints(flux)["a"].__name__
def by_function(): return flux.__globals__["BLOCK"]
def by_module(): return inspect.getmodule(flux).BLOCK
def by_frame(): return fill("{{BLOCK}}")
"""


@pytest.mark.parametrize("name", ["by_hint", "by_function", "by_module", "by_frame"])
def test_a_global_that_is_found_by_a_text_counts(name):
    for values in [(4, "float"), (16, "int")]:
        write("outside_reflecting.py", REFLECTING.format(*values))
        forget_modules()
        plain = getattr(importlib.import_module("outside_reflecting"), name)
        assert cached(plain)() == plain()


def test_a_link_that_is_resolved_counts():
    kernel = cached(lambda: Path("current/t").resolve().read_text())
    for target in "ab":
        write(f"{target}/t", target)
        Path("current").unlink(missing_ok=True)
        Path("current").symlink_to(target)
        assert from_disk(kernel) == (target, False)


@pytest.mark.parametrize("preloaded", [False, True])
def test_a_template_behind_a_key_counts(preloaded):
    class Backend:
        def __init__(self):
            self.env = jinja2.Environment(loader=jinja2.FileSystemLoader("t"), auto_reload=False)
            self.template = self.env.get_template("a") if preloaded else None

        @cached(key=lambda self, n: n)
        def render(self, n):
            return (self.template or self.env.get_template("a")).render(n=n)

    for text in ("a", "bb"):
        write("t/a", text + "{{ n }}")
        Backend.render.cache_clear()
        assert [*map(Backend().render, (1, 2))] == [f"{text}1", f"{text}2"]


def test_sympys_cache_does_not_hide_the_users_code(monkeypatch):
    class Power(sympy.Function):
        @classmethod
        def eval(cls, x):
            return x ** int(os.environ["B11"])

    kernel = cached(lambda n: str(n * Power(sympy.Symbol("x"))))
    for power in "23":
        monkeypatch.setenv("B11", power)
        sympy.core.cache.clear_cache()
        assert [kernel(1), kernel(2)] == [f"x**{power}", f"2*x**{power}"]


def test_a_template_that_its_engine_has_not_reloaded_is_not_stored_for_the_new_text(caplog):
    def job():
        lookup = mako.lookup.TemplateLookup(["t"])
        return cached(lambda n: lookup.get_template("k").render())

    write("t/k", "old")
    kernel = job()
    assert kernel(1) == "old"
    write("t/k", "new")
    os.utime("t/k", (1, 1))  # Mako goes by whole seconds, so a quick edit looks like this
    assert kernel(2) == kernel.__wrapped__(2) == "old"
    assert "an older text of it is loaded" in caplog.text
    assert job()(2) == "new"


def test_code_counts_wherever_the_following_of_calls_ends(monkeypatch):
    """On Python 3.11 that may be while a file is being recorded."""
    write("text")

    @cached
    def kernel(budget, module, name):
        return os.path.exists("text") and vars(sys.modules[module])[name]()

    for budget in range(20, 120, 20):
        monkeypatch.setattr("spmdcache.keys.record.hooks._MOST_EVENTS", budget)
        for value in (1, 2):
            write("outside_fluxes.py", f"def flux(): return {value}")
            forget_modules()
            importlib.import_module("outside_fluxes")
            assert from_disk(kernel, budget, "outside_fluxes", "flux") == (value, False)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_module_that_is_imported_afresh_counts_within_a_run(by_name):
    def imports():
        import outside_fluxes

        return outside_fluxes.flux()

    kernel = cached(
        (lambda: importlib.import_module("outside_fluxes").flux()) if by_name else imports
    )
    for value in (1, 2, 3):
        write("outside_fluxes.py", f"def flux(): return {value}")
        forget_modules()
        importlib.import_module("outside_fluxes")
        assert kernel() == kernel() == value
