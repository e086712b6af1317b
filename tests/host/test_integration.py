import sys
from types import ModuleType

import pytest

from spmdcache import SPMDError, settings
from spmdcache.host import Integration, Patches


@pytest.fixture
def module(monkeypatch):
    def make(name, source):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        exec(source, vars(sys.modules[name]))
        return sys.modules[name]

    return make


def integration(releases=("0.10", "0.11"), seams=None, patch=None):
    def mark(patches):
        patches.set(sys.modules["host"], "patched", True)

    return Integration(
        "Host", "host", releases={"host": releases}, seams=seams or {}, patch=patch or mark
    )


@pytest.mark.parametrize("version", ["0.11", "0.11.0", "0.11.2.post1", "0.11rc1"])
def test_any_release_of_a_known_series_is_accepted(module, version):
    host, ours = module("host", f"__version__ = {version!r}"), integration()
    ours.install()
    ours.install()
    assert host.patched
    ours.uninstall()
    assert not hasattr(host, "patched")


@pytest.mark.parametrize("version", ["0.1", "0.110.0", "0.12.0.dev0", "10.11", "unknown"])
def test_another_version_is_refused_by_name(module, version):
    module("host", "" if version == "unknown" else f"__version__ = {version!r}")
    with pytest.raises(SPMDError, match=f"Host: it is version {version}, and spmdcache knows 0.11"):
        integration(["0.11"]).install()


def test_a_seam_must_exist_and_take_the_known_parameters(module):
    host = module("host", "__version__ = '0.11'\ndef jit(form, options): pass")
    with pytest.raises(SPMDError, match=r"host.jit takes \(form, options\), not \(form\)"):
        integration(seams={"host:jit": "form"}).install()
    with pytest.raises(SPMDError, match=r"it has no host\.compile"):
        integration(seams={"host:compile": None}).install()
    assert not hasattr(host, "patched")
    integration(seams={"host:jit": "form options"}).install()
    assert host.patched


def test_a_patch_that_fails_half_way_is_undone(module):
    def patch(patches):
        patches.set(host, "__version__", "changed")
        patches.configure(frozen=True)
        raise KeyError

    host = module("host", "__version__ = '0.11'")
    with pytest.raises(KeyError):
        integration(patch=patch).install()
    assert (host.__version__, settings.current().frozen) == ("0.11", False)


def test_every_binding_is_replaced_and_restored_even_one_made_in_between(module):
    host = module("host", "def jit(): return 'host'")
    early = module("early", "from host import jit as build")
    patches = Patches()
    patches.replace({host.jit: lambda: "ours"})
    late = module("late", "from host import jit")
    assert [host.jit(), early.build(), late.jit()] == ["ours"] * 3
    patches.undo()
    assert [host.jit(), early.build(), late.jit()] == ["host"] * 3


def test_undo_restores_own_and_inherited_attributes():
    class Base:
        inherited = 1

    class Kernel(Base):
        own = 2

    patches = Patches()
    patches.set(Kernel, "inherited", 10)
    patches.set(Kernel, "own", 20)
    assert (Kernel.inherited, Kernel.own) == (10, 20)
    patches.undo()
    assert (Kernel.inherited, Kernel.own) == (1, 2)
    assert "inherited" not in vars(Kernel)
