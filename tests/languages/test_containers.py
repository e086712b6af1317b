"""Code is found inside containers, which come back as copies of their own type."""

import collections
import dataclasses

import pytest

import spmdcache
from spmdcache import canonicalize
from spmdcache.languages import canonical

CODE = "int f(int x) { return x; }"
CANONICAL = "int f(int p0)\n{\n  return p0;\n}\n"

Pair = collections.namedtuple("Pair", "code flops")


@dataclasses.dataclass(frozen=True, slots=True)
class Kernel:
    code: str


class ReadOnly(dict):
    def __setitem__(self, key, value):
        raise TypeError("read-only")


class OwnCopy(dict):
    def __copy__(self):
        return self


@pytest.mark.parametrize(
    "wrap",
    [
        lambda code: (code, "prose {here}", 1),
        lambda code: [{"kernel": [code]}, code],
        lambda code: collections.OrderedDict(z=code, a=None),
        lambda code: Pair(code, 3),
        Kernel,
    ],
)
def test_a_container_keeps_its_type_and_the_original_stays(wrap):
    original = wrap(CODE)
    result = canonicalize(original)
    assert (type(result), result) == (type(original), wrap(CANONICAL))
    assert original == wrap(CODE)


@pytest.mark.parametrize("value", [[1, "x"], {CODE: 1}, {CODE}, CODE.encode(), Kernel])
def test_what_holds_no_code_to_change_is_not_copied(value):
    assert canonicalize(value) is value


@pytest.mark.parametrize("cls", [ReadOnly, OwnCopy])
def test_a_container_that_cannot_be_rebuilt_stays_as_it_is(cls):
    value = cls(kernel=CODE)
    assert canonicalize(value) is value
    assert value == {"kernel": CODE}


def test_a_cycle_ends():
    value = [CODE]
    value.append(value)
    assert canonicalize(value)[0] == CANONICAL


def test_a_registered_function_also_serves_subclasses(monkeypatch):
    monkeypatch.setattr(canonical, "_registered", {})
    spmdcache.register_canonicalizer(dict, sorted)
    assert canonicalize([collections.OrderedDict(z=1, a=2)]) == [["a", "z"]]
    with pytest.raises(TypeError, match="takes a class"):
        spmdcache.register_canonicalizer({}, sorted)
