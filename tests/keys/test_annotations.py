"""Annotations that a generator reads count, also where Python 3.14 works them out lazily."""

import dataclasses
import sys
import textwrap
import types
import typing

import pytest

from spmdcache import cached, fingerprint
from spmdcache.testing import assert_deterministic

pytestmark = pytest.mark.usefixtures("cache")

IS_LAZY = sys.version_info >= (3, 14)
HEAD = "import dataclasses, functools, inspect, typing\nfrom spmdcache import cached\n"


@pytest.fixture
def load(monkeypatch):
    """Runs a text as the user's module. `<Name>` is a forward reference, as this Python has it."""

    def load(source):
        source = source.replace("<", "" if IS_LAZY else "'").replace(">", "" if IS_LAZY else "'")
        module = types.ModuleType("annotated")
        monkeypatch.setitem(sys.modules, "annotated", module)
        exec(HEAD + textwrap.dedent(source), vars(module))
        return module

    return load


@pytest.mark.parametrize(
    "made",
    [
        "cached(plain)",
        "cached(functools.wraps(plain)(lambda *args: plain(*args)))",
        "cached(functools.partial(plain))",
        "cached(functools.lru_cache(plain))",
        "cached(Model())",
        "cached(Model().__call__)",
        "cached(lambda n: plain(n) * Node(1).n * Pair(1).n * option('one'))",
        "functools.partial(cached(lambda f, cls, n: f(n)), plain, Model)",
    ],
)
def test_annotations_may_name_what_is_not_defined(load, made):
    module = load(f"""
        OPTIONS = {{"one": 1}}
        def plain(n: <Missing>, m: <list[Missing.Inner]> = None): return n + 1
        def option(name: <Missing>): return OPTIONS[name]
        class Model:
            mesh: <Missing>
            def __call__(self, n: <Missing>): return n + 1
        @dataclasses.dataclass
        class Node:
            n: <Missing | None>
        class Pair(typing.NamedTuple):
            n: <Missing>
        kernel = {made}
    """)
    assert [module.kernel(1), module.kernel(2), module.kernel(1)] == [2, 3, 2]


def test_a_cached_function_has_the_annotations_of_the_plain_one(load):
    module = load("""
        Real = int
        @cached
        def kernel(n: <Later>, x: <Real>): ...
        Later, Real = str, float
    """)
    assert typing.get_type_hints(module.kernel) == {"n": str, "x": float}


OWNERS = {
    "a function": "def owner(x: Real, y: {other}): ...",
    "a wrapper": "@functools.lru_cache\ndef owner(x: Real, y: {other}): ...",
    "a class": "class owner:\n x: Real\n y: {other}",
    "a subclass": "class Base:\n x: Real\n y: {other}\nclass owner(Base): ...",
    "a dataclass": "@dataclasses.dataclass\nclass owner:\n x: Real\n y: {other}",
    "a named tuple": "class owner(typing.NamedTuple):\n x: Real\n y: {other}",
    "a typed dict": "class owner(typing.TypedDict):\n x: Real\n y: {other}",
}


@pytest.mark.parametrize("owner", OWNERS)
@pytest.mark.parametrize("other", ["int", "<Missing>"])
@pytest.mark.parametrize("reached", ["owner", "BOX['owner']", "given"])
def test_an_annotation_that_is_read_is_never_stale(load, owner, other, reached):
    def new_job(real, before=""):
        options = "format=3" if IS_LAZY else ""
        module = load(
            f"{before}Real = {real}\n{OWNERS[owner].format(other=other)}\n"
            + textwrap.dedent(f"""
                BOX = {{"owner": owner}}
                @cached
                def kernel(given):
                    found = {reached}
                    for each in getattr(found, "__mro__", [found]):
                        if hints := inspect.get_annotations(each, {options}):
                            return hints["x"].__name__
            """)
        )
        result = module.kernel(module.owner if reached == "given" else None)
        return result, module.kernel.cache_info().misses

    assert new_job("float") == ("float", 1)
    assert new_job("complex") == ("complex", 1)
    assert new_job("complex", before="\n" * 300) == ("complex", 0)


