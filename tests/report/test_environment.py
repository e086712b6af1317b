import platform
import sys
import types

import numpy

from spmdcache.report.environment import describe


def test_it_names_the_host_the_seed_and_loaded_packages(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "42")
    facts = describe()
    assert (facts["host"], facts["hash seed"]) == (platform.node(), "42")
    assert facts["package numpy"] == numpy.__version__
    assert facts["CPU"].startswith(platform.machine())


def test_lazy_and_blocked_modules_are_not_woken(monkeypatch):
    class Lazy(types.ModuleType):
        def __getattribute__(self, name):
            raise RuntimeError("woken")

    monkeypatch.setitem(sys.modules, "lazy", Lazy("lazy"))
    monkeypatch.setitem(sys.modules, "blocked", None)
    assert not {"package lazy", "package blocked"} & describe().keys()
