"""What is read off a function's bytecode is the same on every Python."""

import sys
import types

import pytest

from spmdcache import fingerprint
from spmdcache.keys import access, memos
from spmdcache.keys.bytecode import Import


def test_this_python_needs_no_fall_back():
    assert access.reads_bytecode()


@pytest.mark.parametrize(
    "body",
    [
        "return P[0]",
        "return P[0][1:2]",
        "return first(P, tuple(i for i in range(n)))",
        "return first(P, n=all(i for i in range(n)))",
        "q = P; m = n; return q[0] + m",
        "assert P[0]",
        "with P[0] as entered: return entered",
        "return max(*P[0], **{})",
        "def inner(x: P[0]): ...",
        "class Local:\n  x: P[0]\n  def method(self, y: P[0]): ...",
    ],
)
def test_only_the_entry_that_is_read_counts(body):
    def key(entries):
        namespace = {"__name__": "__main__", "P": entries}
        exec(f"def first(p, n): return p[0]\ndef f(n):\n {body}", namespace)
        return fingerprint(namespace["f"])

    assert key({0: "a", 1: "b"}) == key({0: "a", 1: "c"}) != key({0: "d", 1: "c"})


def test_imports_are_found_with_their_levels():
    code = compile("import os.path\nfrom ..a import b", "<text>", "exec")
    assert access.imports(code) == (Import("os.path", 0, ()), Import("a", 2, ("b",)))


def test_what_a_method_was_given_is_no_memo():
    class Model:
        def set(self, name, value):
            if name not in self.table:
                self.table[name] = value
            return self

        def extend(self, first, rest):
            self.items = first + tuple(each for each in self.rest)

    assert memos.uses(Model.set.__code__).given == {"table"}
    assert memos.uses(Model.extend.__code__).given == {"items"}


def test_a_modules_key_is_the_same_once_its_annotations_have_been_read(monkeypatch):
    monkeypatch.setitem(sys.modules, "annotated", module := types.ModuleType("annotated"))
    exec("n: int = 1\ndef names(): return [*this.__annotations__]", vars(module))
    module.this = module
    before = fingerprint([module, module.names])
    assert module.names() == ["n"]
    assert fingerprint([module, module.names]) == before
