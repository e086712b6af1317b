"""One `mpiexec` job of the fault campaign: runs programs until they are done or it is killed."""

import collections
import concurrent.futures
import contextlib
import faulthandler
import functools
import json
import logging
import os
import pickle
import random
import shutil
import signal
import sys
import threading
import time
import types
import warnings
from pathlib import Path

import fault_programs
from fault_programs import RIGHT, Seen
from mpi4py import MPI
from mpi4py.futures import MPICommExecutor

import spmdcache
from spmdcache import host
from spmdcache.engine import scope
from spmdcache.mpi import signals
from spmdcache.store import claims
from spmdcache.store.folder import Folder

WORLD = MPI.COMM_WORLD
CACHE = Path(os.environ["SPMD_CACHE_DIR"])


class Unsupported(Exception):
    def __init__(self, cell, degree):
        super().__init__(f"{cell} of degree {degree}")


class Stop(BaseException):
    """What the handler of a signal raises."""


class Communal:
    """Unpickling it is collective."""

    def __init__(self, number):
        self.number = number

    def __setstate__(self, state):
        (self.number,) = set(TROUBLE.comm.allgather(state["number"]))

    def __eq__(self, other):
        return self.number == other.number


class Trouble:
    """What this rank's generators suffer in the current step."""

    delay, failure, failed, comm = 0.0, None, False, None

    def strike(self, result, *, outermost=True):
        if self.delay:
            time.sleep(self.delay)
        outbox = (inside := scope.current()) and inside.outermost.outbox
        is_early = outbox and outbox.is_early
        EVENTS["early generations"] += bool(is_early)
        # An inner call's result is only part of the one that travels.
        if self.failure is None or (self.failure == "unpicklable result" and not outermost):
            return result
        self.failed = self.failed or not is_early  # an announced call's failure must not show
        if self.failure.endswith("collective"):
            with contextlib.suppress(*[Exception] * self.failure.startswith("swallowed")):
                self.comm.bcast("stray")
            return result
        if self.failure == "unpicklable result":
            return threading.Lock()
        raise {
            "error": ArithmeticError("planned"),
            "two-argument error": Unsupported("prism", 3),
            "exit": SystemExit(3),
            "interrupt": KeyboardInterrupt(),
            "unpicklable error": ValueError(threading.Lock()),
        }[self.failure]


def generators(cached, trouble):
    """The functions that programs call. `seed` keeps each program's keys to itself."""

    @cached()
    def table(seed, n, comm):
        size = [10, 3000, 90_000][n % 3]
        return trouble.strike((n, random.Random(f"{seed} {n}").randbytes(size)))

    @cached()
    def kernel(seed, n, comm):
        a, b = {f"left{n}", f"right{n}"}  # in each rank's own hash order
        body = f"double {a} = x * {seed}, {b} = x + {n}; return {a} - {b};"
        return trouble.strike(f"double f(double x) {{ {body} }}")

    @cached()
    def chain(seed, n, comm):
        below = chain(seed, n - 1, comm) if n % 4 else ()
        return trouble.strike((*below, seed + n), outermost=False)

    @cached()
    def nested(seed, n, comm):
        return trouble.strike({"n": n, "chain": chain(seed, n, comm)})

    @cached(generate="all", key=lambda seed, n, comm: (seed, n))
    def together(seed, n, comm):
        return trouble.strike([seed, comm.allreduce(n)])

    @cached(persist=False)
    def in_memory(seed, n, comm):
        return trouble.strike((seed, n, chain(seed, n, comm)))

    @cached()
    def by_rank(seed, n, comm):
        return trouble.strike((seed, n, comm.rank))

    @cached()
    def threaded(seed, n, comm):
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            chains = list(pool.map(chain, [seed] * 2, [n, n + 4], [comm] * 2))
        return trouble.strike(chains)

    @cached()
    def communal(seed, n, comm):
        return trouble.strike(Communal(seed + n))

    every = table, kernel, chain, nested, together, in_memory, by_rank, threaded, communal
    return {function.__name__: function for function in every}


TROUBLE = Trouble()
COUNTS = collections.Counter()  # of calls, which ranks count alike
EVENTS = collections.Counter()  # summed over the ranks
CACHED = generators(lambda **options: spmdcache.cached(ignore=["trouble"], **options), TROUBLE)
UNCACHED = generators(lambda **options: lambda function: function, Trouble())


