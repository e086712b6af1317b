import pytest
from support.reruns import Shell, blamed, marked


@pytest.fixture
def shell(launch):
    return Shell(launch)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_independent_causes_are_all_found_and_harmless_lines_are_not(shell):
    package = shell.write(
        "site-packages/emitter/__init__.py",
        """
        def listed(names):
            return list(names)  # guilty

        def count(names):
            return len(listed(names))

        def declare(names):
            return " ".join(listed(names))
        """,
    )
    script = shell.write(
        "job.py",
        """
        import emitter, spmdcache

        class Number:
            def __init__(self, value):
                self.value = value

            def __hash__(self):
                return self.value

        @spmdcache.cached
        def generate():
            names = {"alpha", "beta", "gamma", "delta"}
            by_place = {object(): name for name in sorted(names)}
            keys = list(names)
            lengths = [len(name) for name in names]
            return [
                emitter.count(names),
                emitter.declare(names),
                list({3, 1, 2}),
                [each.value for each in {Number(2), Number(1)}],
                sorted(zip(keys, lengths)),
                [by_place[place] for place in set(by_place)],  # guilty
            ]

        generate()
        """,
    )
    before = snapshot(shell.folder)
    env = {"PYTHONPATH": shell.folder / "site-packages"}
    report = shell.report("spmdcache blame --json --seeds 2 job.py", 1, env)
    assert blamed(report) == marked(script) | marked(package)
    assert report["unexplained"] is None
    cause = next(each for each in report["causes"] if each["file"] == str(package))
    assert cause["source"] == "return list(names)  # guilty"
    stack = [frame["function"] for frame in cause["stack"]]
    assert stack == ["<module>", "generate", "declare", "listed"]  # not through `count`
    assert cause["passed_from"]["source"] == "emitter.declare(names),"
    assert snapshot(shell.folder) == before


def test_a_set_that_reaches_a_key_is_found_at_import_time(shell):
    source = """
        import spmdcache
        FIELDS = tuple({"u", "p", "T"})
        spmdcache.cached(lambda fields: len(fields))(FIELDS)
    """
    script = shell.write("job.py", source)
    done = shell("spmdcache blame --seeds 2 job.py")
    assert done.returncode == 1
    assert f'{script}:2 in <module>\n    FIELDS = tuple({{"u", "p", "T"}})\n' in done.stdout
    assert "changes the key of" in done.stdout


def test_an_order_that_reversal_does_not_expose_is_found_with_real_seeds(shell):
    source = """
        import spmdcache

        @spmdcache.cached
        def generate():
            return list(set("abcdefg"))[3]  # guilty

        generate()
    """
    script = shell.write("job.py", source)
    assert blamed(shell.report("spmdcache blame --json --seeds 3 job.py", 1)) == marked(script)


def test_a_fault_that_takes_two_lines_names_one_whose_sorting_cures_it(shell):
    source = """
        import spmdcache

        @spmdcache.cached
        def generate():
            first = list({"a", "b"})  # guilty
            second = list({"c", "d"})  # guilty
            return first[0] == "b" and second[0] == "d"

        generate()
    """
    script = shell.write("job.py", source)
    found = blamed(shell.report("spmdcache blame --json --seeds 2 job.py", 1))
    assert len(found) == 1
    assert found < marked(script)


def test_a_time_stamp_neither_hides_a_cause_nor_makes_others_look_guilty(shell):
    source = """
        import time, spmdcache

        @spmdcache.cached
        def generate():
            total = sum(len(name) for name in {"u", "velocity"})
            body = " ".join({"u", "p", "T"})  # guilty
            return f"made at {time.time()}\\n{total}\\n{body}"

        generate()
    """
    script = shell.write("job.py", source)
    report = shell.report("spmdcache blame --json --seeds 2 job.py", 1)
    assert blamed(report) == marked(script)
    assert "made at" in report["unexplained"]["evidence"]


@pytest.mark.parametrize(
    ("result", "status", "words"),
    [
        ("sorted({'u', 'p'})", 0, "2 seeds give the same output"),
        ("[hash(name) for name in sorted({'u', 'p'})]", 1, "every set sorted, this still differs"),
    ],
)
def test_it_says_so_when_no_line_is_to_blame(shell, result, status, words):
    shell.write("job.py", f"import spmdcache\nspmdcache.cached(lambda: {result})()")
    done = shell("spmdcache blame --seeds 2 job.py")
    assert done.returncode == status
    assert "none found in Python source" in done.stdout
    assert words in done.stdout


@pytest.mark.parametrize(
    ("source", "words"), [("1 / 0", "ZeroDivisionError"), ("list({'a', 'b'})", "no cached call")]
)
def test_a_script_that_crashes_or_generates_nothing_is_bad_input(shell, source, words):
    shell.write("job.py", source)
    done = shell("spmdcache blame job.py")
    assert done.returncode == 2
    assert words in done.stderr


def test_a_script_that_fails_in_just_the_sorted_order_is_blamed_too(shell):
    source = """
        import spmdcache

        @spmdcache.cached
        def generate():
            sizes = {}
            for name in {"a", "b"}:  # guilty
                sizes[name] = 1 if name == "b" else sizes["b"] + 1
            return sizes

        generate()
    """
    script = shell.write("job.py", source)
    report = shell.report("spmdcache blame --json --seeds 2 job.py", 1)
    assert blamed(report) == marked(script)
    assert report["causes"][0]["failure"] == "exit status 1"
