"""Every math function of UFL, against the host alone, with a compiler that forgives much."""

import pytest

pytestmark = pytest.mark.needs("/usr/bin/gcc")

PROGRAM = """
import numpy as np, ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from support.jobs import report

def functions(x, y):
    '''`x` has the form's scalar type, and `y` is real.'''
    names = "sqrt exp ln cos sin tan cosh sinh tanh acos asin atan real conj".split()
    names.append("imag" if np.iscomplexobj(x.value) else "sign")
    values = {name: getattr(ufl, name)(x) for name in names}
    values |= {"abs": abs(x), "power": x**1.5, "power of two": 2**x, "erf": ufl.erf(y)}
    values |= {"min": ufl.min_value(y, 0.3), "max": ufl.max_value(y, 0.3)}
    values |= {"atan2": ufl.atan2(y, 2 * y + 1)}
    for order in (0, 1, 2):
        values |= {f"J{order}": ufl.bessel_J(order, y), f"Y{order}": ufl.bessel_Y(order, y)}
    return values

results = {}
for dtype in (np.float64, np.float32, np.complex128, np.complex64):
    domain = mesh.create_unit_interval(MPI.COMM_WORLD, 1, dtype=dtype(0).real.dtype)
    x = fem.Constant(domain, dtype(0.6 + 0.2j if np.iscomplexobj(dtype(0)) else 0.6))
    values = functions(x, 2 * ufl.SpatialCoordinate(domain)[0])
    vector = ufl.as_vector(list(values.values()))
    expression = fem.Expression(vector, np.array([[0.5]]), dtype=dtype)
    numbers = expression.eval(domain, np.array([0], dtype=np.int32)).ravel()
    for name, number in zip(values, numbers, strict=True):
        results[f"{name} {dtype.__name__}"] = [float(number.real), float(number.imag)]

# FFCx refuses these.
for function in (ufl.bessel_I, ufl.bessel_K):
    domain = mesh.create_unit_interval(MPI.COMM_WORLD, 1)
    try:
        fem.form(function(1, fem.Constant(domain, 1.0)) * ufl.dx(domain))
    except Exception:
        results[function.__name__] = []
report(results)
"""


def test_each_gives_the_hosts_value(launch):
    env = {"CC": "/usr/bin/gcc", "XDG_CACHE_HOME": launch.folder / "host-cache"}
    (expected,) = launch(PROGRAM, 1, env=env).reports
    job = launch(["-m", "spmdcache", "run", "job.py"], 1, env=env)
    assert job.reports == [
        {
            name: pytest.approx(value, rel=1e-6 if name.endswith(("32", "x64")) else 1e-14)
            for name, value in expected.items()
        }
    ]
    assert job.reports[0]["J1 float64"] == pytest.approx([0.4400505857, 0])
    assert job.reports[0]["Y1 float64"] == pytest.approx([-0.7812128213, 0])
    assert job.reports[0]["bessel_I"] == job.reports[0]["bessel_K"] == []
    assert "implicit" not in job.stderr


def test_an_implicit_declaration_is_reported_once(launch):
    script = """
        import spmdcache.integrations.dolfinx, ufl
        from dolfinx import fem
        from support.dolfinx_programs import square

        spmdcache.integrations.dolfinx.install()
        domain = square()
        flags = ["-D_MATH_H", "-Wno-implicit-function-declaration"]  # math.h is then empty
        form = ufl.erf(fem.Constant(domain, 1.0)) * ufl.dx(domain)
        fem.form(form, jit_options={"cffi_extra_compile_args": flags})
    """
    (line,) = [each for each in launch(script).stderr.splitlines() if "implicit decl" in each]
    assert "erf" in line
