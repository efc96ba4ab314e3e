"""The record that defines an op: signature, docstring, formula, and its shape, type and gradient rules."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphdl._util.wording import spelt
from graphdl.errors import GraphdlError
from graphdl.graph.arguments import matched_arguments
from graphdl.graph.dtypes import TypeRule, gives_float
from graphdl.graph.interval import Interval
from graphdl.graph.node import OPS, Node
from graphdl.graph.size import Shape, Size, is_whole

# (incoming gradient, the node, its operands..., its attrs as keywords) -> gradient of one operand
GradientRule = Callable[..., Node]


class Kind(enum.Enum):
    LEAF = "a value that is given, not computed"
    ELEMENTWISE = "a formula on single numbers, written against NumPy or the vector emitter alike"
    STRUCTURAL = "one of the few ways to move or combine numbers, which each back end knows"
    HOST = "a formula on whole arrays, which always runs in NumPy"
    COMPOSITE = "written in other ops"


@dataclass(frozen=True)
class Parameter:
    """One parameter of an op. Its annotation says whether it takes tensors or a setting, and which kind."""

    name: str
    annotation: str
    default: Any = inspect.Parameter.empty

    @cached_property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @cached_property
    def takes_tensor(self) -> bool:
        return self.annotation in ("Node", "Node | None")

    @cached_property
    def takes_tensors(self) -> bool:
        return self.annotation == "Nodes"


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """Calling an op checks its arguments and makes a node. Numbers, sizes and lists are taken as tensors."""

    name: str
    kind: Kind
    # A composite's expansion, an element-wise formula, or any other op's shape rule. It gives the signature and doc.
    definition: Callable[..., Any]
    # The heading under which users find it; without one, the language does not offer the op by name.
    group: str = ""
    # An expression in the language, over the tensors that `ops.EXAMPLE_SHAPES` lists. Docs show it and tests run it.
    example: str = ""
    shape_rule: Callable[..., Shape] | None = None
    formula: Callable[..., Any] | None = None
    # One rule per operand (None: no gradient), or one rule that is first told the operand's position.
    # A composite with no rules is differentiated through its expansion.
    gradients: tuple[GradientRule | None, ...] | GradientRule | None = None
    # It only selects or rearranges the entries of its first operand.
    moves: bool = False
    # Each entry of the result depends only on the operands' entries at its position. Element-wise ops all do.
    pointwise: bool = False
    type_rule: TypeRule = gives_float
    # The operands that only choose among entries, as a condition or an index does. Their types stay their own.
    selectors: tuple[int, ...] = ()
    # (the node, an interval for each operand) -> an interval that holds the result. Without it, any number.
    bounds: Callable[..., Interval] | None = None
    # (an interval for each operand) -> whether finite operands can give an infinite or NaN result or derivative
    is_singular: Callable[..., bool] | None = None
    # The machine type of an op that has only one.
    dtype: str | None = None

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.definition) or ""

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        declared = inspect.signature(self.definition).parameters.values()
        if self.definition is self.formula:
            return tuple(Parameter(p.name, "Node") for p in declared if p.name != "xp")
        return tuple(Parameter(p.name, p.annotation, p.default) for p in declared)

    @property
    def signature(self) -> str:
        """As a user writes it: `softmax(x, axis=-1)`."""
        shown = [p.name if p.required else f"{p.name}={_spelling(p.default)}" for p in self.parameters]
        return f"{self.name}({', '.join(shown)})"

    def __call__(self, *args: Any, **kwargs: Any) -> Node:
        given = self.bind(args, kwargs)
        operands: list[Node] = []
        attrs: dict[str, Any] = {}
        for parameter in self.parameters:
            value = given[parameter.name]
            if type(value) is Node and parameter.takes_tensor:
                operands.append(value)
            elif parameter.takes_tensors:
                value = tuple(map(as_node, value if isinstance(value, list | tuple) else [value]))
                operands += value
            elif parameter.takes_tensor and (value is not None or parameter.required):
                value = as_node(value)
                operands.append(value)
            elif not parameter.takes_tensor:
                value = attrs[parameter.name] = self._setting(parameter, value)
            given[parameter.name] = value
        if self.shape_rule:
            return Node(
                self, tuple(operands), attrs, self.shape_rule(**given), attrs.get("dtype", self.dtype or "float64")
            )
        expansion: Node = self.definition(**given)
        return Node(self, tuple(operands), attrs, expansion.shape, expansion.dtype, expansion)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The argument of each parameter, defaults included."""
        names, defaults = self._names_and_defaults
        return defaults | matched_arguments(self.name, names, defaults, args, kwargs, lambda: self.signature)

    @cached_property
    def _names_and_defaults(self) -> tuple[list[str], dict[str, Any]]:
        return [p.name for p in self.parameters], {p.name: p.default for p in self.parameters if not p.required}

    def value_operands(self, node: Node) -> Sequence[Node]:
        """The operands of one of its nodes that are not selectors."""
        return (
            [x for at, x in enumerate(node.operands) if at not in self.selectors] if self.selectors else node.operands
        )

    def gradient(self, node: Node, position: int, incoming: Node) -> Node | None:
        """What a node of this op passes back to one operand, before broadcasting is undone."""
        if callable(self.gradients):
            return self.gradients(position, incoming, node, *node.operands, **node.attrs)
        if self.gradients is None:
            raise GraphdlError(f"{self.name} has no gradient", node.origin.span)
        rule = self.gradients[position] if position < len(self.gradients) else None
        return rule(incoming, node, *node.operands, **node.attrs) if rule else None

    def _setting(self, parameter: Parameter, value: Any) -> Any:
        value = _frozen(value)
        if parameter.annotation in _SETTING_KINDS:
            description, accepts = _SETTING_KINDS[parameter.annotation]
            if not accepts(value):
                message = f"{self.name} needs {description} for {parameter.name}, but got {_spelling(value)}"
                raise GraphdlError(message, notes=[f"it is called as {self.signature}"])
        return value


