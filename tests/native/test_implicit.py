"""A call to an undeclared function is reported, whatever the flags say about warnings."""

import pytest

from spmdcache import compile_c

UNDECLARED = "int f(void) { return getpid() + getppid() + getpid() > 0; }"
COMPILERS = [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("gcc", "clang")]
# Newer compilers make it an error unless they are told otherwise.
ALLOW = "-Wno-error=implicit-function-declaration"


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    "flags",
    [
        ALLOW,
        f"{ALLOW} -w -Werror",
        "-Wno-implicit-function-declaration -Werror -MD",
        "-std=gnu89",
        f"{ALLOW} -fno-diagnostics-show-option",
        f"{ALLOW} -fdiagnostics-color=always -fmessage-length=20",
    ],
)
def test_the_warning_names_the_functions_and_the_cure(
    new_job, caplog, monkeypatch, tmp_path, compiler, flags
):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")  # gcc then quotes names in other characters
    monkeypatch.chdir(tmp_path)
    assert compile_c(UNDECLARED, comm=new_job(), compiler=compiler, flags=flags).f() == 1
    (warning,) = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert warning.startswith("compile_c: implicit declaration of getpid, getppid. ")
    assert "include its header" in warning
    assert [each.name for each in tmp_path.iterdir()] == ["cache"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_function_that_the_standard_hides_is_reported_until_the_cure(new_job, caplog, compiler):
    source = "#include <math.h>\ndouble f(double x) { return jn(1, x); }"
    options = {"comm": new_job(), "compiler": [compiler, "-w", "-std=c17", ALLOW]}
    compile_c(source, flags=["-D_GNU_SOURCE"], **options)
    assert "implicit" not in caplog.text
    compile_c(source, **options)
    assert "implicit declaration of jn. " in caplog.text
