"""A form or an expression as its user wrote it, to show where two of them differ.

UFL's own text has the process's counters in it, and orders operands by them. This one has what
is in a key, and the user's names.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ufl import classes
from ufl.functionspace import BaseFunctionSpace
from ufl.measure import integral_type_to_measure_name

from spmdcache.languages.ufl.elements import is_a
from spmdcache.languages.ufl.graph import children_first
from spmdcache.languages.ufl.structure import Structure

_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_LARGEST = 60  # operators in a line; a larger part gets a line of its own, so sharing costs nothing
_DATA = {"coefficient": "function", "constant": "constant", "Firedrake constant": "constant"}
_DEFAULT_NAME = re.compile(r"f|(co)?function_\d+|constant_\d+")
# An index (i) or a part (e), by a number of this process's. They are renumbered at the end.
_MARK = re.compile(r"\0([ie])(\d+)\0")


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM
    size: int = 1

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def notation(value: Any, names: Mapping[int, str]) -> Any:
    """Lines of text, else `NotImplemented`. `names` are the program's variables, by address."""
    tensors = _tensors(value) if is_a(value, "firedrake.slate.slate", "TensorBase") else []
    if not (tensors or isinstance(value, (classes.BaseForm, classes.Expr))):
        return NotImplemented
    roots = [each.form for each in tensors if not each.operands] or [value]
    writer = _Writer(children_first(roots), names)
    if not tensors:
        return writer.finish([writer.texts[id(value)].text])
    numbers = {id(each): f"T{number}" for number, each in enumerate(tensors)}
    lines = []
    for each in tensors:
        inside = ", ".join(numbers[id(operand)] for operand in each.operands)
        inside = inside or writer.texts[id(each.form)].text
        lines.append(f"{numbers[id(each)]} = {type(each).__name__}({inside})")
    return writer.finish(lines)


def _tensors(root: Any) -> list[Any]:
    """The nodes of a Slate expression, each once."""
    found, seen = [root], {id(root)}
    for node in found:
        for operand in node.operands:
            if id(operand) not in seen:
                seen.add(id(operand))
                found.append(operand)
    return found


class _Writer:
    def __init__(self, found: Sequence[tuple[Any, Structure]], names: Mapping[int, str]) -> None:
        self.texts: dict[int, _Text] = {}
        self._parts: list[str] = []
        self._spaces: dict[str, str] = {}
        self._made = _named_data(found, names)
        for obj, structure in found:
            text = self._write(obj, structure, [self.texts[id(c)] for c in structure.children])
            if text.size > _LARGEST and isinstance(obj, classes.Expr):
                self._parts.append(text.text)
                text = _Text(f"\0e{len(self._parts) - 1}\0")
            self.texts[id(obj)] = text

    def _write(self, obj: Any, structure: Structure, operands: list[_Text]) -> _Text:
        if (name := self._made.get(structure.serial)) or isinstance(obj, classes.Argument):
            name = name or _argument(obj)
            is_function = operands and not isinstance(obj, classes.Constant)
            self._spaces[name] = operands[0].text if is_function else f"shape {obj.ufl_shape}"
            return _Text(name)
        if isinstance(obj, classes.Conj) and isinstance(obj.ufl_operands[0], classes.Inner):
            # UFL's way to write an inner product whose operands it has swapped.
            first, second = (self.texts[id(each)] for each in obj.ufl_operands[0].ufl_operands)
            return _Text(f"inner({second.text}, {first.text})", _ATOM, operands[0].size)
        size = 1 + sum(each.size for each in operands)
        if isinstance(obj, classes.Operator):
            return _Text(*_operator(obj, operands), size)
        if isinstance(obj, classes.ScalarValue):
            return _Text(text := repr(obj.value()), _PRODUCT if text[0] == "-" else _ATOM)
        return _Text(_other(obj, structure, operands))

    def finish(self, lines: list[str]) -> str:
        numbers: dict[str, str] = {}
        for line in lines:  # it grows by the parts that it refers to
            for mark in _MARK.finditer(line):
                if mark[1] == "e" and mark[0] not in numbers:
                    numbers[mark[0]] = f"e{len(numbers) + 1}"
                    lines.append(f"{mark[0]} = {self._parts[int(mark[2])]}")
        body = "\n".join(lines)
        indices = (mark[0] for mark in _MARK.finditer(body) if mark[1] == "i")
        numbers |= {mark: f"i{n}" for n, mark in enumerate(dict.fromkeys(indices))}
        body = _MARK.sub(lambda mark: numbers[mark[0]], body)
        return "\n".join([*self._orders(body), body, *self._legend(), ""])

    def _orders(self, body: str) -> Iterator[str]:
        def place(name: str) -> int:
            found = re.search(rf"(?<![\w.]){re.escape(name)}(?![\w#])", body)
            return found.start() if found else len(body)

        if len(self._made) > 1:
            yield "used in the order " + ", ".join(sorted(self._made.values(), key=place))
        for counter, serials in itertools.groupby(self._made, lambda serial: serial[0]):
            if len(made := [self._made[serial] for serial in serials]) > 1:
                yield f"{_DATA[counter]}s made in the order {', '.join(made)}"

    def _legend(self) -> Iterator[str]:
        return (f"where {name} has {space}" for name, space in sorted(self._spaces.items()))


