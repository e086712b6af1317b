from support.reruns import Shell


def test_an_unchanged_script_is_stable_once_canonical_though_ffcx_is_not(launch):
    source = """
        import dolfinx, ufl
        from mpi4py import MPI

        mesh = dolfinx.mesh.create_unit_square(MPI.COMM_WORLD, 2, 2)
        V = dolfinx.fem.functionspace(mesh, ("Lagrange", 2))
        u, v, k = ufl.TrialFunction(V), ufl.TestFunction(V), dolfinx.fem.Function(V)
        dolfinx.fem.form(k * ufl.inner(ufl.grad(u), ufl.grad(v)) * ufl.dx)
    """
    shell = Shell(launch)
    shell.write("poisson.py", source)
    report = shell.report("spmdcache check --json --seeds 2 poisson.py", 0)
    assert [finding["site"].rpartition("/")[2] for finding in report["repaired"]] == [
        "poisson.py:7"
    ]