def as_node(value: Any) -> Node:
    """A node for a number, a size, an array, or nested lists of those and of nodes. Integers stay int64."""
    if isinstance(value, Node):
        return value
    if isinstance(value, Size):
        return OPS["size"](value)
    if isinstance(value, list | tuple | range) and not all(isinstance(item, int | float) for item in value):
        items = [as_node(item) for item in value]
        if all(item.op.name == "constant" and item.shape == items[0].shape for item in items):
            return as_node(np.stack([item.attrs["value"] for item in items]))
        return OPS["stack"](items)
    if not isinstance(value, int | float | list | tuple | range | np.ndarray | np.generic):
        raise GraphdlError(f"expected a number or a tensor, but got {_spelling(value)}")
    array = np.asarray(value)
    try:
        array = array.astype(np.int64 if np.can_cast(array.dtype, np.int64) else np.float64, copy=False)
    except OverflowError:
        raise GraphdlError("this number is too large: the limit is about 1.8e308") from None
    return Node(OPS["constant"], (), {"value": array}, array.shape, array.dtype.name)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | range) else value


def _spelling(value: Any) -> str:
    return spelt(value, lambda each: "a tensor" if isinstance(each, Node) else str(each))


def _is_size(value: Any) -> bool:
    return is_whole(value) or isinstance(value, Size)


def _one_or_list(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: all(map(accepts, value)) if isinstance(value, tuple) else accepts(value)


# Settings with any other annotation are checked by the op itself.
_SETTING_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "bool": ("true or false", lambda value: isinstance(value, bool)),
    "int": ("a whole number", is_whole),
    "float": ("a number", lambda value: is_whole(value) or isinstance(value, float)),
    "str": ("a string", lambda value: isinstance(value, str)),
    "Dim": ("a whole number", _is_size),
    "Dims": ("a whole number or a list of them", _one_or_list(_is_size)),
    "Ints": ("a whole number or a list of them", _one_or_list(is_whole)),
    "Axes": ("an axis or a list of axes", lambda value: value is None or _one_or_list(is_whole)(value)),
}
