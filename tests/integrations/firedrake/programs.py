"""Ordinary Firedrake programs, one for each place that generates code. Each gives a number.

With `uneven` among the arguments, every rank first makes another number of UFL objects. With
`rare`, it runs those that are left out otherwise.
"""

import sys

import firedrake as fd
import numpy as np
import ufl
from firedrake import dS, ds, dx, grad, inner, op2
from firedrake.slate import slate
from support.jobs import report

PROGRAMS, RARE = {}, {}


def program(fn):
    PROGRAMS[fn.__name__] = fn
    return fn


def rare(fn):
    RARE[fn.__name__] = fn
    return fn


def size(function):
    with function.dat.vec_ro as vector:
        return vector.norm()


def poisson(mesh, parameters, degree=1, variant=None):
    V = fd.FunctionSpace(mesh, "CG", degree, variant=variant)
    u, v, solution = fd.TrialFunction(V), fd.TestFunction(V), fd.Function(V)
    a, b = fd.Constant(2.0), fd.Constant(3.0)
    fd.solve(
        inner(grad(u), grad(v)) * dx == a * b * v * dx,
        solution,
        bcs=fd.DirichletBC(V, 0, "on_boundary"),
        solver_parameters={"ksp_type": "cg", "ksp_rtol": 1e-13, **parameters},
    )
    return size(solution)


def square():
    overlap = {"overlap_type": (fd.DistributedMeshOverlapType.VERTEX, 1)}
    return fd.UnitSquareMesh(4, 4, distribution_parameters=overlap)


def slope(mesh, family="CG"):
    x, y = fd.SpatialCoordinate(mesh)
    return fd.Function(fd.FunctionSpace(mesh, family, 1)).interpolate(x + 2 * y)


@program
def multigrid():
    return poisson(fd.MeshHierarchy(square(), 1)[-1], {"pc_type": "mg"})


@rare
def p_multigrid():
    parameters = {"mat_type": "matfree", "pc_type": "python", "pc_python_type": "firedrake.PMGPC"}
    parameters |= {"pmg_mg_levels_pc_type": "jacobi", "pmg_mg_coarse_pc_type": "jacobi"}
    return poisson(square(), parameters, degree=2)


@rare
def supermesh():
    source = slope(fd.UnitSquareMesh(2, 3, comm=fd.COMM_SELF), "DG")
    target = fd.FunctionSpace(fd.UnitSquareMesh(3, 2, comm=fd.COMM_SELF), "DG", 0)
    return size(fd.project(source, target, solver_parameters={"ksp_rtol": 1e-13}))


@rare
def interpolation_across_meshes_and_its_adjoint():
    source, target = slope(square()), fd.FunctionSpace(fd.UnitSquareMesh(3, 2), "CG", 1)
    V = source.function_space()
    dual = fd.assemble(fd.TestFunction(V.reconstruct(degree=2)) * dx)
    adjoint = fd.assemble(fd.interpolate(fd.TestFunction(V), dual))
    return size(fd.assemble(fd.interpolate(source, target))) + size(adjoint)


@program
def injection():
    coarse, fine = fd.MeshHierarchy(square(), 1)
    return size(fd.inject(slope(fine, "DG"), fd.Function(fd.FunctionSpace(coarse, "DG", 1))))


@program
def patches():
    parameters = {
        "mat_type": "matfree",
        "pc_type": "python",
        "pc_python_type": "firedrake.PatchPC",
        "patch_pc_patch_construct_type": "star",
        "patch_pc_patch_construct_dim": 0,
        "patch_pc_patch_sub_mat_type": "seqdense",
        "patch_sub_ksp_type": "preonly",
        "patch_sub_pc_type": "lu",
    }
    return poisson(square(), parameters)


@program
def slate_blocks():
    mesh = square()
    W = fd.FunctionSpace(mesh, "DG", 1) * fd.FunctionSpace(mesh, "DG", 0)
    (u, p), (v, q) = fd.TrialFunctions(W), fd.TestFunctions(W)
    a, b, w = fd.Constant(2.0), fd.Constant(3.0), fd.Function(W).assign(1)
    A = fd.Tensor((a * b * u * v + p * v + u * q + p * q) * dx + u * v * ds).blocks
    vector = fd.AssembledVector(w).blocks[0]
    return size(fd.assemble((A[0, 0] - A[0, 1] * A[1, 1].inv * A[1, 0]).inv * vector))


@program
def slate_sharing():
    """The expressions differ only in whether their two tensors read one function."""
    mesh = square()
    V = fd.FunctionSpace(mesh, "DG", 0)
    f, g, v = fd.Function(V).assign(1), fd.Function(V).assign(5), fd.TestFunction(V)
    shared = fd.assemble(fd.Tensor(f * v * dx) + fd.Tensor(f * f * v * dx))
    apart = fd.assemble(fd.Tensor(f * v * dx) + fd.Tensor(g * g * v * dx))
    return size(apart) / size(shared)