def _named_data(found: Sequence[tuple[Any, Structure]], names: Mapping[int, str]) -> dict[Any, str]:
    """Functions and constants by serial, oldest first: by their own names, or their variables'."""
    data = {each.serial: obj for obj, each in found if each.serial and each.serial[0] in _DATA}
    chosen = {}
    for serial, obj in sorted(data.items()):
        name = getattr(obj, "name", None)
        name = name() if callable(name) else name
        if not isinstance(name, str) or _DEFAULT_NAME.fullmatch(name):
            name = names.get(id(obj), _DATA[serial[0]])
        chosen[serial] = " ".join(name.replace("\0", "").split())
    totals, seen = Counter(chosen.values()), Counter[str]()
    for serial, name in chosen.items():
        seen[name] += 1
        chosen[serial] = f"{name}#{seen[name]}" if totals[name] > 1 else name
    return chosen


def _argument(obj: Any) -> str:
    name = {0: "TestFunction", 1: "TrialFunction"}.get(obj.number(), f"Argument{obj.number()}")
    return name if obj.part() is None else f"{name}#{obj.part()}"


def _operator(obj: Any, operands: list[_Text]) -> tuple[str, int]:
    if isinstance(obj, (classes.Sum, classes.Product)):
        sign, own = (" + ", _SUM) if isinstance(obj, classes.Sum) else (" * ", _PRODUCT)
        # A chain goes first, and so reads as it was built; then numbers; then by name.
        a, b = sorted(operands, key=lambda o: (o.binding != own, _MARK.sub("", o.text)))
        return f"{a.within(own)}{sign}{b.within(own + 1)}", own
    if isinstance(obj, classes.Division):
        return f"{operands[0].within(_PRODUCT)} / {operands[1].within(_POWER)}", _PRODUCT
    if isinstance(obj, classes.Power):
        return f"{operands[0].within(_ATOM)}**{operands[1].within(_ATOM)}", _POWER
    if isinstance(obj, classes.Indexed):
        return f"{operands[0].within(_ATOM)}[{operands[1].text}]", _ATOM
    if isinstance(obj, classes.Interpolate):
        return f"interpolate({operands[0].text}, {operands[1].text})", _ATOM
    if isinstance(obj, classes.Restricted):
        return f"{operands[0].within(_ATOM)}({obj.side()!r})", _ATOM
    return f"{obj._ufl_handler_name_}({', '.join(each.text for each in operands)})", _ATOM


def _other(obj: Any, structure: Structure, operands: list[_Text]) -> str:
    if isinstance(obj, classes.Form):
        return "\n+ ".join(each.text for each in operands)
    if isinstance(obj, classes.Integral):
        measure = integral_type_to_measure_name.get(obj.integral_type(), obj.integral_type())
        options = [f"{name}={value!r}" for name, value in sorted(obj.metadata().items())]
        where = [] if obj.subdomain_id() == "everywhere" else [str(obj.subdomain_id())]
        inside = ", ".join(where + options)
        return f"{operands[0].within(_PRODUCT)} * {measure}" + f"({inside})" * bool(inside)
    if isinstance(obj, classes.MultiIndex):
        indices = obj.indices()
        return ", ".join(
            f"\0i{each.count()}\0" if isinstance(each, classes.Index) else str(each)
            for each in indices
        )
    if isinstance(obj, BaseFunctionSpace):
        return f"the element {operands[-1].text}"
    if isinstance(obj, classes.Coargument):
        return operands[0].text
    if isinstance(obj, classes.Zero):
        return "0"
    if isinstance(obj, classes.GeometricQuantity) or structure.serial:
        return type(obj).__name__
    if operands:
        return f"{type(obj).__name__}({', '.join(each.text for each in operands)})"
    return " ".join(str(obj).replace("\0", "").split())
