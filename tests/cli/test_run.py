"""`spmdcache run` is held against `python` itself."""

import os
import sys
import textwrap

import pytest
from support import jobs

OURS = [sys.executable, "-m", "spmdcache", "run"]

SCRIPTS = {
    "surroundings": """
        import sys, neighbour
        print(sys.argv, sys.path, __name__, __file__, __spec__, __package__, sorted(globals()))
    """,
    "pickles its own class, also at exit": """
        import atexit, pickle
        class Point: pass
        def copy(): print(type(pickle.loads(pickle.dumps(Point()))) is Point)
        copy()
        atexit.register(copy)
    """,
    "annotations are evaluated": "x: int = 1\nprint(__annotations__)",
    "exit status": "raise SystemExit(7)",
    "exit message": "import sys; sys.exit('no mesh')",
    "traceback": "def read(): open('absent.msh')\nread()",
    "an error of ours": "import spmdcache\nraise spmdcache.KeyMismatchError('degree')",
    "own exception hook": """
        import sys
        sys.excepthook = lambda kind, error, traceback: print(kind, sys.exception())
        1 / 0
    """,
    "a child's surroundings": """
        import os, subprocess, sys
        open("sitecustomize.py", "w").write("print('the site is customized')")
        os.environ["PYTHONPATH"] = os.environ.get("PYTHONPATH", "absent") + os.pathsep + os.getcwd()
        show = "import sitecustomize, sys; print(sitecustomize.__file__, sys.path[-2:])"
        subprocess.run([sys.executable, "-c", show])
    """,
    "syntax error": "def f(:",
    "starts nothing": "import sys; print({'mpi4py.MPI', 'numpy', 'ufl'} & set(sys.modules))",
}


def outcome(command, folder):
    done = jobs.run(command, env=os.environ | {"SPMD_LOG": "error"}, cwd=folder)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_behaves_as_under_python(name, tmp_path):
    (tmp_path / "my case").mkdir()
    (tmp_path / "my case" / "neighbour.py").touch()
    (tmp_path / "my case" / "wave.py").write_text(textwrap.dedent(SCRIPTS[name]))
    words = ["my case/wave.py", "--", "-h", "-m", "-ksp_type", "cg", "--", "", "--he"]
    assert outcome(OURS + words, tmp_path) == outcome([sys.executable, *words], tmp_path)


@pytest.mark.parametrize("words", [["-m", "solver", "-x"], ["solver", "-x"], ["-m", "absent"]])
def test_a_module_or_a_folder_runs_as_under_python(words, tmp_path):
    (tmp_path / "solver").mkdir()
    (tmp_path / "solver" / "__main__.py").write_text(
        "import atexit, sys\n"
        "show = lambda: print(sys.argv, sys.path, sorted(vars(sys.modules[__name__])))\n"
        "atexit.register(show)\n"
        "1 / 0"
    )
    assert outcome(OURS + words, tmp_path) == outcome([sys.executable, *words], tmp_path)


@pytest.mark.parametrize(("words", "says"), [([], "name the script"), (["no.py"], "no.py")])
def test_a_missing_script_is_bad_usage(words, says, tmp_path):
    status, _, message = outcome(OURS + words, tmp_path)
    assert status == 2
    assert says in message
    assert "Traceback" not in message


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_a_host_leaves_the_garbage_collector_as_it_was(before, tmp_path):
    (tmp_path / "loopy").mkdir()
    (tmp_path / "loopy" / "__init__.py").touch()
    (tmp_path / "wave.py").write_text(
        f"import gc, weakref\nclass Cycle: pass\nx = Cycle(); x.x = x\n{before}\nimport loopy\n"
        "x = weakref.ref(x); gc.collect(); print(gc.isenabled(), x() is None)"
    )
    assert outcome([*OURS, "wave.py"], tmp_path) == outcome([sys.executable, "wave.py"], tmp_path)


def test_a_host_of_unknown_version_is_refused_when_the_script_imports_it(tmp_path):
    (tmp_path / "dolfinx").mkdir()
    (tmp_path / "dolfinx" / "__init__.py").write_text("__version__ = '0.3.0'")
    (tmp_path / "wave.py").write_text("print('before')\nimport dolfinx\nprint('after')")
    status, printed, message = outcome([*OURS, "wave.py"], tmp_path)
    assert (status, printed) == (1, "before\n")
    assert "cannot be installed into DOLFINx 0.3.0" in message
    assert "The supported releases are DOLFINx 0.10, 0.11" in message


def test_pytest_runs_without_a_warning_and_loopy_opens_no_file_until_it_is_used(launch):
    (launch.folder / "test_it.py").write_text(
        textwrap.dedent("""
            from pathlib import Path
            import loopy
            def test_it():
                assert list(Path("xdg").rglob("*.sqlite")) == []
                loopy.codegen.code_gen_cache.store("key", 1)
                assert loopy.codegen.code_gen_cache.fetch("key") == 1
                assert len(list(Path("xdg").rglob("*.sqlite"))) == 1
        """)
    )
    env = launch.environment({"XDG_CACHE_HOME": launch.folder / "xdg"})
    words = ["-m", "pytest", "-q", "-Werror::pytest.PytestAssertRewriteWarning"]
    done = jobs.run(OURS + words, env=env, cwd=launch.folder)
    assert done.returncode == 0, done.stdout + done.stderr
