"""loopy's transformations, at random places in a kernel."""

import contextlib
import io
import warnings

import loopy as lp


def transformed(unit, random):
    """`unit` after a few transformations. They need not keep its results."""
    for _ in range(random.randint(1, 3)):
        change = random.choice([_split, _split, _prefetch, _precompute, _inline, _prepare, _tag])
        with (
            contextlib.suppress(Exception),  # loopy refuses in many ways
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            unit = change(unit, unit.default_entrypoint, random)
    return unit


def _iname(kernel, random):
    return random.choice(sorted(kernel.all_inames()))


def _split(unit, kernel, random):
    tag, slabs = random.choice([None, None, "unr", "ilp"]), random.choice([(0, 0), (0, 1)])
    return lp.split_iname(unit, _iname(kernel, random), 2, inner_tag=tag, slabs=slabs)


def _tag(unit, kernel, random):
    return lp.tag_inames(unit, {_iname(kernel, random): random.choice(["unr", "ilp", "ilp.seq"])})


def _prefetch(unit, kernel, random):
    name = random.choice(sorted(kernel.get_read_variables() & set("abcd")))
    return lp.add_prefetch(unit, name, sorted(kernel.all_inames()), default_tag=None)


def _precompute(unit, kernel, random):
    rule = random.choice(sorted(kernel.substitutions))
    return lp.precompute(unit, rule, [_iname(kernel, random)], default_tag=None)


def _inline(unit, kernel, random):
    if "callee" in unit.callables_table:
        return lp.inline_callable_kernel(unit, "callee")
    return lp.assignment_to_subst(unit, random.choice(sorted(kernel.temporary_variables)))


def _prepare(unit, kernel, random):
    return random.choice([lp.realize_reduction, lp.preprocess_program, lp.expand_subst])(unit)
