"""The real cases: the manual's commands on FFCx, and the same steps on loopy."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from support.docs import check_commands
from support.reruns import Shell


def test_the_manual_leads_from_the_failing_job_to_the_lines_that_cure_ffcx(launch):
    statuses = check_commands("differences.md#find-the-line", launch, timeout=1500)
    failed = [status != 0 for status in statuses]
    # The job, `check --raw` and `blame` fail; the repaired job and the final check pass.
    assert failed == [True, False, False, True, True, False, False, False, False, False]

    edited = set()
    for before in launch.folder.glob("scratch/**/*.py.bak"):
        after = before.with_suffix("")
        pairs = zip(before.read_text().split("\n"), after.read_text().split("\n"), strict=True)
        edited |= {f"{after.name}:{n}" for n, (old, new) in enumerate(pairs, 1) if old != new}
    blamed = "integral_generator.py:583 optimizer.py:61 optimizer.py:63 elementtables.py:394"
    assert edited == set(blamed.split())


def test_blame_names_the_line_that_orders_loopys_guards_and_sorting_it_cures_them(launch):
    source = """
        import loopy, numpy, spmdcache

        @spmdcache.cached
        def generate():
            kernel = loopy.make_kernel(
                "{[i,j,k]: 0<=i<ni and 0<=j<nj and 0<=k<nk}",
                "out[i,j,k] = a[i] + b[j] + c[k]",
                target=loopy.CTarget(),
                lang_version=(2018, 2),
            )
            kernel = loopy.add_dtypes(kernel, dict.fromkeys("abc", numpy.float64))
            return loopy.generate_code_v2(loopy.prioritize_loops(kernel, "i,j,k")).device_code()

        generate()
    """
    shell = Shell(launch)
    shell.write("guards.py", source)
    check = "spmdcache check --json --raw --seeds 4 guards.py"
    (finding,) = shell.report(check, 1)["unstable"]
    assert finding["kind"] == "operand-order"
    assert " && " in finding["evidence"]

    (cause,) = shell.report("spmdcache blame --json --seeds 2 guards.py", 1)["causes"]
    assert "in get_outer_params(domains)" in cause["source"]

    installed = Path(find_spec("loopy").origin).parent
    copy = shutil.copytree(installed, shell.folder / "site-packages" / "loopy")
    file = copy / Path(cause["file"]).relative_to(installed)
    lines = file.read_text().split("\n")
    lines[cause["line"] - 1] = lines[cause["line"] - 1].replace(
        "get_outer_params(domains)", "sorted(get_outer_params(domains))"
    )
    file.write_text("\n".join(lines))
    assert shell.report(check, 0, {"PYTHONPATH": copy.parent})["status"] == "stable"
