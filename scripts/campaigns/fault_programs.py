"""Random programs of cached calls, and the verdict on what their ranks saw. No MPI here."""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

# By weight.
FUNCTIONS = {"table": 8, "nested": 5, "together": 3, "in_memory": 2, "kernel": 1}
FUNCTIONS |= {"threaded": 3, "communal": 3}
NEED_ALL_RANKS = {"together", "communal"}
DAMAGE = ["flip", "truncate", "swap", "junk pickle", "delete", "index", "everything"]
CLAIMS = ["claims deleted", "claims scribbled", "claims of the silent"]
# What a generator does wrong, and what every rank must then raise.
FAILURES = {
    "error": "ArithmeticError",
    "exit": "SystemExit",
    "interrupt": "KeyboardInterrupt",
    "two-argument error": "Unsupported",
    "collective": "SPMDError",
    "swallowed collective": "SPMDError",
    "unpicklable error": "GenerationError",
    "unpicklable result": "GenerationError",
}
# How one rank's call differs from the others', and what every rank must then raise.
DISSENT = {
    "argument": "KeyMismatchError",
    "function": "KeyMismatchError",
    "unkeyable": "UnkeyableError",
}
RIGHT = "the right value"
SIGNALLED = "Stop"  # what the handler raises


@dataclass(frozen=True)
class Step:
    """One collective call. Ranks are those of the group that makes it."""

    function: str
    numbers: tuple[int, ...]
    mapped: bool = False
    late: dict[int, float] = field(default_factory=dict)  # seconds before a rank calls
    slow: dict[int, float] = field(default_factory=dict)  # seconds that its generator takes
    again: tuple[int, ...] = ()  # ranks that repeat the call alone, as a hit
    culprit: int = 0  # the rank that does what follows
    failure: str | None = None
    dissent: str | None = None
    damage: str | None = None
    signals: dict[int, int] = field(default_factory=dict)  # function calls into a rank's miss
    announced: tuple[tuple[str, int], ...] = ()  # calls that are prefetched before this one
    announcers: str = "all"  # or the "culprit" alone, or the "others"
    venue: str | None = None  # where the call is made: "fork", "thread" or "pool"


class Phase(NamedTuple):
    partition: int
    settings: dict
    forget: bool  # empty the memory tier first, so that the disk is used
    steps: list[list[Step]]  # for each group
    in_step: bool  # whether the groups start it at the same time


class Kill(NamedTuple):
    phase: int
    rank: int
    after: float


class Program(NamedTuple):
    seed: int
    partitions: list[list[list[int]]]  # groups of world ranks; the first is COMM_WORLD itself
    phases: list[Phase]
    kill: Kill | None


class Seen(NamedTuple):
    """What one rank made of one step."""

    where: tuple[int, int, int]  # phase, group, step
    outcome: str  # RIGHT, "a wrong value", or an exception's name
    detail: str
    failed: bool  # whether its generator did fail, or its signal did come, as the step planned


def program(seed, ranks, kill_rate):
    rng = random.Random(seed)
    partitions = [[list(range(ranks))], _partition(rng, ranks), _partition(rng, ranks)]
    fresh = iter(range(100, 1_000_000, 20))
    # Few functions and numbers, so that calls recur and hit.
    functions = rng.choices(list(FUNCTIONS), list(FUNCTIONS.values()), k=2)
    phases = []
    for _ in range(rng.randint(1, 3)):
        partition = rng.randrange(len(partitions))
        settings = {
            "strict": rng.choice([False, False, False, True, True, "warn"]),
            "frozen": rng.random() < 0.08,
            "cache_size": rng.choice(["200k", "2M", "2M"]),
        }
        steps = [
            [_step(rng, functions, len(group), settings, fresh) for _ in range(rng.randint(1, 3))]
            for group in partitions[partition]
        ]
        if in_step := len(steps) > 1 and rng.random() < (0.1 if settings["strict"] else 0.7):
            steps = _ensemble(rng, steps, partitions[partition], functions)
        phases.append(Phase(partition, settings, rng.random() < 0.4, steps, in_step))
    if len(phases) == 1 or rng.random() < 0.3:
        phases.append(_replay(rng, phases[-1]))
    kill = Kill(rng.randrange(len(phases)), rng.randrange(ranks), rng.uniform(1e-5, 5e-3))
    return Program(seed, partitions, phases, kill if rng.random() < kill_rate else None)


def _partition(rng, ranks):
    colours = rng.randint(1, ranks)
    groups = defaultdict(list)
    for rank in rng.sample(range(ranks), ranks):
        groups[rng.randrange(colours)].append(rank)
    return list(groups.values())


def _ensemble(rng, steps, groups, functions):
    """All groups first want the same new results, slowly and each in its order, and so claim."""
    calls = [(rng.choice(functions), rng.randrange(6, 60)) for _ in range(rng.randint(1, 4))]

    def begin(size):
        own = rng.sample(calls, len(calls))
        how = rng.choice(["plain", "announced", "mapped"])
        for at, (function, number) in enumerate(own):
            yield Step(
                function,
                tuple(n for _, n in own) if how == "mapped" else (number,),
                mapped=how == "mapped",
                slow={rank: rng.expovariate(100) for rank in range(size)},
                culprit=rng.randrange(size),
                failure=rng.choice([*FAILURES, *[None] * 40]),
                damage=rng.choice([*CLAIMS, "everything", *[None] * 16]),
                announced=tuple(own) if how == "announced" and at == 0 else (),
            )

    return [[*begin(len(group)), *own] for group, own in zip(groups, steps, strict=True)]