@program
def slate_multiples():
    """Slate writes even a `Constant` factor into the kernel, in the releases that take one."""
    T = fd.Tensor(fd.TestFunction(fd.FunctionSpace(square(), "DG", 0)) * dx)
    if not hasattr(slate, "ScalarMul"):
        return size(fd.assemble(T + T - (-T))) / size(fd.assemble(T + T))
    thrice, twice = (fd.assemble(slate.ScalarMul(fd.Constant(factor), T)) for factor in (3, 2))
    return size(thrice) / size(twice)


@program
def slate_cell_sizes():
    """This element is scaled by the mesh's cell sizes, which take a solve at their first use."""
    v = fd.TestFunction(fd.FunctionSpace(fd.UnitIntervalMesh(4), "Hermite", 3))
    return size(fd.assemble(fd.Tensor(v * dx)))


@program
def fast_diagonalization():
    """Its kernels take PETSc objects, whose loopy type has no `repr`."""
    parameters = {
        "mat_type": "matfree",
        "pc_type": "python",
        "pc_python_type": "firedrake.FDMPC",
        "fdm_pc_type": "jacobi",
    }
    return poisson(fd.UnitSquareMesh(2, 2, quadrilateral=True), parameters, degree=2, variant="fdm")


@program
def restricted_mixed_space():
    """Splitting this space communicates."""
    V = fd.RestrictedFunctionSpace(fd.FunctionSpace(square(), "CG", 1), ["on_boundary"])
    v, q = fd.TestFunctions(V * V)
    form = (v + 2 * q) * dx
    return size(fd.assemble(form)) + size(fd.assemble(fd.Tensor(form).blocks[1]))


@program
def extruded():
    mesh = fd.ExtrudedMesh(fd.UnitIntervalMesh(4), 3)
    f = slope(mesh)
    return fd.assemble(f * dx + f * fd.ds_t)


@program
def facets_and_submesh():
    mesh = square()
    x, _ = fd.SpatialCoordinate(mesh)
    left = fd.Function(fd.FunctionSpace(mesh, "DG", 0)).interpolate(fd.conditional(x < 0.5, 1, 0))
    mesh = fd.RelabeledMesh(mesh, [left], [7])
    part = fd.Submesh(mesh, 2, 7)
    if not hasattr(fd.Measure, "intersect_measures"):  # then a form has one mesh
        return fd.assemble(slope(part) * dx) + fd.assemble(fd.avg(slope(mesh)) * dS)
    both = fd.Measure("dx", part, intersect_measures=[fd.Measure("dx", mesh)])
    product = fd.SpatialCoordinate(mesh)[0] * fd.SpatialCoordinate(part)[0]
    return fd.assemble(product * both) + fd.assemble(fd.avg(slope(mesh)) * dS)


@program
def point_evaluation():
    f = slope(square())
    (evaluated,) = fd.PointEvaluator(f.function_space().mesh(), [[0.3, 0.4]]).evaluate(f)
    return evaluated + f.at([0.1, 0.7])


@program
def par_loop():
    f = slope(square())
    largest = fd.Function(fd.FunctionSpace(f.function_space().mesh(), "DG", 0))
    kernel = ("{[i]: 0 <= i < f.dofs}", "largest[0, 0] = fmax(largest[0, 0], f[i, 0])")
    fd.par_loop(kernel, dx, {"largest": (largest, fd.RW), "f": (f, fd.READ)})
    return size(largest)


@program
def c_and_cpp_kernels():
    f = slope(square())
    for cpp, body in [(False, "x[0] += 1;"), (True, "double &y = x[0]; y *= 2;")]:
        kernel = op2.Kernel(f"static void step(double *x) {{ {body} }}", "step", cpp=cpp)
        op2.par_loop(kernel, f.node_set, f.dat(op2.RW))
    return size(f)


def next_numbers():
    """What the next objects of each kind are numbered, and so named."""
    mesh = fd.UnitIntervalMesh(2)
    function = fd.Function(fd.FunctionSpace(mesh, "DG", 0))
    counted = [function, fd.Constant(0), ufl.Index(), ufl.classes.Label()]
    named = [
        int(function.name().rpartition("_")[2]),
        fd.Tensor(fd.TestFunction(function.function_space()) * dx).id,
    ]
    return [mesh.ufl_id(), *named, *(each.count() for each in counted)]


def make_history(count):
    for _ in range(count):
        fd.Constant(0), ufl.Index(), ufl.Mesh(fd.VectorElement("CG", fd.interval, 1))


if __name__ == "__main__":
    next_numbers()  # which of UFL's classes share a counter depends on which is used first
    if "uneven" in sys.argv:
        make_history(7 * fd.COMM_WORLD.rank)
    answers, numbers = {}, {"at first": next_numbers()}
    for name, run in (RARE if "rare" in sys.argv else PROGRAMS).items():
        answers[name], numbers[name] = float(np.real(run())), next_numbers()
    if "uneven" in sys.argv:  # what each program drew must be level all the same
        drawn = {
            name: np.subtract(now, numbers["at first"]).tolist() for name, now in numbers.items()
        }
        ours, theirs = fd.COMM_WORLD.allgather(drawn)
        assert ours == theirs, [
            (name, ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]
        ]
    report(answers)
