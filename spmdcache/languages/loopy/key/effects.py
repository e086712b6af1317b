"""What each instruction of a kernel reads and writes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import loopy as lp
import pymbolic.primitives as p
from loopy.kernel.instruction import MultiAssignmentBase
from loopy.library.function import get_loopy_callables
from loopy.symbolic import LinearSubscript, Reduction, ResolvedFunction, SubArrayRef

from spmdcache.languages.loopy.key.sets import PARAM

OUTSIDE = "<outside>"  # stands for the state that a function we cannot see into may change
Loops = frozenset[str]


class Access(NamedTuple):
    """One mention of a variable. `cell` is its index, or `None` if it may touch any."""

    storage: str
    cell: tuple[Any, ...] | None
    loops: Loops
    writes: bool
    accumulates: bool = False  # it is one side of `x = x + ...`


@dataclasses.dataclass
class Effects:
    """One instruction's accesses, and for each reduction the loops around it and its own."""

    accesses: list[Access] = dataclasses.field(default_factory=list)
    reductions: list[tuple[Loops, Loops]] = dataclasses.field(default_factory=list)
    is_fence: bool = False  # C code or a barrier: nothing may move past it


def children(node: Any) -> tuple[Any, ...]:
    """The fields of an expression node or the items of a tuple; nothing for a leaf."""
    if isinstance(node, tuple):
        return node
    if isinstance(node, p.ExpressionNode):
        return tuple(getattr(node, name) for name in field_names(node.__class__))
    return ()


@functools.lru_cache(maxsize=256)
def field_names(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls))


def subexpressions(expr: Any) -> Iterator[Any]:
    stack = [expr]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(children(node))


def variables_in(expr: Any) -> set[str]:
    return {node.name for node in subexpressions(expr) if isinstance(node, p.Variable)}


def layout_variables(variable: Any) -> set[str]:
    """The names that an argument's or a temporary's shape, strides and offset mention."""
    strides = tuple(getattr(tag, "stride", 0) for tag in getattr(variable, "dim_tags", None) or ())
    parts = ("shape", "storage_shape", "base_indices", "offset")
    layout = tuple(getattr(variable, part, None) for part in parts)
    return variables_in((strides, layout)) | {part for part in layout if isinstance(part, str)}


def is_fence(insn: Any) -> bool:
    if type(insn) is lp.CInstruction:
        return bool(insn.code.strip())
    return type(insn) not in (lp.Assignment, lp.CallInstruction, lp.NoOpInstruction)


class Functions:
    """Tells the functions that only compute their results from those that may do more."""

    def __init__(self, target: Any, callables: Mapping[Any, Any]) -> None:
        self._target = target
        self._registered = callables
        self._pure: dict[Any, bool] = {}

    @functools.cached_property
    def _callables(self) -> dict[Any, Any]:
        builtin = self._target.get_device_ast_builder().known_callables
        return {**builtin, **get_loopy_callables(), **self._registered}

    def is_impure_call(self, node: Any) -> bool:
        return isinstance(node, (p.Call, p.CallWithKwargs)) and not self.is_pure(node.function)

    def is_pure(self, function: Any) -> bool:
        if isinstance(function, ResolvedFunction):
            function = function.function
        name = function.name if isinstance(function, p.Variable) else function
        if name not in self._pure:
            self._pure[name] = False  # what a recursive call finds
            found: Any = self._callables.get(name)
            is_kernel = isinstance(found, lp.CallableKernel)
            self._pure[name] = self._is_pure(found.subkernel) if is_kernel else _is_builtin(found)
        return self._pure[name]

    def _is_pure(self, kernel: Any) -> bool:
        temporaries = kernel.temporary_variables.values()
        if any(t.address_space == lp.AddressSpace.GLOBAL and not t.read_only for t in temporaries):
            return False
        found = effects_of(kernel, self)
        accesses = (access for effects in found for access in effects.accesses)
        return not any(e.is_fence for e in found) and all(a.storage != OUTSIDE for a in accesses)


def _is_builtin(function: Any) -> bool:
    return type(function).__module__.startswith(("loopy.library.", "loopy.target."))


def effects_of(kernel: Any, functions: Functions) -> list[Effects]:
    """The effects of each instruction, in order. Variables that nothing writes are left out."""
    expanded = lp.expand_subst(kernel) if kernel.substitutions else kernel
    scanner = _Scanner(kernel, functions)
    found = [scanner.scan(insn) for insn in expanded.instructions]
    written = {a.storage for effects in found for a in effects.accesses if a.writes}
    for effects in found:
        effects.accesses = [a for a in effects.accesses if a.storage in written]
    return found