@functools.lru_cache
def right_value(name, seed, n, size):
    """What the plain function gives on rank 0 of `size`, worked out without communication."""
    alone = types.SimpleNamespace(rank=0, allreduce=lambda number: number * size)
    return spmdcache.canonicalize(UNCACHED[name](seed, n, alone))


def damage_claims(kind, rng):
    for file in CACHE.glob("entries/*.claim"):
        with contextlib.suppress(OSError):
            if kind == "claims deleted":
                file.unlink()
            else:
                silent = f"{rng.getrandbits(64):016x} elsewhere 1\n".encode()
                file.write_bytes(rng.randbytes(9) if kind == "claims scribbled" else silent)
            EVENTS["damaged claims"] += 1


def counted_wait(*arguments, wait=claims.wait, **options):
    EVENTS["waits for claims"] += 1
    wait(*arguments, **options)


def damage(kind, rng):
    """Done while other ranks and groups are in their calls, so any file may vanish."""
    folder = Folder(CACHE)
    with contextlib.suppress(OSError, IndexError, ValueError, spmdcache.SPMDError):
        recent = sorted(folder.files())[-3:]
        key, other = rng.choice(recent).key, rng.choice(recent).key
        file = Path(folder.path_of(key))
        data = bytearray(file.read_bytes())
        if kind == "flip":
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
            file.write_bytes(data)
        elif kind == "truncate":
            file.write_bytes(data[: rng.randrange(len(data))])
        elif kind == "swap":
            shutil.copyfile(folder.path_of(other), file)
        elif kind == "junk pickle" and (entry := folder.read(key)):
            folder.write(entry._replace(payload=b"cno_such_module\nKernel\n."))
        elif kind == "delete":
            file.unlink()
        elif kind == "index":
            (CACHE / "entries/index-1").write_bytes(rng.randbytes(rng.choice([0, 7, 96])))
        elif kind == "everything":
            shutil.rmtree(CACHE)


def call(step, seed, comm):
    name, numbers = step.function, list(step.numbers)
    if step.dissent and comm.rank == step.culprit:
        if step.dissent == "function":
            name = "kernel" if name == "table" else "table"
        else:
            numbers[-1] = numbers[-1] + 10 if step.dissent == "argument" else threading.Lock()
    if step.mapped:
        return CACHED[name].map([seed] * len(numbers), numbers, [comm] * len(numbers))
    return [CACHED[name](seed, numbers[0], comm)]


def call_on_world(step, seed):
    return call(step, seed, WORLD)


def in_a_fork(step, seed, comm):
    """The culprit's child makes the call, and then all ranks do."""
    if comm.rank == step.culprit:
        ours, theirs = os.pipe()
        if (child := os.fork()) == 0:
            try:
                with open(theirs, "wb") as pipe, contextlib.suppress(spmdcache.CacheMissError):
                    pickle.dump(call(step, seed, comm), pipe)
            except BaseException:
                os._exit(1)
            os._exit(0)
        os.close(theirs)
        with open(ours, "rb") as pipe:
            answer = pipe.read()
        right = [right_value(step.function, seed, n, 1) for n in step.numbers]
        if os.waitpid(child, 0)[1] or (answer and pickle.loads(answer) != right):
            raise SystemError("the forked child went wrong")
    return call(step, seed, comm)


def in_a_thread(step, seed, comm):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(call, step, seed, comm).result()


def in_a_pool(step, seed, comm):
    """One worker of mpi4py.futures makes the call."""
    if comm is not WORLD:
        return call(step, seed, comm)
    with MPICommExecutor(root=step.culprit) as pool:
        task = pool and pool.submit(call_on_world, step, seed)
        outcome = task and (task.exception() or task.result())
    if isinstance(outcome := WORLD.bcast(outcome, step.culprit), BaseException):
        raise outcome
    return outcome


VENUES = {None: call, "fork": in_a_fork, "thread": in_a_thread, "pool": in_a_pool}


def stop_signal(number, frame):
    TROUBLE.failed = True
    raise Stop


def signal_after(calls):
    """Send this rank a signal that many function calls after it has set out to meet the others."""

    def count(frame, event, argument):
        nonlocal calls
        if (
            event == "call"
            and signals._armed
            and signal.getsignal(signal.SIGUSR1) is not stop_signal
        ):
            calls -= 1
            if calls == 0:
                signal.raise_signal(signal.SIGUSR1)

    sys.setprofile(count)


