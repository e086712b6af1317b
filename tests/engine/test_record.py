"""What a generation really used, within one process. A new job is `cache_clear()`."""

import abc
import collections
import contextvars
import cProfile
import dataclasses
import decimal
import functools
import gc
import io
import os
import socket
import subprocess
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import jinja2
import numpy as np
import pytest

import spmdcache
from spmdcache import CacheMissError, cached, configure
from spmdcache.keys import access

pytestmark = pytest.mark.usefixtures("cache")


def from_disk(function, *args):
    """The value in a new job, and whether that job had to generate it."""
    function.cache_clear()
    return function(*args), function.cache_info().misses == 0


@dataclasses.dataclass(slots=True)
class Slotted:
    degree: int = 1

    @property
    def dofs(self):
        return self.degree + 1


def test_a_change_inside_any_captured_object_gives_the_new_result():
    table, names, tags, queue = {"a": {"b": [1]}}, ["u"], {1}, collections.deque([1])
    config, weights, scale = Slotted(), np.ones(3), contextvars.ContextVar("scale", default=1)
    big = dict.fromkeys(range(200), 0)

    def plain():
        values = [table, names, sorted(tags), queue, config.dofs, weights, scale.get(), big]
        return str(values)

    kernel = cached(plain)
    changes = [
        lambda: table["a"]["b"].append(2),
        lambda: table["a"].update(c=None),
        lambda: names.__setitem__(0, "v"),
        lambda: tags.add(2),
        lambda: queue.append(1.0),
        lambda: setattr(config, "degree", 2),
        lambda: weights.fill(2),
        lambda: scale.set(2),
        lambda: big.update({150: False}),
    ]
    for change in changes:
        kernel()
        change()
        assert kernel() == plain()
    assert kernel.cache_info().misses == len(changes) + 1


def test_states_used_in_turn_each_keep_their_entry():
    params = {"degree": 0}
    kernel = cached(lambda: "{degree}".format(**params))
    for _ in range(2):
        for params["degree"] in range(20):
            assert kernel() == str(params["degree"])
    assert kernel.cache_info().misses == 20


def test_entries_that_are_never_read_do_not_count():
    params = {"degree": 1, "t": 0.0, "mesh": {"cell": "quad", "size": 1}}
    kernel = cached(lambda: (params["degree"], params.get("mesh")["cell"], "fast" in params))
    for params["t"] in (0.1, 0.2):
        params["mesh"]["size"] += 1
        assert kernel() == (1, "quad", False)
    assert kernel.cache_info().misses == 1
    params["fast"] = None
    assert kernel() == (1, "quad", True)


def test_an_ignored_entry_of_an_object_that_is_used_whole_does_not_count():
    params = {"degree": 1, "t": 0.0}
    kernel = cached(lambda: "{degree}".format(**params), ignore=["t"])
    for params["t"] in (0.1, 0.2):
        assert kernel() == "1"
    assert kernel.cache_info().misses == 1


def test_a_capture_past_the_bound_is_seen_at_the_next_miss_and_in_strict_mode():
    weights = np.zeros(100_000)
    total = cached(lambda n: n * float(weights.sum()))
    assert total(1) == 0
    weights[7] = 1
    assert total(2) == 2
    assert from_disk(total, 1) == (1, False)
    with configure(strict=True):
        assert total(1) == 1
        weights[8] = 1
        assert total(1) == 2


def test_settings_behind_accessors_and_setters_count():
    lazy, precision = None, "double"

    @functools.cache
    def get_config():
        return types.SimpleNamespace(degree=1)

    def get_options():
        nonlocal lazy
        if lazy is None:
            lazy = {"fast": False}
        return lazy

    def scalar(new=None):
        nonlocal precision
        precision = new or precision
        return precision

    kernel = cached(lambda: (get_config().degree, get_options()["fast"], scalar()))
    assert kernel() == kernel() == (1, False, "double")
    get_config().degree = 2
    assert kernel() == (2, False, "double")
    get_options()["fast"] = True
    assert kernel() == (2, True, "double")
    scalar("float")
    assert kernel() == (2, True, "float")
    assert kernel.cache_info().misses == 4


