import gc
import shutil
from pathlib import Path

import dolfinx
import ffcx
import numpy as np
import pytest
import ufl
from dolfinx import fem
from mpi4py import MPI
from support.dolfinx_programs import square, total

import spmdcache
from spmdcache.integrations.dolfinx import install, uninstall


@pytest.fixture(autouse=True)
def isolated(tmp_path):
    with spmdcache.configure(cache_dir=tmp_path / "cache"):
        yield
    uninstall()


def test_installing_twice_is_undone_by_one_uninstall_and_forms_outlive_it():
    original = dolfinx.jit.ffcx_jit
    install()
    install()
    assert dolfinx.jit.ffcx_jit is not original
    form = fem.form(2.0 * ufl.dx(square()))
    uninstall()
    gc.collect()
    assert dolfinx.jit.ffcx_jit is original
    assert fem.assemble_scalar(form) == pytest.approx(2)


@pytest.mark.parametrize(
    ("target", "value", "reason"),
    [
        ("dolfinx.jit.DOLFINX_DEFAULT_JIT_OPTIONS", {"linker": ()}, "OPTIONS differs in .*linker"),
        ("ffcx.naming.form_name", lambda form: "", r"form_name takes \(form\)"),
    ],
)
def test_an_unseen_host_with_another_seam_is_refused_and_left_alone(
    monkeypatch, target, value, reason
):
    monkeypatch.setattr("dolfinx.__version__", "0.12.0.dev0")
    original = dolfinx.jit.ffcx_jit
    monkeypatch.setattr(target, value)
    with pytest.raises(spmdcache.SPMDError, match=reason):
        install()
    assert dolfinx.jit.ffcx_jit is original


def test_an_unseen_host_with_the_same_seams_runs_with_one_warning(monkeypatch, caplog):
    monkeypatch.setattr("dolfinx.__version__", "0.12.0.dev0")
    install()
    assert total(2.0 * ufl.dx(square())) == pytest.approx(2)
    (warning,) = caplog.messages
    assert warning.startswith("DOLFINx 0.12.0.dev0")


def test_a_kernel_can_be_called_through_the_module_as_custom_assemblers_do():
    install()
    form, module, (declarations, code) = dolfinx.jit.ffcx_jit(MPI.COMM_SELF, 4.0 * ufl.dx(square()))
    area, corners = np.zeros(1), np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
    ffi, kernel = module.ffi, form.form_integrals[0].tabulate_tensor_float64
    pointers = [ffi.from_buffer("double[]", array) for array in (area, corners)]
    kernel(pointers[0], ffi.NULL, ffi.NULL, pointers[1], ffi.NULL, ffi.NULL, ffi.NULL)
    assert area == pytest.approx([2])
    assert "ufcx_form" in declarations
    assert "tabulate_tensor" in code


def test_compiler_flags_reach_the_compiler():
    install()
    flags = {"cffi_extra_compile_args": ["-O1", "-fno-builtin", "-Dsin=cos"]}
    form = ufl.sin(fem.Constant(square(), 0.0)) * ufl.dx
    assert [total(form), total(form, jit_options=flags)] == pytest.approx([0, 1])


def test_points_that_numpy_prints_alike_get_their_own_expressions():
    install()
    domain = square()
    x, cell = ufl.SpatialCoordinate(domain), np.array([0], dtype=np.int32)
    points = np.full((600, 2), 0.25)
    before = fem.Expression(x, points).eval(domain, cell)
    points[300] = 0.125
    after = fem.Expression(x, points).eval(domain, cell)
    assert np.flatnonzero((before != after).any(axis=2)).tolist() == [300]


def test_dolfinx_objects_have_the_keys_of_their_ufl_counterparts():
    domain = square()
    V = fem.functionspace(domain, ("P", 1))
    key = spmdcache.fingerprint
    assert key(domain) == key(square().ufl_domain()) != key(square(dtype=np.float32))
    assert key(fem.Function(V)) == key(ufl.Coefficient(V))
    assert key(fem.Constant(domain, 2.0)) == key(ufl.Constant(domain))


def test_options_in_a_file_count_and_those_of_the_call_come_first(launch):
    (launch.folder / "ffcx_options.json").write_text('{"epsilon": 1e-13, "table_atol": 1e-10}')
    script = """
        import re, ufl
        from dolfinx import fem
        from spmdcache.integrations.dolfinx import install
        from support.dolfinx_programs import square
        from support.jobs import report

        install()
        form = fem.form(2.0 * ufl.dx(square()), form_compiler_options={"epsilon": 1e-12})
        report(re.findall(r"'(?:epsilon|table_atol)': ([\\de-]+)", form.code[1]))
    """
    assert launch(script, 1).reports == [["1e-12", "1e-10"]]


def test_run_leaves_it_to_the_script_to_start_petsc_with_its_options(launch):
    (launch.folder / "solve.py").write_text("""
import sys, petsc4py
petsc4py.init([*sys.argv, "-from_script", "5"])
import dolfinx
from petsc4py import PETSc
from support.jobs import report
options = PETSc.Options()
report([options["ksp_type"], options["from_script"], dolfinx.jit.ffcx_jit.__module__])
""")
    job = launch(["-m", "spmdcache", "run", "solve.py", "-ksp_type", "cg"])
    assert job.reports == [["cg", "5", "spmdcache.integrations.dolfinx.jit"]] * 2


def test_an_edit_to_a_checkout_of_ffcx_is_a_miss(launch):
    checkout = shutil.copytree(Path(ffcx.__file__).parent, launch.folder / "ffcx")
    script = """
        import ufl
        from dolfinx import fem
        from spmdcache.integrations.dolfinx import install
        from support.dolfinx_programs import square

        install()
        fem.form(2.0 * ufl.dx(square()))
    """
    launch(script)
    launch(script, env={"SPMD_FROZEN": 1})
    with (checkout / "analysis.py").open("a") as source:
        source.write("edited = True\n")
    assert "differs in source of ffcx" in launch(script, env={"SPMD_FROZEN": 1}, check=False).stderr
