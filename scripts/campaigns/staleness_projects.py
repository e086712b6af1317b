"""A random project for the staleness campaign: parts that read each other, and their files."""

from dataclasses import dataclass

from staleness_kinds import GENERATORS, HELPERS, KINDS, LEAVES, WORDS

IMPORTS = """\
import argparse, contextvars, dataclasses, functools, importlib, inspect, os, pathlib, sys
import threading, types
import spmdcache
from campaign import cached, rank
"""


@dataclass(eq=False)
class Part:
    name: str
    kind_name: str
    home: str  # the module that defines it
    own_module: str
    imported: bool  # whether other modules import its names, or go through `home`
    children: list

    @property
    def kind(self):
        return KINDS[self.kind_name]

    def reached(self):
        """The parts whose words its expression gives, in order."""
        return [self, *(part for child in self.children for part in child.reached())]

    def fill(self, text, word="", *, within):
        """One of its kind's texts, as it is written in the module `within`."""
        if "$b" in text or "$c" in text:
            reads = (child.fill(child.kind.read, within=self.home) for child in self.children)
            rest = " + ".join(f'" " + {read}' for read in reads)
            text = text.replace("$b", f'"$v" + {rest}').replace("$c", rest)
        if "$f" in text:
            fields = sorted(WORDS, key=lambda name: name != word)
            text = text.replace("$f", "\n".join(f"    {name}: int = 0" for name in fields))
        prefix = "" if within == self.home or self.imported else f"{self.home}."
        names = {"$q": prefix, "$x": self.name, "$m": self.own_module, "$v": word}
        for mark, name in names.items():
            text = text.replace(mark, name)
        return text

    def is_absent(self, word):
        return self.kind.optional and word == WORDS[0]

    def files(self, word):
        return {
            self.fill(path, word, within=None): self.fill(text, word, within=None)
            for path, text in self.kind.files.items()
            if not self.is_absent(word)
        }


class Project:
    """Modules in layers, each of which may use the parts of those below it."""

    def __init__(self, seed, rng):
        self.prefix, self._rng = f"p{seed}_", rng
        below = rng.choice([[], ["lib"], ["lib"], ["lib", "kernels"]])
        self.modules = [*(self.prefix + name for name in below), "__main__"]
        self.parts = []  # children come before their parents
        top = len(self.modules) - 1
        self.generators = [
            self._add(GENERATORS, rng.randint(min(1, top), top), rng.choice([0, 0, 1, 1, 2]))
            for _ in range(rng.choice([1, 2, 2, 3]))
        ]

    def _add(self, kinds, layer, depth):
        rng = self._rng
        count = 0 if kinds is LEAVES else rng.choice([1, 1, 2, 3])
        children = [self._child(layer, depth) for _ in range(count)]
        kind = rng.choice(list(kinds))
        if kinds is GENERATORS and rng.random() < 0.4:
            kind = "cached function"
        name = f"x{len(self.parts)}"
        imported = not KINDS[kind].rebinds and rng.random() < 0.5
        part = Part(name, kind, self.modules[layer], self.prefix + name, imported, children)
        self.parts.append(part)
        return part

    def _child(self, layer, depth):
        rng = self._rng
        shared = [part for part in self.parts if part.home in self.modules[: layer + 1]]
        if shared and rng.random() < 0.3:
            return rng.choice(shared)
        kinds = rng.choice([LEAVES, HELPERS, HELPERS, GENERATORS]) if depth else LEAVES
        return self._add(kinds, rng.randint(0, layer), depth - 1)

    def files(self, words, comment, script):
        """Each file's text, for `words`, a word for each part. `script` ends `main.py`."""
        files = {}
        for layer, module in enumerate(self.modules):
            lines = [comment + IMPORTS]
            lines += [f"import {name}\nfrom {name} import *" for name in self.modules[:layer]]
            for part in self.parts:
                if part.home == module:
                    lines.append(part.fill(part.kind.define, words[part], within=module))
                    files |= part.files(words[part])
            if module == "__main__":
                lines += ["\nfrom campaign import check, put", *script]
            files[f"{module.strip('_')}.py"] = "\n".join(lines) + "\n"
        return files

    def variables(self, words):
        return {
            part.own_module: word
            for part, word in words.items()
            if part.kind.variable and not part.is_absent(word)
        }
