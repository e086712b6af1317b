"""Edits between runs, to code that no name in the generator leads to."""

import shutil
import sys

from support.jobs import run

MAIN = """
import importlib, inspect, json, pathlib, sys, spmdcache
import plugins
HERE = pathlib.Path(__file__).parent

class Flux:
    def code(self): return "FLUX"

class Solver:
    def __init__(self): self.flux = Flux()
    @spmdcache.cached(key=lambda self, steps: steps)
    def behind_key(self, steps):
        for _ in range(steps): abs(0)
        return self.flux.code()

class Fields:
    u, p = 1, 2

def shown(x):
    return x  # SOURCE

def term_a(): return "TERM"

def busy():
    for _ in range(10_000): abs(0)

generators = {
    "method": lambda: Solver().behind_key(0),
    "method of a long run": lambda: Solver().behind_key(10_000),
    "importlib": spmdcache.cached(lambda: importlib.import_module("back" + "end").emit()),
    "importlib in a long run": spmdcache.cached(
        lambda: busy() or importlib.import_module("back" + "end").N),
    "computed name": spmdcache.cached(lambda: eval("term_" + "a()")),
    "source": spmdcache.cached(lambda: inspect.getsource(shown).split()[-1]),
    "order": spmdcache.cached(lambda: "".join(name for name in vars(Fields) if len(name) == 1)),
    "subclasses": spmdcache.cached(lambda: plugins.Base.__subclasses__()[0].name),
    "template": spmdcache.cached(lambda: (HERE / "a.tmpl").read_text()),
    "folder": spmdcache.cached(lambda: f"{HERE}/a.h"),
    "command line": spmdcache.cached(lambda: sys.argv[1]),
}
print(json.dumps({name: generator() for name, generator in generators.items()}))
"""
FILES = {
    "main.py": MAIN,
    "backend.py": "N = 'NUMBER'\ndef emit(): return 'EMIT'\n",
    "plugins.py": "class Base: pass\nclass One(Base): name = 'NAME'\n",
    "a.tmpl": "TEMPLATE",
}
WORDS = ["FLUX", "EMIT", "NUMBER", "TERM", "SOURCE", "NAME", "TEMPLATE"]


def test_an_edit_misses_and_is_named_while_a_comment_or_a_move_hits(launch):
    def job(folder, edit=lambda text: text, argument="one"):
        (launch.folder / folder).mkdir(exist_ok=True)
        for name, text in FILES.items():
            (launch.folder / folder / name).write_text(edit(text))
        env = launch.environment({"SPMD_LOG": "info", "PYTHONDONTWRITEBYTECODE": 1})
        done = run([sys.executable, f"{folder}/main.py", argument], env=env, cwd=launch.folder)
        assert done.returncode == 0, done.stderr
        misses = [line for line in done.stderr.splitlines() if "miss:" in line]
        return eval(done.stdout), misses

    def edited(text):
        for word in WORDS:
            text = text.replace(word, word.lower())
        return text.replace("u, p = 1, 2", "p, u = 2, 1")

    values, misses = job("here")
    assert len(misses) == len(values)
    moved, misses = job("there", lambda text: text.replace("class ", "# note\n\nclass "))
    assert moved == values | {"folder": f"{launch.folder}/there/a.h"}
    assert len(misses) == 1
    assert "the project's folder" in misses[0]
    copied, misses = job("copy", edited, "two")  # the original is still there
    expected = {name: edited(value) for name, value in values.items()}
    expected |= {"order": "pu", "folder": f"{launch.folder}/copy/a.h", "command line": "two"}
    assert copied == expected
    for words in ("Flux.code", "backend.emit", "term_a", "source of", "a.tmpl", "sys.argv"):
        assert words in "\n".join(misses)
    shutil.rmtree(launch.folder / "here")
    assert job("there")[1] == []


def test_a_rank_that_waits_alone_names_the_value_that_changed(launch):
    script = """
        import spmdcache, time
        from mpi4py import MPI
        params = {"degree": 1}
        kernel = spmdcache.cached(lambda: params["degree"])
        kernel()
        spmdcache.configure(timeout=1)
        params["degree"] += MPI.COMM_WORLD.rank
        kernel()
    """
    job = launch(script, check=False, timeout=60)
    assert job.returncode != 0
    assert "captured params['degree']: 1 -> 2" in job.stderr
