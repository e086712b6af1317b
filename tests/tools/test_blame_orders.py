"""`impose` changes the interpreter, so each case runs in a process of its own."""

import json

from support.reruns import Shell

# Each leaves `out` holding the elements of `s` in the order in which it met them.
WAYS = [
    "for x in s: out.append(x)",
    "out = [x for x in s]",
    "out = list({x: 0 for x in s})",
    "out = list(x for x in s)",
    "a, b, c, d, e = s; out = [a, b, c, d, e]",
    "a, *rest = s; out = [a, *rest]",
    "out = [*s]",
    "out = (lambda first, *rest: rest)(0, *s)",
    "out = list(s)",
    "out = tuple(frozenset(s))",
    "out.extend(s)",
    "out += s",
    "make = list; out = make(s)",
    "out = ''.join(s)",
    "out = [s.pop() for _ in range(5)]",
    "out = sorted(s, key=len)",
    "out = [min(s - set('abcde'[:n]) if ASCENDING else s - set('edcba'[:n]), key=len)"
    " for n in range(5)]",
    "out = list(dict.fromkeys(s))",
    "out = list(map(str, s))",
    "out = [x for _, x in enumerate(s)]",
    "out = list(itertools.chain.from_iterable([s]))",
    "out = list(collections.Counter(s))",
    "out = list(collections.deque(s))",
    "out = functools.reduce(operator.add, s)",
    "out = filter(str.isalpha, f'{s}')",
    "out = list(dict.fromkeys('cabed').keys() & s)",
    "out = list(dict.fromkeys('cabedz').keys() - {'z'})",
    "out = [k for k, _ in dict.fromkeys('cab').items() | dict.fromkeys('ed').items()]",
    "out = list(Subclass(s))",
    "out = [t.pop() for t in [Subclass(s)] * 5]",
    "out = [x.name for x in set(map(Plain, 'cabed'))]",
    "out = [x.name for x in set(map(Slotted, 'cabed'))]",
    "out = [x.name for x in set(map(Frozen, 'cabed'))]",
    "out = [x.name for x in set(enum.Enum('E', 'c a b e d'))]",
    "out = [x.__name__ for x in {type(name, (), {}) for name in 'cabed'}]",
    "out = [x for (x,) in {frozenset(name) for name in 'cabed'}]",
    "out = list(set(map(Text, 'cabed')))",
    "names = {object(): name for name in 'abcde'}; out = [names[x] for x in set(names)]",
]

PRELUDE = """
import collections, dataclasses, enum, functools, itertools, operator, sys
ASCENDING = sys.argv[1] == "sorted"
class Subclass(set): pass
class Text(str): pass
class Plain:
    def __init__(self, name): self.address, self.name = id(self), name
class Slotted:
    __slots__ = ("name",)
    def __init__(self, name): self.name = name
Frozen = dataclasses.make_dataclass("Frozen", ["name"], frozen=True)
results = {}
"""

DRIVER = """
    import json, sys
    from spmdcache.tools.blame.orders import Orders, impose
    from spmdcache.tools.trials.identity import seed_hashes
    seed_hashes()
    seen = []
    impose(Orders(inverted=sys.argv[1] == "reversed", scratch="."), seen.append)
    import ways
    lines = {each.line.number for each in seen if each.line.file == ways.__file__}
    print(json.dumps([ways.results, sorted(lines)]))
"""


def test_every_way_of_consuming_a_set_gets_the_imposed_order_and_is_traced_to_its_line(launch):
    shell = Shell(launch)
    cases = [f"s, out = set('cabed'), []\n{way}\nresults[{way!r}] = ''.join(out)" for way in WAYS]
    lines = shell.write("ways.py", PRELUDE + "\n".join(cases)).read_text().splitlines()
    shell.write("driver.py", DRIVER)
    for order, expected in [("sorted", "abcde"), ("reversed", "edcba")]:
        done = shell(f"python driver.py {order}")
        assert (done.returncode, done.stderr) == (0, "")
        results, numbers = json.loads(done.stdout)
        assert results == dict.fromkeys(WAYS, expected)
        assert {lines[number - 1] for number in numbers} >= set(WAYS)


def test_sets_keep_their_meaning(launch):
    source = """
        import gc, pickle, weakref
        from spmdcache.tools.blame.orders import Orders, impose
        from spmdcache.tools.trials.identity import seed_hashes
        seed_hashes()
        impose(Orders(scratch="."), lambda iteration: None)

        work, done = {"a", "b", "c"}, []
        while work:
            done.append(work.pop())
            if done == ["a"]:
                work.remove("b")
                work.add("z")
        assert sorted(done) == ["a", "c", "z"]
        try:
            work.pop()
        except KeyError as error:
            print(error)

        class Node:
            pass

        mixed = {1, "one", None, (1, "one"), Node, Node(), b"one", 1.5, 10**5000}
        assert set(list(mixed)) == mixed
        assert pickle.loads(pickle.dumps({"a", "b"})) == {"a", "b"}
        assert (repr(set()), repr(frozenset("a"))) == ("set()", "frozenset({'a'})")

        node = Node()
        node.peers = {node, Node()}
        assert len(list(node.peers)) == 2
        gone = weakref.ref(node)
        del node
        gc.collect()
        assert gone() is None
    """
    shell = Shell(launch)
    shell.write("job.py", source)
    done = shell("python job.py")
    assert (done.returncode, done.stdout, done.stderr) == (0, "'pop from an empty set'\n", "")


def test_compilation_and_shutdown_go_as_they_would_otherwise(launch):
    shell = Shell(launch)
    program = """
        exec(compile("def typed(x: int): pass", "<text>", "exec"))
        assert typed.__annotations__ == {"x": int}

        class Late:
            def __del__(self):
                len(self.__dict__)

        late = Late()
    """
    shell.write("program.py", program)
    shell.write("numba.py", "")
    shell.write("kernels.py", "import numba\ndef jitted(n): return range(n)")
    driver = """
        from spmdcache.tools.blame.orders import Orders, impose
        impose(Orders(scratch="."), lambda iteration: None)
        import kernels, program
        assert kernels.jitted.__code__.co_names == ("range",)  # Numba would compile this
    """
    shell.write("job.py", driver)
    done = shell("python job.py")
    assert (done.returncode, done.stderr) == (0, "")