class _Scanner:
    def __init__(self, kernel: Any, functions: Functions) -> None:
        self._kernel = kernel
        self._functions = functions
        self._variables = {**kernel.arg_dict, **kernel.temporary_variables}
        self._layouts = {name: layout_variables(v) for name, v in self._variables.items()}
        self._shared = kernel.get_temporary_to_base_storage_map()
        self._bounds_are_checked = kernel.options.enforce_array_accesses_within_bounds is True
        self._pools = set(self._shared.values())
        params = {name for domain in kernel.domains for name in domain.get_var_names(PARAM)}
        self._computed_bounds = params & kernel.get_written_variables()

    def scan(self, insn: Any) -> Effects:
        effects = Effects(is_fence=is_fence(insn))
        loops = frozenset(insn.within_inames)
        self._read_bounds(effects, loops)
        for assignee in getattr(insn, "assignees", ()):
            self._walk(effects, assignee, loops, writes=True)
        self._walk(effects, tuple(insn.predicates), loops)
        # Neighbours share one test of a predicate, so what comes between them adds a call.
        effects.is_fence |= any(access.storage == OUTSIDE for access in effects.accesses)
        if isinstance(insn, MultiAssignmentBase):
            self._walk(effects, insn.expression, loops)
        else:
            self._walk(effects, tuple(map(p.Variable, insn.read_dependency_names())), loops)
            effects.accesses = [access._replace(cell=None) for access in effects.accesses]
        if any(access.storage == OUTSIDE for access in effects.accesses):
            # Such a function writes its own call, so it may take the address of anything in it.
            effects.accesses = [self._exposed(access) for access in effects.accesses]
        elif isinstance(insn, lp.Assignment):
            _mark_accumulation(insn, effects.accesses)
        return effects

    def _exposed(self, access: Access) -> Access:
        variable = self._variables.get(access.storage)
        is_input = getattr(variable, "is_output", None) is False  # declared `const` in C
        is_constant = is_input or getattr(variable, "read_only", False)
        return access._replace(cell=None, writes=access.writes or not is_constant)

    def _walk(self, effects: Effects, root: Any, loops: Loops, writes: bool = False) -> None:
        stack = [root]
        while stack:
            node = stack.pop()
            if isinstance(node, p.Variable):
                self._touch(effects, node.name, None, loops, writes)
            elif isinstance(node, (p.Subscript, LinearSubscript)) and isinstance(
                node.aggregate, p.Variable
            ):
                index = node.index_tuple if isinstance(node, p.Subscript) else None
                self._touch(effects, node.aggregate.name, index, loops, writes)
                self._walk(effects, node.index, loops)
            elif isinstance(node, Reduction):
                effects.reductions.append((loops, frozenset(node.inames)))
                self._read_bounds(effects, loops.union(node.inames))
                self._walk(effects, node.expr, loops.union(node.inames))
            elif isinstance(node, SubArrayRef):
                swept = loops.union(iname.name for iname in node.swept_inames)
                self._read_bounds(effects, swept)
                self._walk(effects, node.subscript, swept, writes)
            else:
                if self._functions.is_impure_call(node):
                    effects.accesses.append(Access(OUTSIDE, None, loops, writes=True))
                stack.extend(children(node))

    def _touch(self, effects: Effects, name: str, index: Any, loops: Loops, writes: bool) -> None:
        if name not in self._variables:
            return
        storage = self._shared.get(name, name)
        may_wrap = len(index or ()) > 1 and not self._bounds_are_checked
        if storage in self._pools or may_wrap or not _has_distinct_cells(self._variables[name]):
            index = None
        elif index is None and getattr(self._variables[name], "shape", ()) == ():
            index = ()
        effects.accesses.append(Access(storage, index, loops, writes))
        effects.accesses += [Access(size, None, loops, False) for size in self._layouts[name]]

    def _read_bounds(self, effects: Effects, loops: Loops) -> None:
        if self._computed_bounds and loops:
            params = self._kernel.get_inames_domain(loops).get_var_names(PARAM)
            for name in self._computed_bounds.intersection(params):
                self._touch(effects, name, None, loops, writes=False)


def _has_distinct_cells(variable: Any) -> bool:
    """Whether different indices are different cells, which explicit strides need not give."""
    tags = list(getattr(variable, "dim_tags", None) or ())
    if len(tags) == 1:
        stride = getattr(tags[0], "stride", 0)
        return stride is lp.auto or (p.is_constant(stride) and stride != 0)
    return all(getattr(tag, "layout_nesting_level", None) is not None for tag in tags)


def _mark_accumulation(insn: Any, accesses: list[Access]) -> None:
    terms = [insn.expression]
    for term in terms:
        if isinstance(term, p.Sum):
            terms.extend(term.children)
    if len(terms) == 1 or not accesses or insn.assignee not in terms:
        return
    target = next((access.storage for access in accesses if access.writes), None)
    places = [place for place, access in enumerate(accesses) if access.storage == target]
    if len(places) == 2:
        for place in places:
            accesses[place] = accesses[place]._replace(accumulates=True)