def test_a_key_is_the_same_whether_or_not_annotations_have_been_read(load):
    source = """
        class Base:
            n: int
        class Model(Base):
            def kernel(self, x: float):
                class Local:
                    m: int
        """
    read = load(source).Model
    typing.get_type_hints(read), typing.get_type_hints(read.kernel), read.__annotations__
    assert fingerprint(read) == fingerprint(load("\n" * 300 + source).Model)


def test_a_dataclass_counts_by_the_types_that_it_was_made_with(load):
    module = load("""
        nodes = []
        for Real in (float, complex):
            @dataclasses.dataclass
            class Node:
                x: Real
                y: <Missing>
            nodes.append(Node)
    """)
    kernel = cached(lambda cls: dataclasses.fields(cls)[0].type)
    assert [*map(kernel, module.nodes)] == [float, complex]


NAMED_TYPES = {
    "T = typing.TypeVar('T', bound=Real)": "found.__bound__",
    "T = typing.TypeVar('T', Real, str)": "found.__constraints__[0]",
    "T = typing.NewType('T', Real)": "found.__supertype__",
}
if sys.version_info >= (3, 12):
    NAMED_TYPES["type T = Real"] = "found.__value__"
    NAMED_TYPES["type T[U] = Real | list[T[U]]"] = "found.__value__.__args__[0]"
    NAMED_TYPES["def T[U: Real](): ..."] = "found.__type_params__[0].__bound__"
if IS_LAZY:
    NAMED_TYPES["type T = tuple[Real, Missing]"] = (
        "__import__('annotationlib').call_evaluate_function(found.evaluate_value, 3).__args__[0]"
    )
    NAMED_TYPES["@dataclasses.dataclass\nclass T: x: int = dataclasses.field(doc=Real)"] = (
        "dataclasses.fields(found)[0].doc"
    )


@pytest.mark.parametrize("made", NAMED_TYPES)
@pytest.mark.parametrize("reached", ["T", "given"])
def test_a_named_type_counts_by_what_it_stands_for(load, made, reached):
    def new_job(real):
        read = f"lambda given: {NAMED_TYPES[made].replace('found', reached)}.__name__"
        module = load(f"Real = {real}\n{made}\nread = {read}\nkernel = cached({read})")
        module.read(module.T)  # what is lazy has now been worked out
        result = module.kernel(module.T if reached == "given" else None)
        return result, module.kernel.cache_info().misses

    assert new_job("float") == ("float", 1)
    assert new_job("complex") == ("complex", 1)
    assert new_job("complex") == ("complex", 0)


if IS_LAZY:

    @pytest.mark.parametrize("owner", ["a function", "a class", "a dataclass", "a named tuple"])
    def test_the_text_of_an_annotation_counts(load, owner):
        for name in ("real", "double"):
            module = load(
                f"Real = real = double = float\n{OWNERS[owner].format(other=name)}\n"
                "kernel = cached(lambda: inspect.get_annotations(owner, format=4)['y'])"
            )
            assert module.kernel() == name

    @pytest.mark.parametrize("owner", ["a function", "a class"])
    def test_defining_a_name_in_an_annotation_gives_a_new_result(load, owner):
        module = load(
            f"Real = float\n{OWNERS[owner].format(other='Later')}\n"
            "kernel = cached(lambda: inspect.get_annotations(owner, format=3)['y'] is int)"
        )
        assert module.kernel() is False
        module.Later = int
        assert module.kernel() is True

    def test_a_trial_gets_a_function_whose_annotations_name_what_is_not_defined():
        @dataclasses.dataclass
        class Node:
            next: Missing  # noqa: F821

        class Plain:
            n: int

        def generate(n: int, node: list[Missing]):  # noqa: F821
            assert generate.__annotations__["n"] is Plain.__annotations__["n"] is int
            return Node(n).next

        assert_deterministic(generate, 1, [], seeds=2)

    def test_templates_count_by_their_values(load):
        module = load("""
            SIZES = {"n": 1}
            kernel = cached(lambda given: given.values + t"{SIZES['n']}".values)
            template = lambda n: t"{n:d}"
        """)
        assert [module.kernel(module.template(n)) for n in (1, 2)] == [(1, 1), (2, 1)]
        module.SIZES["n"] = 3
        assert module.kernel(module.template(2)) == (2, 3)
