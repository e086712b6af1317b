"""A checkout of the main branch. `test_short.py` runs a program on one."""

import json

from support.hosts import RUN, WARNING, doctor, edit, label


def refusals(report):
    return [fault for fault in report["faults"] if fault["id"] == "host-refused"]


def test_the_doctor_and_a_job_refuse_it_alike_once_a_seam_has_changed(launch):
    label(launch, "firedrake", "2099.4.0.dev0")
    report = json.loads(launch(["-m", "spmdcache", "doctor", "--json"], check=False).stdout)
    assert (refusals(report), report["size"]) == ([], 2)
    assert report["integrations"]["firedrake"].startswith("Firedrake 2099.4.0.dev0")
    assert WARNING in report["integrations"]["firedrake"]

    edit(launch, "tsfc", "driver.py", "def compile_form(form,", "def compile_form(form, target=0,")
    (fault,) = refusals(doctor(launch))
    assert "tsfc_compile_form takes (form, target, prefix," in fault["problem"]
    assert "Firedrake 2025.10, 2026.4, 2026.10" in fault["fix"]
    job = launch([*RUN, "-m", "firedrake.mesh"], check=False)
    assert job.returncode != 0
    assert fault["problem"] in job.stderr
    assert fault["fix"] in job.stderr