def test_a_memo_that_the_program_shares_causes_no_generation():
    memo = {}

    def by_hand(n):
        if n not in memo:
            memo[n] = [n * n]
        return memo[n]

    by_library = functools.lru_cache(maxsize=8)(lambda n: n**3)
    kernel = cached(lambda n: by_hand(n)[0] + by_library(n))
    for step in range(50):
        assert (kernel(2), kernel(3)) == (12, 36)
        by_hand(step), by_library(step)
    memo.clear()
    assert kernel(2) == 12
    assert kernel.cache_info().misses == 2
    assert from_disk(kernel, 3) == (36, True)


def test_defaults_that_a_generator_fills_in_do_not_hide_the_programs_settings():
    settings = {}

    @cached
    def kernel():
        settings.setdefault("degree", 1)
        return sorted(settings.items())

    assert kernel() == kernel() == [("degree", 1)]
    settings["fast"] = True
    assert kernel() == [("degree", 1), ("fast", True)]
    settings["degree"] = 2
    assert kernel() == [("degree", 2), ("fast", True)]


def test_files_folders_and_files_looked_for_in_vain_are_recorded(tmp_path):
    folder = tmp_path / "templates"
    folder.mkdir()
    (folder / "a").write_text("1")

    def plain():
        (tmp_path / "own.log").write_text("written, then read")
        (tmp_path / "own.log").read_text()
        return (folder / "a").read_text(), sorted(os.listdir(folder)), (tmp_path / "b").exists()

    kernel = cached(plain)
    kernel()
    (tmp_path / "own.log").unlink()
    assert from_disk(kernel) == (plain(), True)
    for path in (folder / "a", folder / "c", tmp_path / "b"):
        path.write_text("2")
        assert from_disk(kernel) == (plain(), False)
    with configure(strict=True):
        kernel()
        (folder / "a").write_text("3")
        assert kernel() == plain()


def test_a_read_that_a_memo_or_an_inner_call_hides_is_inherited(tmp_path):
    file = tmp_path / "kernel.tmpl"
    file.write_text("old")

    def job():
        load = functools.lru_cache(lambda: file.read_text())
        inner = cached(lambda: file.read_text() + "!")
        return cached(lambda n: load() * n), inner, cached(lambda: inner() + "?")

    repeat, inner, outer = job()
    assert (repeat(1), inner(), outer()) == ("old", "old!", "old!?")
    file.write_text("new")
    assert repeat(2) == "oldold"  # as the plain function does, whose memo is still filled
    repeat, inner, outer = job()
    assert (repeat(2), outer()) == ("newnew", "new!?")


