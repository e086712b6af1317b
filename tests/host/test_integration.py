import sys
from types import ModuleType

import pytest

from spmdcache import SPMDError
from spmdcache.host.integration import Patches, require_seam, require_version


@pytest.fixture
def module(monkeypatch):
    def make(name, source):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        exec(source, vars(sys.modules[name]))
        return sys.modules[name]

    return make


@pytest.mark.parametrize("version", ["0.11", "0.11.0", "0.11.2.post1", "0.11rc1"])
def test_any_release_of_a_known_series_is_accepted(version):
    assert require_version("Host", version, ("0.10", "0.11")) is None


@pytest.mark.parametrize("version", ["0.1", "0.110.0", "0.12.0.dev0", "10.11", "unknown"])
def test_another_version_is_refused_by_name(version):
    with pytest.raises(SPMDError, match=f"Host: it is version {version}, and spmdcache knows 0.11"):
        require_version("Host", version, ("0.11",))


def test_a_seam_must_exist_and_take_the_known_parameters(module):
    host = module("host", "def jit(form, options): pass")
    assert require_seam("Host", "host:jit", ["form", "options"]) is host.jit
    with pytest.raises(SPMDError, match=r"host.jit takes \(form, options\), not \(form\)"):
        require_seam("Host", "host:jit", ["form"])
    with pytest.raises(SPMDError, match=r"it has no host\.compile"):
        require_seam("Host", "host:compile")


def test_every_binding_is_replaced_and_restored_even_one_made_in_between(module):
    host = module("host", "def jit(): return 'host'")
    early = module("early", "from host import jit as build")
    patches = Patches()
    patches.replace({host.jit: lambda: "ours"})
    late = module("late", "from host import jit")
    assert patches
    assert [host.jit(), early.build(), late.jit()] == ["ours"] * 3
    patches.undo()
    assert not patches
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
