from support.reruns import Shell


def test_an_unchanged_script_is_stable_until_it_builds_a_form_in_set_order(launch):
    source = """
        import sys
        from firedrake import SpatialCoordinate, UnitIntervalMesh, assemble, cos, dx, exp, sin

        (x,) = SpatialCoordinate(UnitIntervalMesh(2))
        steps = {"sin": sin, "cos": cos, "exp": exp}
        for name in set(steps) if "set" in sys.argv else steps:
            x = steps[name](x)
        assemble(x * dx)
    """
    shell = Shell(launch)
    shell.write("job.py", source)
    assert shell.report("spmdcache check --json --seeds 2 job.py", 0)["calls"] > 0
    findings = shell.report("spmdcache check --json --seeds 3 job.py set", 1)["unstable"]
    assert findings[0]["what"] == "key"