def test_a_read_in_a_thread_or_by_a_program_is_recorded(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"

    def plain():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(one.read_text).result(), subprocess.check_output(["cat", two])

    kernel = cached(plain)
    for text, files in enumerate([(one, two), [one], [two]]):
        for file in files:
            file.write_text(str(text))
        assert from_disk(kernel) == (plain(), False)
    assert from_disk(kernel)[1]


def test_variables_are_recorded_by_digest_and_a_copy_is_no_read(monkeypatch, cache):
    @cached
    def kernel():
        subprocess.run(["true"], env={**os.environ}, check=True)
        return len(os.environ.get("KERNEL_TOKEN", ""))

    assert kernel() == 0
    monkeypatch.setenv("KERNEL_TOKEN", "hunter2")
    assert kernel() == 7
    monkeypatch.setenv("SLURM_JOB_ID", "2")
    with configure(frozen=True):
        assert from_disk(kernel) == (7, True)
    assert not any(b"hunter2" in file.read_bytes() for file in cache.rglob("*.spmd"))


def test_variables_that_are_picked_from_the_whole_environment_count(monkeypatch):
    kernel = cached(lambda: [v for k, v in os.environ.items() if k.startswith("KERNEL_")])
    assert kernel() == []
    monkeypatch.setenv("KERNEL_A", "1")
    assert kernel() == ["1"]


def test_jinja_templates_reach_the_disk_and_follow_their_files(tmp_path):
    def job(scalar="double"):
        environment = jinja2.Environment(loader=jinja2.FileSystemLoader(tmp_path))
        environment.globals["scalar"] = scalar
        return cached(lambda n: environment.get_template("a.j2").render(n=n))

    (tmp_path / "a.j2").write_text("{{ scalar }} x[{{ n }}]")
    kernel = job()
    assert [kernel(1), kernel(2)] == ["double x[1]", "double x[2]"]
    assert from_disk(job(), 2) == ("double x[2]", True)
    assert job("float")(2) == "float x[2]"
    (tmp_path / "a.j2").write_text("{{ scalar }} y[{{ n }}]")
    assert job()(2) == "double y[2]"


def test_locks_streams_and_sentinels_stand_for_their_types(caplog):
    def job(degree):
        config = {"degree": degree, "log": io.StringIO(), "lock": threading.Lock(), "no": object()}
        return cached(lambda: "{degree}".format(**config))

    assert [from_disk(job(degree)) for degree in (1, 2, 1)] == [
        ("1", False),
        ("2", False),
        ("1", True),
    ]
    assert caplog.text == ""


def test_what_cannot_be_keyed_stays_off_the_disk_with_one_warning(caplog):
    with socket.socket() as handle:
        kernel = cached(lambda n: n + int(handle.fileno() > 0))
        assert [kernel(1), kernel(2), kernel(1)] == [2, 3, 2]
        (warning,) = caplog.messages
        assert all(word in warning for word in ("handle", "ignore=", "depends=", "register_key"))
        with configure(frozen=True):  # it could not have been warmed
            assert from_disk(kernel, 1) == (2, False)
            with pytest.raises(CacheMissError):
                kernel(3)


def test_an_ignored_callback_and_what_it_captures_do_not_count():
    seen = []

    def progress():
        seen.append(len(seen))

    kernel = cached(lambda report: report() or 1, ignore=["report"])
    for _ in range(3):
        assert kernel(progress) == 1
        progress()
    assert from_disk(kernel, progress) == (1, True)


def test_a_subclass_under_key_is_another_kernel():
    class Solver:
        def flux(self):
            return "upwind"

        @cached(key=lambda self: 1)
        def kernel(self):
            return self.flux()

    class Central(Solver):
        def flux(self):
            return "central"

    assert [Solver().kernel(), Central().kernel()] * 2 == ["upwind", "central"] * 2
    Central.flux = lambda self: "Roe"
    assert Central().kernel() == "Roe"


def test_the_work_of_a_miss_does_not_grow_with_a_memo():
    memo = {}

    def rule(n):
        if n not in memo:
            memo[n] = [n]
        return memo[n]

    def calls_in_a_miss(n):
        with cProfile.Profile() as profile:
            kernel(n)
        return sum(entry.callcount for entry in profile.getstats())

    kernel = cached(lambda n: rule(n), persist=False)
    kernel.map(range(100))
    calls_in_a_miss(100)
    early = calls_in_a_miss(101)
    memo.update({n: [n] for n in range(102, 10_000)})
    calls_in_a_miss(10_000)
    assert calls_in_a_miss(10_001) < 1.1 * early


def test_local_functions_and_classes_are_freed_with_what_they_capture():
    first = cached(lambda model: int(model.table[0]))

    def solve(value):
        weights = np.full(10, value)

        class Model:
            table = np.full(10, value)

        @cached
        def kernel(n):
            return kernel(n - 1) if n else int(weights[0])

        assert (kernel(1), first(Model())) == (value, value)
        return [weakref.ref(weights), weakref.ref(Model.table)]

    references = [reference for value in range(3) for reference in solve(value)]
    gc.collect()
    assert [reference() for reference in references] == [None] * 6


def test_tracers_and_profilers_go_on_working():
    def helper():
        return 1

    traced, profiled = set(), set()
    kernel, before = cached(lambda: helper()), (sys.gettrace(), os.stat)
    sys.settrace(lambda frame, *_: traced.add(frame.f_code.co_name))
    sys.setprofile(profiler := lambda frame, *_: profiled.add(frame.f_code.co_name))
    try:
        kernel()
        assert sys.getprofile() is profiler
    finally:
        sys.setprofile(None)
        sys.settrace(before[0])
    assert "helper" in traced & profiled
    assert os.stat is before[1]


def test_on_bytecode_that_is_misread_everything_is_used_whole(monkeypatch):
    assert access.reads_bytecode()
    monkeypatch.setattr(access, "reads_bytecode", lambda: False)
    namespace = {"__name__": "__main__", "params": {"degree": 1, "t": 0}}
    exec("def kernel(): return params['degree']", namespace)
    kernel = cached(namespace["kernel"])
    for name, value in [("degree", 1), ("degree", 2), ("t", 1)]:
        namespace["params"][name] = value
        assert kernel() == namespace["params"]["degree"]
    assert kernel.cache_info().misses == 3


def test_explain_tells_the_key_the_record_and_what_is_left_out(tmp_path):
    (tmp_path / "a.tmpl").write_text("{degree}")
    params, runs = {"degree": 1, "log": sys.stdout}, []

    @spmdcache.cached(ignore=["verbose"])
    def kernel(n, verbose=False):
        runs.append(n)
        return (tmp_path / "a.tmpl").read_text().format(**params)

    assert kernel.explain(1).startswith("kernel(n=1) would miss: nothing is stored")
    assert (runs, kernel.cache_info().misses) == ([], 0)
    kernel(1)
    text = kernel.explain(1)
    for words in ("hit in memory", "argument n: 1", "params['degree']", "a.tmpl", "verbose: named"):
        assert words in text
    assert "params['log']: a stream" in text
    params["degree"] = 2
    assert "params['degree'] changed" in kernel.explain(1)
    params["degree"] = 1
    kernel.cache_clear()
    assert "would hit on disk" in kernel.explain(1)


def test_a_partial_has_one_key_from_the_start():
    apply, cube = cached(lambda function: function(3)), functools.partial(pow, exp=3)
    assert (apply(cube), apply(cube), apply.cache_info().hits) == (27, 27, 1)


def degree_in(config, more=0):
    return config["degree"] + more


def test_entries_that_no_helper_alias_or_method_reads_do_not_count():
    @dataclasses.dataclass
    class Config:
        degree: int = 1
        t: float = 0.0

        def dofs(self):
            return self.order + 1

        @property
        def order(self):
            return self.degree

    params, config = {"degree": 1, "t": 0.0}, Config()

    def plain():
        alias = params
        return degree_in(params, more=1), degree_in(config=params), alias["degree"], config.dofs()

    kernel = cached(plain)
    for params["t"] in (0.1, 0.2):
        config.t = params["t"]
        assert kernel() == plain()
    assert kernel.cache_info().misses == 1
    for change in (
        lambda: params.update(degree=2),
        lambda: setattr(config, "degree", 3),
        lambda: setattr(Config, "order", property(lambda self: self.t)),
        lambda: setattr(config, "t", 9),
        lambda: setattr(config, "dofs", lambda: 7),
    ):
        change()
        assert kernel() == plain()


def test_an_object_that_a_helper_passes_on_counts_whole():
    params = {"degree": 1, "t": 0.0}

    def show(config):
        return config["degree"], str(config)

    kernel = cached(lambda: show(params))
    for params["t"] in (0.1, 0.2):
        assert kernel() == show(params)


def test_small_library_objects_and_thread_locals_are_seen_at_the_next_call():
    local, masked, order = threading.local(), np.ma.array([1, 2]), collections.OrderedDict(a=1, b=2)
    local.n = 1

    def plain():
        return local.n, masked.tolist(), list(order)

    kernel = cached(plain)
    for change in (
        lambda: setattr(local, "n", 2),
        lambda: masked.__setitem__(0, np.ma.masked),
        lambda: order.move_to_end("a"),
    ):
        kernel()
        change()
        assert kernel() == plain()


def test_a_variable_that_is_read_and_then_assigned_counts_as_the_program_set_it():
    mode = None

    @cached
    def kernel():
        nonlocal mode
        if mode in ("auto", None):
            mode = "float"
        return mode

    for mode in ("auto", "double", "auto", None, "half", None):
        expected = "float" if mode in ("auto", None) else mode
        assert kernel() == expected


def test_annotations_and_the_metadata_of_fields_count():
    def kernel_for(kind, metadata):
        @dataclasses.dataclass
        class Struct:
            a: kind = dataclasses.field(default=0, metadata=metadata)

        return cached(lambda: [(f.type, dict(f.metadata)) for f in dataclasses.fields(Struct)])

    for pair in [(int, {}), (float, {}), (float, {"c": "long"}), (float, {"c": "int"})]:
        assert kernel_for(*pair)() == [pair]


class Rule:
    def __init__(self, degree=1):
        self.degree = degree

    @functools.cached_property
    def points(self):
        return self.degree + 1

    @functools.cached_property
    def unread(self):
        return object()


def test_the_value_that_a_cached_property_has_counts():
    kernel = cached(lambda rules: [rule.points for rule in rules])
    used, assigned, changed = Rule(), Rule(), Rule(3)
    assigned.points = 7
    assert used.points == 2 and used.unread
    for call in (lambda rules: (kernel(rules), True), lambda rules: from_disk(kernel, rules)):
        assert call([Rule(), Rule()]) == ([2, 2], True)
        assert call([used, Rule()]) == ([2, 2], True)
        assert call([used, assigned]) == ([2, 7], True)
        assert call([used, used]) == ([2, 2], True)
    assert kernel([changed]) == [4]
    changed.degree = 5
    assert kernel([changed]) == [4]  # as without a cache
    assert from_disk(kernel, [Rule(5)]) == ([6], False)


def test_an_arrays_strides_count_if_code_asks_for_them():
    import numpy

    rows, columns = (numpy.zeros((2, 3), order=order) for order in "CF")
    kernel, blind = cached(lambda arrays: arrays[0].strides), cached(lambda array: array.shape)
    for array in (rows, columns, rows, numpy.zeros((2, 6))[:, ::2]):
        assert kernel([array]) == array.strides
        assert from_disk(kernel, [array]) == (array.strides, True)
        assert blind(array) == (2, 3)
    assert blind.cache_info().misses == 1


def test_a_cached_property_with_a_value_that_has_no_key_stays_off_the_disk(caplog):
    kernel = cached(lambda rule: type(rule.points).__name__)
    rule = Rule()
    rule.points = ((each for each in ()),)
    assert kernel(rule) == "tuple" and "Rule.points cannot be keyed" in caplog.text
    assert from_disk(kernel, rule) == ("tuple", False)
    assert kernel(Rule()) == "int"


def test_a_stream_or_an_object_of_c_code_that_a_helper_reads_counts():
    text, context = io.StringIO("a"), decimal.Context(3)

    def digits(context):
        return context.prec

    for subject, read, change in [
        (text, lambda stream: stream.getvalue(), lambda: text.write("b")),
        (context, digits, lambda: setattr(context, "prec", 5)),
    ]:
        kernel = cached(lambda: read(subject))  # noqa: B023
        before = kernel()
        change()
        assert before != kernel() == read(subject)


def test_a_stream_that_a_generator_uses_up_keeps_the_result_off_the_disk(caplog):
    for text in ("a", "b"):
        config = {"source": io.StringIO(text), "log": io.StringIO()}
        assert cached(lambda: "".join(config["source"]))() == text  # noqa: B023
    assert "a stream that the generator reads from" in caplog.text
    logs = cached(lambda: print("begun", file=config["log"]))
    assert [logs(), from_disk(logs)] == [None, (None, True)]


def test_old_answers_of_an_lru_cache_do_not_reach_the_disk(caplog):
    params = {"scale": 1}
    scaled = functools.cache(lambda n: params["scale"] * n)
    kernel = cached(lambda n: scaled(n))
    assert kernel(3) == 3
    params["scale"] = 2
    assert kernel(3) == 3  # as without a cache
    assert "it holds results from before params['scale'] changed" in caplog.text
    scaled.cache_clear()
    assert from_disk(kernel, 3) == (6, False)
    assert from_disk(kernel, 3) == (6, True)


def test_an_override_counts_although_a_setter_that_never_runs_has_its_name():
    class Base:
        order = 1

    class Scheme(Base):
        pass

    class Other:
        @classmethod
        def configure(cls, new):
            cls.order = new

    kernel = cached(lambda: (Scheme().order, Other.__call__ is None))
    assert kernel() == (1, False)
    Scheme.order = 2
    assert kernel() == (2, False)
    del Scheme.order
    assert from_disk(kernel) == ((1, False), True)


def test_what_the_program_adds_to_a_list_that_generations_fill_counts():
    for includes, add in (([], list.append), (set(), set.add)):

        def plain():
            if "math.h" not in includes:  # noqa: B023
                (includes.append if type(includes) is list else includes.add)("math.h")  # noqa: B023
            return sorted(includes)  # noqa: B023

        kernel = cached(plain)
        assert [kernel(), kernel(), kernel.cache_info().misses] == [["math.h"], ["math.h"], 1]
        add(includes, "omp.h")
        assert kernel() == ["math.h", "omp.h"]
        includes.clear()
        assert from_disk(kernel) == (["math.h"], True)


def test_a_class_that_is_registered_late_counts():
    class Scalar(abc.ABC):  # noqa: B024
        pass

    kernel = cached(lambda: issubclass(range, Scalar))
    assert not kernel()
    Scalar.register(range)
    assert kernel()


def test_settings_that_shape_the_text_of_numbers_count():
    table = cached(lambda: np.array2string(np.array([1 / 3])))
    third = cached(lambda: str(decimal.Decimal(1) / 3))
    for digits in (2, 4):
        with np.printoptions(precision=digits), decimal.localcontext(prec=digits):
            assert (table(), third()) == (f"[0.{'3' * digits}]", f"0.{'3' * digits}")


class Options(dict):
    def __getattr__(self, name):
        return self[name]


class Settings:
    def __init__(self, **values):
        self._values = values

    def get(self, name, default=None):
        return self._values.get(name, default)

    def option(self, name):
        return self._values[name]


def test_a_getter_with_a_constant_reads_one_entry():
    params, options, settings = {"n": 1, "t": 0}, Options(n=1, t=0), Settings(n=1, t=0)
    args = types.SimpleNamespace(n=1, t=0)

    def option(name):
        return params[name]

    def plain():
        attributes = getattr(args, "n", 0), getattr(args, "m", 0)
        return option("n"), options.n, settings.get("n"), settings.option(name="n"), *attributes

    kernel, any_entry = cached(plain), cached(lambda name: option(name) + option("n"))
    tables = (params, options, settings._values, vars(args))
    for table in tables:
        assert (kernel(), any_entry("t")) == (plain(), params["t"] + 1)
        table["t"] = 1
    assert kernel.cache_info().misses == 1
    for table, name in [*((each, "n") for each in tables), (vars(args), "m")]:
        table[name] = 2
        assert kernel() == plain()


def test_a_miss_names_the_code_behind_an_argument(caplog):
    kernel = cached(lambda flux: flux())
    for scale in (1, 2):
        with configure(log="info"):
            assert kernel(lambda: scale) == scale  # noqa: B023
    assert "captured scale (through an argument): 1 -> 2" in caplog.text
