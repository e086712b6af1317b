"""Rewrites one kernel: finds the names and orders that may change, and chooses them by use."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import loopy as lp

from spmdcache.languages.loopy.canonical import instructions, names, terms
from spmdcache.languages.loopy.canonical.domains import enter_domains, nesting_order
from spmdcache.languages.loopy.canonical.operands import Operands
from spmdcache.languages.loopy.canonical.order import order_of
from spmdcache.languages.loopy.canonical.style import NotUnderstood, Style
from spmdcache.languages.loopy.canonical.terms import Reader, Symbol, Term, group
from spmdcache.languages.loopy.key.effects import Functions
from spmdcache.languages.loopy.key.encoding import Encoder
from spmdcache.languages.loopy.key.refinement import Graph
from spmdcache.languages.loopy.key.sets import SET, normalized


class UnitContext(NamedTuple):
    """What a kernel needs to know of its translation unit."""

    functions: Functions
    callees: Mapping[str, str]  # their new names
    fixed: frozenset[str]  # names that must not change
    taken: frozenset[str]  # names that must not be given


class KernelRewrite:
    """`result()` is the new kernel; `variables`, `ids` and `formals` say where old names went."""

    def __init__(self, kernel: Any, context: UnitContext, style: Style) -> None:
        self._kernel = kernel
        self._instructions = list(kernel.instructions)
        self._context = context
        self._style = style
        self._order = order_of(kernel, context.functions, style)
        fixed = context.fixed | names.words_in_c(kernel, macros_only=True)
        self._letters = names.internal_names(kernel, self._order, fixed)
        self._read()
        self._choose_orders()
        self._symbols = self._name_symbols()
        self.variables = {old: self._symbols[old] for old in self._letters}
        self.ids = self._name_instructions()
        self.formals = {
            formal: f"{self._new(name)}.{place}"
            for name, rule in kernel.substitutions.items()
            for place, formal in enumerate(rule.arguments)
        }

    def _read(self) -> None:
        kernel = self._kernel
        if names.arguments_leak(kernel):
            raise NotUnderstood("the name of a rule's argument decides how it is expanded")
        reader = Reader(self._letters, kernel.substitutions, self._context.callees, self._style)
        self._bodies = [instructions.read(insn, reader) for insn in self._instructions]
        self._rules = {
            name: reader.read(rule.expression, rule.arguments)
            for name, rule in kernel.substitutions.items()
        }
        priorities = (reader.names(inames, ordered=True) for inames in kernel.loop_priority)
        self._priorities = group(priorities, ordered=False)
        if self._style.commute:
            Operands(kernel, self._rules, self._context.functions, self._style).release(
                self._bodies
            )

    def _choose_orders(self) -> None:
        """Build a graph of everything but the internal names, and let it decide all orders."""
        graph, encoder, order = Graph(), Encoder(), self._order
        nodes = {name: graph.node(self._label(name, encoder)) for name in self._letters}

        def holding(label: str, term: Term) -> int:
            terms.enter(term, graph, nodes, encoder)
            node = graph.node(f"{label} {term.shape}")
            if term.node is not None:
                graph.edge(node, "holds", term.node)
            return node

        steps = []
        for insn, body, stage in zip(self._instructions, self._bodies, order.stages, strict=True):
            name = insn.id if insn.id in self._style.keep else ""
            instructions.merge_predicates(body, encoder)
            steps.append(holding(f"stage {stage} {name} {instructions.label(insn, encoder)}", body))
        for name, body in self._rules.items():
            node = holding("rule " + ("" if name in nodes else name), body)
            if name in nodes:
                graph.edge(nodes[name], "is", node)
        holding("priorities", self._priorities)
        self._link(graph, nodes, steps)
        domains = enter_domains(self._kernel, graph, nodes)

        positions = graph.positions(steps)
        for term in (*self._bodies, *self._rules.values(), self._priorities):
            terms.arrange(term, positions)
        self._sequence = sorted(
            range(len(steps)), key=lambda n: (order.stages[n], positions[steps[n]])
        )
        self._ordered_names = sorted(nodes, key=lambda name: positions[nodes[name]])
        self._domain_positions = [positions[node] for node in domains]

    def _label(self, name: str, encoder: Encoder) -> str:
        kernel = self._kernel
        if name in kernel.temporary_variables:
            temporary = kernel.temporary_variables[name]
            hidden = {"name": "", "dim_names": ""}
            if temporary.base_storage in self._letters:
                hidden["base_storage"] = ""
            return encoder.record(temporary, hidden)
        arity = len(kernel.substitutions[name].arguments) if name in kernel.substitutions else None
        tags = kernel.inames[name].tags if name in kernel.inames else None
        entered = [getattr(item, "iname", None) == name for item in kernel.linearization or ()]
        slabs = kernel.iname_slab_increments.get(name)
        return encoder.text((self._letters[name], arity, tags, slabs, entered))

    def _link(self, graph: Graph, nodes: Mapping[str, int], steps: list[int]) -> None:
        step_of = {insn.id: step for insn, step in zip(self._instructions, steps, strict=True)}
        for n, insn in enumerate(self._instructions):
            for earlier in self._order.dependencies[n]:
                graph.edge(steps[n], "after", steps[earlier])
            for other, scope in insn.no_sync_with:
                if other in step_of:
                    graph.edge(steps[n], f"nosync {scope}", step_of[other])
        for first, later in self._order.name_order:
            if first in nodes:
                graph.edge(nodes[first], "sorts before", nodes[later])
        for name, pool in self._kernel.get_temporary_to_base_storage_map().items():
            if name in nodes and pool in nodes:
                graph.edge(nodes[name], "stored in", nodes[pool])

    def _name_symbols(self) -> dict[Symbol, str]:
        """Number each kind of name by first use."""
        kernel = self._kernel
        roots = (*(self._bodies[n] for n in self._sequence), *self._rules.values())
        leaves = [term for root in roots for term in root.walk() if term.parts is None]
        own = (term for n in self._sequence for term in self._bodies[n].walk())
        used = [term.symbol for term in own if isinstance(term.symbol, str)]
        by_use = list(dict.fromkeys(used + self._ordered_names))

        declared = kernel.all_variable_names().union(*kernel.loop_priority, kernel.all_params())
        declared |= set(kernel.get_temporary_to_base_storage_map().values())
        taken = {t.expr.name for t in leaves if t.symbol is None and hasattr(t.expr, "name")}
        taken |= (declared - self._letters.keys()) | names.words_in_c(kernel) | self._context.taken

        def is_taken(name: str) -> bool:
            return name in taken or names.is_mangled(kernel, name)

        arity = max((len(rule.arguments) for rule in kernel.substitutions.values()), default=0)
        kinds: dict[str, list[Symbol]] = {"x": list(range(arity))}
        for name in names.constrained(by_use, self._order.name_order):
            kinds.setdefault(self._letters[name], []).append(name)
        given: dict[Symbol, str] = {}
        for letter, symbols in kinds.items():
            fresh = names.fresh_names(letter, len(symbols), is_taken)
            given.update(zip(symbols, fresh, strict=True))
        return given

    def _name_instructions(self) -> dict[str, str]:
        if self._order.goes_by_name:
            return {}
        ids = [self._instructions[n].id for n in self._sequence]
        free = [name for name in ids if name not in self._style.keep]
        dangling = {name for insn in self._instructions for name, _ in insn.no_sync_with} - set(ids)
        taken = self._style.keep | dangling
        return dict(zip(free, names.fresh_names("s", len(free), taken.__contains__), strict=True))

    def result(self) -> Any:
        kernel, new = self._kernel, self._new
        # loopy may lose an iteration, and then refuse the kernel, unless these come first.
        slabbed = {new(name) for name, ends in kernel.iname_slab_increments.items() if any(ends)}
        domains = [normalized(domain, self.variables, slabbed) for domain in kernel.domains]
        keys = [
            (d.get_var_names(SET), r) for d, r in zip(domains, self._domain_positions, strict=True)
        ]
        parents = kernel.parents_per_domain()
        places = nesting_order(parents, keys)
        result = dataclasses.replace(
            kernel,
            domains=[domains[n] for n in places],
            assumptions=normalized(kernel.assumptions, self.variables),
            instructions=[self._instruction(n) for n in self._sequence],
            inames=_by_name(iname.copy(name=new(name)) for name, iname in kernel.inames.items()),
            temporary_variables=_by_name(map(self._temporary, kernel.temporary_variables.values())),
            substitutions=_by_name(map(self._rule, kernel.substitutions.values())),
            loop_priority=frozenset(tuple(map(new, inames)) for inames in kernel.loop_priority),
            iname_slab_increments=type(kernel.iname_slab_increments)(
                sorted((new(name), slabs) for name, slabs in kernel.iname_slab_increments.items())
            ),
            linearization=kernel.linearization and list(map(self._item, kernel.linearization)),
            silenced_warnings=frozenset(map(self._in_parentheses, kernel.silenced_warnings)),
            applied_iname_rewrites=(),  # a history, in names that are gone
        )
        found = [None if n is None else places[n] for n in result.parents_per_domain()]
        if found != [parents[n] for n in places]:
            raise NotUnderstood("the nesting of domains hangs on their order")
        return result

    def _new(self, name: Any) -> Any:
        return self.variables.get(name, name)

    def _new_id(self, name: Any) -> Any:
        return self.ids.get(name, name)

    def _instruction(self, n: int) -> Any:
        insn = self._instructions[n]
        earlier = (self._instructions[m].id for m in self._order.dependencies[n])
        return insn.copy(
            id=self._new_id(insn.id),
            depends_on=frozenset(map(self._new_id, earlier)),
            depends_on_is_final=insn.depends_on_is_final or self._order.is_complete,
            no_sync_with=frozenset((self._new_id(name), at) for name, at in insn.no_sync_with),
            **instructions.fields(insn, terms.rebuild(self._bodies[n], self._symbols)),
        )

    def _temporary(self, temporary: Any) -> Any:
        return temporary.copy(
            name=self._new(temporary.name),
            base_storage=self._new(temporary.base_storage),
            dim_names=None,  # `precompute` takes them from inames
        )

    def _rule(self, rule: Any) -> Any:
        formals = tuple(self._symbols[n] for n in range(len(rule.arguments)))
        body = terms.rebuild(self._rules[rule.name], self._symbols)
        return lp.SubstitutionRule(self._new(rule.name), formals, body)

    def _item(self, item: Any) -> Any:
        """Rename what an item of the schedule refers to."""
        renamers = {
            "iname": self._new,
            "insn_id": self._new_id,
            "originating_insn_id": self._new_id,
            "comment": self._in_words,
        }
        changes = {
            k: rename(getattr(item, k)) for k, rename in renamers.items() if hasattr(item, k)
        }
        return dataclasses.replace(item, **changes)

    def _in_parentheses(self, text: str) -> str:
        """A text such as `write_race(id)`, with its names changed."""
        head, parenthesis, rest = text.partition("(")
        return head + parenthesis + self._in_words(rest)

    def _in_words(self, text: str) -> str:
        return names.WORD.sub(lambda word: self.ids.get(word[0]) or self._new(word[0]), text)


def _by_name(items: Any) -> dict[str, Any]:
    return {item.name: item for item in sorted(items, key=lambda item: item.name)}
