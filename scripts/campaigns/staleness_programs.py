"""The runs of a random project, and a model of what each call in them must return.

The model runs none of the project's code, so it fills no memo and reads no file.
"""

import random
from typing import NamedTuple

from staleness_kinds import WORDS
from staleness_projects import Project


class Check(NamedTuple):
    line: str
    kinds: list  # of the part behind each word of the result
    allowed: list  # for each rank, for each word of the result, the right ones
    repeats: str | None  # why no generation is needed, if none is


class Run(NamedTuple):
    folder: str
    strict: bool
    files: dict
    variables: dict
    checks: list


class Program(NamedTuple):
    seed: int
    ranks: int
    prefix: str  # of its modules' names
    runs: list


SAME_PROJECT, EDITED_PROJECT = "needless miss", "miss after an unrelated edit"


def program(seed, ranks):
    rng = random.Random(seed)
    project = Project(seed, rng)
    words = {part: rng.choice(WORDS) for part in project.parts}
    history, generated, runs, folder = [], {}, [], "project"
    for number in range(rng.choice([2, 2, 3])):
        if number == 2 and rng.random() < 0.5:
            words = history[0]
        elif number:
            edited = rng.sample(project.parts, rng.choice([0, 1, 1, 1, 2]))
            words = words | {part: another(words[part], rng) for part in edited}
        history.append(words)
        if rng.random() < 0.25:
            folder = f"moved-{number}"
        script = Script(project, words, generated, ranks, rng)
        script.write()
        files = project.files(words, "# A comment.\n" * rng.randrange(3), script.lines)
        runs.append(Run(folder, script.strict, files, project.variables(words), script.checks))
    return Program(seed, ranks, project.prefix, runs)


def another(word, rng):
    return rng.choice([other for other in WORDS if other != word])


class Script:
    """What `main.py` does in one run."""

    def __init__(self, project, words, generated, ranks, rng):
        self.project, self.ranks, self.rng = project, ranks, rng
        self.strict = rng.random() < 0.25
        self.words, self.first_words = dict(words), tuple(words.values())
        self.generated = generated  # for each call and its words, the projects that made it
        self.in_memory = {}  # for each call and its words outside files, what a hit may give
        self.had = {part: {word} for part, word in words.items()}
        self.lines, self.checks = [], []

    def write(self):
        rng, project = self.rng, self.project
        for part in project.parts:
            if part.kind.setup:
                self.lines.append(self.statement(part, part.kind.setup))
        if rng.random() < 0.2:
            self.use_a_part()
        for generator in rng.sample(project.generators, len(project.generators)):
            self.call(generator, 1)
        steps = [self.change] * 4 + [self.use_a_part, self.make_noise, self.change_on_one_rank]
        for _ in range(rng.randrange(4)):
            generator = rng.choice(project.generators)
            rng.choice(steps)(generator)
            self.call(generator, rng.choice([1, 1, 2]))
            if rng.random() < 0.4:
                self.call(rng.choice(project.generators), rng.choice([1, 2]))

    def statement(self, part, text, word=None):
        return part.fill(text, word or self.words[part], within="__main__")

    def assignment(self, part, word):
        if part.kind.on_disk:
            return f"put({dict.fromkeys(part.files(self.words[part])) | part.files(word)})"
        if part.is_absent(word):
            return f'os.environ.pop("{part.own_module}", None)'
        return self.statement(part, part.kind.assign, word)

    def pick(self, generator, wanted):
        parts = [part for part in generator.reached() if wanted(part.kind)]
        return self.rng.choice(parts) if parts else None

    def change(self, generator):
        """Change a word on all ranks, and at times back again after a call."""

        def may_change(kind):
            # Strict mode rightly finds that a memo's old content is not what the disk has.
            return kind.assign or (kind.on_disk and not (kind.memoized and self.strict))

        if part := self.pick(generator, may_change):
            before = self.words[part]
            self.assign(part, another(before, self.rng))
            if self.rng.random() < 0.3:
                self.call(generator, self.rng.choice([1, 2]))
                self.assign(part, before)

    def assign(self, part, word):
        self.lines.append(self.assignment(part, word))
        self.words[part] = word
        self.had[part].add(word)

    def change_on_one_rank(self, generator):
        """Between two hits, one rank changes what it alone can know of, and then undoes it."""
        part = self.pick(generator, lambda kind: kind.one_rank)
        # A call that fills its argument's attribute leaves another key, so no hit follows it.
        if not part or self.strict or not all(each.kind.stored for each in generator.reached()):
            return
        rank, before = self.rng.randrange(self.ranks), self.words[part]
        word = another(before, self.rng)
        self.call(generator, 1)
        others = self.checks[-1]
        self.lines.append(f"if rank == {rank}: {self.assignment(part, word)}")
        self.words[part] = word
        allowed = list(others.allowed)
        allowed[rank] = self.allowed(generator, 1)
        self.words[part] = before
        self.add(others._replace(allowed=allowed, repeats=None))
        self.lines.append(f"if rank == {rank}: {self.assignment(part, before)}")

    def use_a_part(self, generator=None):
        """The program itself uses something of a generator's, which may fill a memo."""
        parts = generator.reached()[1:] if generator else self.project.parts
        self.call(self.rng.choice(parts), self.rng.choice([1, 3]))

    def make_noise(self, generator):
        if part := self.pick(generator, lambda kind: kind.noise):
            self.lines += [f"step = {len(self.lines)}", self.statement(part, part.kind.noise)]

    def call(self, part, n):
        read, function = (self.statement(part, t) for t in (part.kind.read, part.kind.function))
        line = f"check(lambda n: {read}, {n}, {function or None})"
        kinds = [each.kind_name for each in part.reached()]
        allowed = self.allowed(part, n)
        repeats = self.repeats(part, n, allowed) if function else None
        self.add(Check(line, kinds, [allowed] * self.ranks, repeats))

    def add(self, check):
        self.lines.append(check.line)
        self.checks.append(check)

    def allowed(self, part, n):
        """The right words for `part`'s expression. Only a file's can be more than one."""
        words = [set(self.had[part]) if part.kind.memoized else {self.words[part]}]
        words += [each for child in part.children for each in self.allowed(child, n)]
        if part.kind.function and not self.strict:
            # A hit does not look at files.
            state = part, n, *(self.words[p] for p in part.reached() if not p.kind.on_disk)
            earlier = self.in_memory.get(state, words)
            words = self.in_memory[state] = [a | b for a, b in zip(words, earlier, strict=True)]
        return words

    def repeats(self, part, n, allowed):
        if any(len(words) > 1 for words in allowed):
            return None
        state = part, n, *(self.words[each] for each in part.reached())
        projects = self.generated.setdefault(state, set())
        reason = SAME_PROJECT if self.first_words in projects else EDITED_PROJECT
        may_hit = bool(projects) and all(each.kind.stored for each in part.reached())
        projects.add(self.first_words)
        return reason if may_hit and not self.strict else None