def _replay(rng, phase):
    """The same calls again, which now need the entries that they have just written."""
    damage = [*DAMAGE, "flip", "flip", *[None] * 9]
    steps = [[replace(step, damage=rng.choice(damage)) for step in own] for own in phase.steps]
    return phase._replace(forget=True, steps=steps)


def _step(rng, functions, size, settings, fresh):
    """`fresh` yields the starts of ranges of numbers that no other step uses."""

    def some_ranks(chance):
        return [rank for rank in range(size) if rng.random() < chance]

    mapped = rng.random() < 0.2
    step = Step(
        function=rng.choice(functions),
        numbers=tuple(rng.randrange(3) for _ in range(rng.randint(0, 5) if mapped else 1)),
        mapped=mapped,
        late={rank: rng.expovariate(1000) for rank in some_ranks(0.1)},
        slow={rank: rng.expovariate(1000) for rank in some_ranks(0.1)},
        again=() if settings["strict"] else tuple(some_ranks(0.3)),
        culprit=rng.choice([0, rng.randrange(size)]),
        damage=rng.choice(DAMAGE) if rng.random() < 0.1 else None,
    )
    if rng.random() < 0.35:
        calls = [(rng.choice(functions), rng.randrange(6)) for _ in range(rng.randint(1, 7))]
        announcers = rng.choice([*["all"] * 6, "culprit", "others"])
        step = replace(step, announced=tuple(calls), announcers=announcers)
    if rng.random() < 0.06:
        step = replace(step, damage=rng.choice(CLAIMS))
    unseen = tuple(itertools.islice(itertools.count(next(fresh)), len(step.numbers) or 1))
    luck = rng.random()
    if luck < 0.15:
        return replace(step, failure=rng.choice(list(FAILURES)))
    if luck < 0.25 and size > 1:
        # Outside strict mode a rank that hits while others miss is left to the deadline.
        numbers = (settings["strict"] and step.numbers) or unseen
        return replace(step, numbers=numbers, dissent=rng.choice(list(DISSENT)))
    if luck < 0.28:
        return replace(step, function="by_rank", numbers=unseen[:1], mapped=False)
    # A rank that leaves a generator's own collective is left to the deadline.
    if luck < 0.40 and step.function != "together":
        struck = {step.culprit, *some_ranks(0.3)}
        signals = {rank: 1 + int(rng.expovariate(1 / 400)) for rank in sorted(struck)}
        return replace(step, signals=signals, again=())
    if 0.40 <= luck < 0.48 and step.function not in NEED_ALL_RANKS:
        return replace(step, venue=rng.choice(["fork", "thread", "pool"]), again=())
    return step


def judge(program, seen_by_rank, threads_allowed):
    """A line for each step whose ranks did not all end in one way that the step allows."""
    by_step = defaultdict(list)
    for seen in seen_by_rank:
        for each in seen:
            by_step[each.where].append(each)
    faults = []
    for (phase_number, group, position), seen in by_step.items():
        phase = program.phases[phase_number]
        step = phase.steps[group][position]
        allowed = _allowed(step, phase.settings, seen)
        if step.venue == "thread" and not threads_allowed and len(seen) > 1:
            allowed |= {"SPMDError"}  # unless it hits, or no other thread is in MPI
        outcomes = {each.outcome for each in seen}
        if step.signals and any(each.failed for each in seen):
            # A signal that comes after the last vote is raised only where it came.
            allowed |= {SIGNALLED}
            outcomes = {each.outcome for each in seen if not each.failed}
            outcomes |= {
                "a lost signal" for each in seen if each.failed and each.outcome != SIGNALLED
            }
        if len(outcomes) > 1 or not outcomes <= allowed:
            faults.append(
                f"phase {phase_number} {phase.settings}, "
                f"ranks {program.partitions[phase.partition][group]}, {step}: "
                f"expected {' or '.join(sorted(allowed))}, "
                f"got {[(each.outcome, each.detail) for each in seen]}"
            )
    return faults


def _allowed(step, settings, seen):
    if step.dissent:
        return {DISSENT[step.dissent]}
    if step.failure and any(each.failed for each in seen):
        if step.failure == "unpicklable error" and len(seen) == 1:
            return {"ValueError"}  # it has nowhere to travel
        unused = step.function == "together" and step.culprit and not settings["strict"]
        if step.failure == "unpicklable result" and unused:
            return {RIGHT}  # only rank 0's is kept
        return {FAILURES[step.failure]}
    if settings["frozen"]:
        return {RIGHT, "CacheMissError"}
    if step.function == "by_rank" and settings["strict"] is True and len(seen) > 1:
        return {"CodeMismatchError"}
    return {RIGHT}
