import importlib.util
import shutil
import sys
from pathlib import Path

import pytest
from support.firedrake_jobs import unchanged

LIFE_CYCLE = """
import os, sys
from pathlib import Path
from unittest import mock
import spmdcache
from spmdcache.integrations.firedrake import install, uninstall
from support.jobs import report

seen = {"imports Firedrake": "firedrake" in sys.modules}
if sys.argv[1] == "install first":
    install(), uninstall()
from firedrake import *
import firedrake.supermeshing, loopy, pyop2

def bindings():
    hosts = ("firedrake", "pyop2", "tsfc", "loopy")
    owners = [module for name, module in sys.modules.items() if name.split(".")[0] in hosts]
    owners += [pyop2.local_kernel.LocalKernel, op2.Parloop]
    owners += filter(None, [getattr(firedrake.preconditioners.patch, "PatchCallable", None)])
    return {(it.__name__, name): id(value) for it in owners for name, value in vars(it).items()}

def changed():
    now = bindings()
    return sorted(".".join(name) for name in original if now[name] != original[name])

def refusal():
    try:
        install()
    except spmdcache.SPMDError as error:
        return [str(error), changed()]

def files(variable):
    return sum(path.is_file() for path in Path(os.environ[variable]).rglob("*"))

mesh = UnitSquareMesh(2, 2)
original = bindings()
with mock.patch.object(pyop2.compilation, "load", lambda source: None):
    seen["other seam"] = refusal()[0]

class Scaled(Transpose):
    def __init__(self, tensor, weight): ...

with mock.patch.object(firedrake, "__version__", "2031.4.0", create=True):
    seen["other Slate"] = refusal()

install()
seen["installed"] = changed()
once = bindings()
install()
seen["idempotent"] = bindings() == once
seen["strict"] = [spmdcache.settings.current().strict]
seen["ours"] = [assemble(2.0 * dx(mesh)), files("SPMD_CACHE_DIR") > 0, files("PYOP2_CACHE_DIR")]

uninstall(), uninstall()
seen["uninstalled"] = changed()
seen["strict"].append(spmdcache.settings.current().strict)
ours = files("SPMD_CACHE_DIR")
three = assemble(3.0 * dx(mesh))
seen["theirs"] = [three, files("SPMD_CACHE_DIR") - ours, files("PYOP2_CACHE_DIR") > 0]
report(seen)
"""


@pytest.fixture(scope="module", params=["install first", "import first"])
def seen(new_launcher, request):
    job = new_launcher()(LIFE_CYCLE, 1, args=[request.param], env={"PYOP2_SPMD_STRICT": 1})
    return job.reports[0]


def test_importing_the_integration_does_not_import_firedrake(seen):
    assert not seen["imports Firedrake"]


def test_an_unseen_release_whose_slate_has_more_than_a_key_holds_is_refused_whole(seen):
    message, changed = seen["other Slate"]
    assert "2031.4.0" in message
    assert "TensorBase has a subclass Scaled with weight" in message
    assert changed == []


def test_a_seam_with_other_parameters_is_refused(seen):
    assert "pyop2.compilation.load takes (source)" in seen["other seam"]


def test_every_name_of_a_seam_is_rebound_once(seen):
    assert {
        "firedrake.preconditioners.fdm.load",
        "firedrake.tsfc_interface.compile_form",
        "firedrake.slate.slac.compile_expression",
        "firedrake.slate.slac.tsfc_driver.tsfc_compile",
        "firedrake.supermeshing.load",
    } <= set(seen["installed"])
    assert seen["idempotent"]


def test_kernels_go_to_our_cache_alone(seen):
    assert seen["ours"] == [pytest.approx(2.0), True, 0]


def test_uninstall_gives_firedrake_its_functions_and_caches_back(seen):
    assert seen["uninstalled"] == []
    assert seen["theirs"] == [pytest.approx(3.0), 0, True]


def test_pyop2s_strict_mode_turns_ours_on_while_installed(seen):
    assert seen["strict"] == [True, False]


def test_the_cache_stays_in_the_users_folder_though_firedrake_sets_xdg_cache_home(new_launcher):
    launch = new_launcher()
    script = """
        from firedrake import *
        from spmdcache.integrations.firedrake import install
        install()
        assemble(1.0 * dx(UnitIntervalMesh(1)))
    """
    env = {"HOME": launch.folder, "FIREDRAKE_CACHE_DIR": launch.folder / "its-own"}
    launch(script, 1, env=env | {"SPMD_CACHE_DIR": None, "XDG_CACHE_HOME": None})
    usual = Path("Library/Caches" if sys.platform == "darwin" else ".cache", "spmdcache")
    assert [path.relative_to(launch.folder) for path in launch.folder.rglob("spmdcache")] == [usual]


def test_an_edit_to_a_checkout_of_tsfc_is_a_miss(new_launcher):
    launch = new_launcher()
    installed = importlib.util.find_spec("tsfc").submodule_search_locations[0]
    checkout = shutil.copytree(installed, launch.folder / "tsfc")
    script = launch.folder / "area.py"
    script.write_text("from firedrake import *\nassemble(1 * dx(UnitSquareMesh(2, 2)))\n")
    launch(unchanged(script))
    launch(unchanged(script), env={"SPMD_FROZEN": 1})
    with (checkout / "driver.py").open("a") as source:
        source.write("edited = True\n")
    job = launch(unchanged(script), env={"SPMD_FROZEN": 1}, check=False)
    assert "differs in source of tsfc" in job.stderr


def test_one_forms_wrapper_can_be_generated_again(new_launcher):
    script = """
        import spmdcache
        from firedrake import *
        from spmdcache.integrations.firedrake import install, uninstall
        from support.jobs import report

        V = FunctionSpace(UnitSquareMesh(2, 2), "CG", 1)
        f, v = Function(V).assign(1), TestFunction(V)
        first, second = Constant(2) * f * v * dx, 3 * f * f * v * dx
        forms = [assemble(first)]
        install()
        forms += [assemble(first), assemble(second)]
        with spmdcache.configure(strict=True):
            forms += [assemble(first), assemble(second)]
        uninstall()
        forms.append(assemble(second))
        report([each.dat.data_ro.sum() for each in forms])
    """
    assert new_launcher()(script, 1).reports == [pytest.approx([2, 2, 3, 2, 3, 3])]
