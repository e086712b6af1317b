"""What a host passes on one rank alone never leaves the others waiting."""

import pytest

from spmdcache import CacheMissError, SettingsError, configure, host

PRELUDE = """
    from mpi4py import MPI
    import spmdcache
    from spmdcache import host
    from support.jobs import report

    world = MPI.COMM_WORLD

    def outcome(work):
        try:
            return work()
        except Exception as error:
            return type(error).__name__
"""


def test_labels_sources_and_commands_of_any_type(launch):
    script = """
    def built(source="int f(void) { return 6; }", **fields):
        command = host.CompileCommand(link_flags=["-shared", "-fPIC"], **fields)
        return outcome(lambda: host.build(source, command, name="load").f())

    labels = [world.rank, "a" if world.rank else None, (1, 2), world.rank or open(__file__)]
    seen = [outcome(lambda: host.split_by(world, label).size) for label in labels]
    bad = [{"source": None}, {"flags": "-O2"}, {"flags": (3,)}, {"suffix": "c"}]
    report([seen, [built(**fields if world.rank else {}) for fields in bad], built()])
    """
    expected = [[1, 1, 2, "UnkeyableError"], ["TypeError"] * 4, 6]
    assert launch(PRELUDE + script).reports == [expected] * 2


def test_ranks_do_not_share_spellings_that_a_header_tells_apart(launch):
    launch.folder.joinpath("own.h").write_text("#define fabs(x) (a)\n")
    script = """
    def call(swapped):
        names = "int b, int a" if swapped else "int a, int b"
        source = "#include <own.h>\\nint f(%s) { return fabs(0); }" % names
        return outcome(lambda: spmdcache.compile_c(source, include_dirs=".").f(1, 2))

    report([call(world.rank), call(False), call(world.rank), call(True)])
    """
    assert launch(PRELUDE + script).reports == [["KeyMismatchError", 1, "KeyMismatchError", 2]] * 2


def test_a_bad_registration_fails_then_and_not_at_some_later_call():
    with pytest.raises(TypeError, match="is_active"):
        host.register_profiler(object())
    with pytest.raises(TypeError, match="prefix"):
        host.register_options("myhost_", {})


@pytest.mark.parametrize("function", [host.checkouts, host.register_packages])
def test_packages_are_given_by_name(function):
    with pytest.raises(TypeError, match=rf"not a module: write {function.__name__}\('pytest'\)"):
        function(pytest)
    with pytest.raises(TypeError, match="not a list"):
        function(["pytest"])


@pytest.mark.mpi
def test_a_step_that_raised_while_warming_raises_the_same_when_frozen(comm):
    def refuse(n):
        raise (NotImplementedError if n else OSError)(n)

    step = host.step(refuse, name="toy.refuse", identity=1, comm=comm)
    for call in (lambda: step(1), lambda: step.map([2]), lambda: step(0)):
        with pytest.raises((NotImplementedError, OSError)):
            call()
    with configure(frozen=True):
        for n, error in enumerate([CacheMissError, *[NotImplementedError] * 2, CacheMissError]):
            with pytest.raises(error):
                step(n)


@pytest.mark.parametrize("name", ["", 3])
def test_a_step_needs_a_name(name):
    with pytest.raises(SettingsError, match="name="):
        host.step(lambda: 1, name=name, identity=1)