def take(step, where, seed, comm):
    guilty = comm.rank == step.culprit
    if step.damage and guilty:
        harm = damage_claims if step.damage in fault_programs.CLAIMS else damage
        harm(step.damage, random.Random(f"{seed} {where}"))
    if step.signals:
        # A rank interrupted before it has joined the miss leaves the others to the deadline.
        host.settings_of(comm)
        comm.Barrier()
    if comm.rank in step.late:
        time.sleep(step.late[comm.rank])
    TROUBLE.delay, TROUBLE.failed = step.slow.get(comm.rank), False
    TROUBLE.failure = step.failure if guilty else None
    TROUBLE.comm = comm
    if "collective" in str(step.failure) and (comm.size == 1 or step.function == "together"):
        TROUBLE.failure = None  # it is no fault there
    if step.announcers in ("all", "culprit" if guilty else "others"):
        for name, number in step.announced:
            CACHED[name].prefetch(seed, number, comm)
    try:
        if comm.rank in step.signals:
            signal_after(step.signals[comm.rank])
        values = VENUES[step.venue](step, seed, comm)
        if comm.rank in step.again and not step.mapped:
            values += call(step, seed, comm)
    except BaseException as error:
        return Seen(where, type(error).__name__, str(error)[:500], TROUBLE.failed)
    finally:
        sys.setprofile(None)
        if claims.any_held():
            raise SystemError(f"a claim outlives its call: {claims.purposes()}")
    right = [right_value(step.function, seed, n, comm.size) for n in step.numbers]
    if comm.rank in step.again and not step.mapped:
        right *= 2
    if values == right:
        return Seen(where, RIGHT, "", TROUBLE.failed)
    return Seen(where, "a wrong value", f"{values!r:.200}, not {right!r:.200}", TROUBLE.failed)


def run(program, may_kill):
    """What this rank saw. Within a phase the ranks do not wait for each other."""
    colours = [
        next(colour for colour, group in enumerate(groups) if WORLD.rank in group)
        for groups in program.partitions
    ]
    comms = [WORLD]
    for groups, colour in list(zip(program.partitions, colours, strict=True))[1:]:
        comms.append(WORLD.Split(colour, groups[colour].index(WORLD.rank)))
    kill = program.kill if may_kill and program.kill and program.kill.rank == WORLD.rank else None
    seen = []
    for number, phase in enumerate(program.phases):
        if kill and kill.phase == number:
            signal.setitimer(signal.ITIMER_REAL, kill.after)  # fatal, wherever it lands
        if phase.forget:
            forget()
        if phase.in_step:
            WORLD.Barrier()
        comm, colour = comms[phase.partition], colours[phase.partition]
        with spmdcache.configure(**phase.settings):
            for position, step in enumerate(phase.steps[colour]):
                seen.append(take(step, (number, colour, position), program.seed, comm))
    while kill:
        signal.pause()
    forget()
    for comm in comms[1:]:
        comm.Free()
    return seen


def forget():
    for function in CACHED.values():
        COUNTS.update(function.cache_info()._asdict())
        function.cache_clear()


def main(log, first, stop, spared, kill_rate, patience):
    logging.getLogger("spmdcache").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", spmdcache.CodeMismatchWarning)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR1, stop_signal)
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    claims.wait, claims.ANSWER_EVERY, claims.DEAD_AFTER = counted_wait, 0.05, 0.3
    threads_allowed = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    for seed in range(first, stop):
        faulthandler.dump_traceback_later(patience, exit=True)
        program = fault_programs.program(seed, WORLD.size, kill_rate)
        if program.kill:
            WORLD.Barrier()  # the last verdict is on file first
        seen_by_rank = WORLD.gather(run(program, may_kill=seed != spared))
        events = WORLD.reduce(+EVENTS)
        if WORLD.rank == 0:
            outcomes = {each.where: each.outcome for seen in seen_by_rank for each in seen}
            verdict = {
                "seed": seed,
                "faults": fault_programs.judge(program, seen_by_rank, threads_allowed),
                "outcomes": collections.Counter(outcomes.values()) + events,
                "counts": {f"{name} on rank 0": count for name, count in COUNTS.items()},
            }
            with open(log, "a") as file:
                print(json.dumps(verdict), file=file)
        COUNTS.clear()
        EVENTS.clear()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
