import sys
from types import ModuleType

import pytest

from spmdcache import SPMDError, settings
from spmdcache.host import Integration, Patches, Seam, snapshots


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


@pytest.mark.parametrize("version", ["0.11", "0.11.0", "0.10.2.post1"])
def test_any_release_of_a_known_series_is_accepted_in_silence(module, caplog, version):
    host, ours = module("host", f"__version__ = {version!r}"), integration()
    ours.install()
    ours.install()
    assert (host.patched, caplog.messages) == (True, [])
    ours.uninstall()
    assert not hasattr(host, "patched")


@pytest.mark.parametrize(
    "version", ["0.1", "0.110.0", "0.11.0.dev0", "0.11rc1", "0.11.0+g1f2e", "10.11", "unknown"]
)
def test_another_version_runs_with_one_warning(module, caplog, version):
    host = module("host", "" if version == "unknown" else f"__version__ = {version!r}")
    ours = integration()
    ours.install()
    ours.install()
    (warning,) = caplog.messages
    assert host.patched
    assert warning.startswith(f"Host {version} is not a release")
    assert warning.endswith("the supported releases are Host 0.10, 0.11")


SOURCE = """
import functools
__version__ = "0.12.dev0"
LIMIT = 3

def jit(form, split=True):
    return [compile_form(each) for each in form]

class Kernel:
    @functools.cached_property
    def key(self):
        return self.code
"""


@pytest.mark.parametrize(
    ("path", "holds", "fails", "fault"),
    [
        ("jit", "form | form split", "form | form name", "takes (form, split), not (form) or"),
        ("jit", "form split=True", "form split=False", "takes (form, split=True), not"),
        ("jit", Seam(uses="compile_form|compile"), Seam(uses="load"), "does not use load"),
        ("Kernel", Seam(uses="key code"), Seam(uses="key flags"), "does not use flags"),
        ("LIMIT", None, "", "cannot be called"),
        ("LIMIT", Seam(fault=lambda n: None), Seam(fault=lambda n: f"is {n}"), "is 3"),
        ("LIMIT", None, Seam(fault=len), "fails its check (TypeError"),
        ("jit", Seam(optional=True), Seam("form", optional=True), "takes (form, split)"),
        ("gone", Seam("form", optional=True), None, "(module 'host' has no attribute"),
    ],
)
def test_another_version_is_refused_for_a_seam_that_does_not_check_out(
    module, caplog, path, holds, fails, fault
):
    host = module("host", SOURCE)
    with pytest.raises(SPMDError) as refusal:
        integration(seams={f"host:{path}": fails}).install()
    for words in ("into Host 0.12.dev0", f"host.{path} {fault}", "releases are Host 0.10, 0.11"):
        assert words in str(refusal.value)
    assert (hasattr(host, "patched"), caplog.messages) == (False, [])
    integration(seams={f"host:{path}": holds}).install()
    assert host.patched


def test_another_version_that_cannot_be_patched_is_refused_and_left_whole(module):
    def patch(patches):
        patches.set(host, "LIMIT", 4)
        patches.replace({host.gone: print})

    host = module("host", SOURCE)
    with pytest.raises(SPMDError, match=r"no attribute 'gone'.*releases are Host 0.10, 0.11"):
        integration(patch=patch).install()
    assert host.LIMIT == 3


def test_a_job_gets_one_warning_though_mpi_has_not_started(launch):
    script = """
        import sys
        from spmdcache.host import Integration
        Integration("JSON", "json", releases={"json": ["1"]}, seams={}, patch=id).install()
        assert "mpi4py.MPI" not in sys.modules
    """
    assert launch(script, 3).stderr.count("is not a release") == 1
    assert launch(script, 1, env={"SPMD_LOG": "error"}).stderr == ""


def test_two_commits_installed_under_one_version_have_two_identities(tmp_path, monkeypatch):
    def identity(version, digest):
        record = tmp_path / version / digest / "host-0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Name: host\nVersion: {version}\n")
        (record / "RECORD").write_text(f"host/jit.py,sha256={digest},10\n")
        monkeypatch.syspath_prepend(record.parent)
        return snapshots("host", "absent")

    assert identity("0.12.dev0", "one") != identity("0.12.dev0", "two")
    assert identity("0.12", "one") == {}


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
