"""A language from outside gets all that C, loopy and UFL get."""

import subprocess
import sys

import pytest

import spmdcache
from spmdcache import languages
from spmdcache.keys.parts import show
from spmdcache.keys.values import forget_rules
from spmdcache.languages import Language, register_language
from spmdcache.languages.canonical import for_caller, for_comparison
from spmdcache.languages.difference import Difference, Kind
from spmdcache.report.render import as_text


class Sum:
    """A sum of numbered variables."""

    def __init__(self, *numbers):
        self.numbers = numbers


class LongSum(Sum):
    pass


@pytest.fixture
def sums(monkeypatch):
    monkeypatch.setattr(languages, "_languages", dict(languages._languages))
    yield lambda **hooks: register_language(Language("sums", [f"{__name__}.Sum"], **hooks))
    languages._claims.cache_clear()
    forget_rules()


def test_a_key_replaces_the_attributes_also_of_a_subclass_seen_before(sums):
    assert spmdcache.fingerprint(LongSum(1, 2)) != spmdcache.fingerprint(LongSum(7, 8))
    sums(key=lambda value: len(value.numbers))
    assert spmdcache.fingerprint(LongSum(1, 2)) == spmdcache.fingerprint(LongSum(7, 8))
    assert spmdcache.fingerprint(Sum(1, 2)) != spmdcache.fingerprint(Sum(1, 2, 3))


def test_counters_say_what_two_values_share(sums):
    sums(key=lambda s: len(s.numbers), counters=lambda s: [("x", n) for n in s.numbers])
    key = spmdcache.fingerprint
    assert key([Sum(1, 2), Sum(1)]) == key([Sum(7, 8), Sum(7)]) != key([Sum(7, 8), Sum(8)])


@pytest.mark.parametrize(("compare_only", "returned"), [(False, (1, 2)), (True, (2, 1))])
def test_the_canonical_form_reaches_into_containers(sums, compare_only, returned):
    sums(canonical=lambda s, **_: Sum(*sorted(s.numbers)), compare_only=compare_only)
    assert spmdcache.canonicalize([Sum(2, 1)])[0].numbers == (1, 2)
    assert for_caller([Sum(2, 1)])[0].numbers == returned
    assert for_comparison(for_caller([Sum(2, 1)]))[0].numbers == (1, 2)


def test_reports_use_the_comparison_the_text_and_the_description(sums):
    sums(
        compare=lambda a, b: Difference(Kind.RENAME, f"x{a.numbers[0]} -> x{b.numbers[0]}"),
        text=lambda s: " + ".join(f"x{n}" for n in s.numbers),
        suffix=".sum",
        describe=lambda s: f"<sum of {len(s.numbers)}>",
    )
    assert spmdcache.compare([Sum(1)], [LongSum(2)]).evidence == "in result[0]: x1 -> x2"
    assert as_text(Sum(1, 2)) == ("x1 + x2", ".sum")
    assert as_text([Sum(1, 2)])[0] == "result: list\nresult[0] =\n    x1 + x2\n"
    assert show([Sum(1, 2)]) == "[<sum of 2>]"


def test_a_hook_that_declines_changes_nothing(sums):
    def observe():
        a, b = Sum(1), Sum(2)
        return spmdcache.fingerprint(a), spmdcache.compare(a, b), as_text(a), show(a)

    before = observe()
    sums(**dict.fromkeys(["key", "compare", "text", "describe"], lambda *_: NotImplemented))
    assert observe() == before


def test_a_language_of_text_leaves_other_text_to_c(sums):
    def lower(text, **_):
        return text.lower() if text.startswith("PROGRAM") else NotImplemented

    register_language(Language("Fortran", ["builtins.str"], canonical=lower))
    assert spmdcache.canonicalize("PROGRAM X") == "program x"
    assert "long_name" not in spmdcache.canonicalize("int f(int long_name) { return long_name; }")


@pytest.mark.parametrize("given", [{"types": "ufl"}, {"types": [Sum]}, {"types": [], "key": 3}])
def test_a_malformed_language_is_refused(given):
    with pytest.raises(TypeError, match=r"sums: (types|key) takes"):
        Language("sums", **given)


def test_no_language_is_loaded_before_one_of_its_values_is_met():
    script = """
import sys, spmdcache
spmdcache.fingerprint([1, range(3)]), spmdcache.canonicalize(["a"]), spmdcache.compare("a", "b")
print(sorted(name for name in sys.modules if {"pycparser", "loopy", "ufl"} & {*name.split(".")}))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.stdout == b"[]\n", done.stderr
