"""ONNX's Einsum, as sums, transposes and matrix products."""

from collections.abc import Sequence

from graphdl.graph import Dim, product, show
from graphdl.interop.onnx_in.script import Script, Value, refuse_if
from graphdl.interop.onnx_in.tensors import converts

# A letter, or for an axis under the dots, its position from their end.
Labels = list[str]


@converts("Einsum")
def _einsum(s: Script, *operands: Value, equation: str) -> str:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [_labels(term, x.rank) for term, x in zip(given.split(","), operands, strict=True)]
    refuse_if(any(len(set(term)) < len(term) for term in terms), "a diagonal")
    dots = {label for term in terms for label in term if not label.isalpha()}
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    result = _labels(wanted, len(wanted.replace("...", "")) + len(dots))
    x, labels = operands[0], terms[0]
    for at in range(1, len(terms)):
        later = {label for term in [result, *terms[at + 1 :]] for label in term}
        x, labels = _product(s, x, labels, operands[at], terms[at], later)
    return _arranged(x, labels, result)


def _labels(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    count = (rank - len(before) - len(after)) * bool(dots)
    return [*before, *map(str, range(-count, 0)), *after]


def _arranged(x: Value, labels: Labels, wanted: Labels) -> str:
    """x, summed over the axes that are not wanted, with the others in the wanted order."""
    summed = [axis for axis, label in enumerate(labels) if label not in wanted]
    text = f"sum({x}, axis={summed})" if summed else f"{x}"
    order = [[label for label in labels if label in wanted].index(label) for label in wanted]
    return text if order == sorted(order) else f"transpose({text}, {order})"


def _reshaped(text: str, shape: Sequence[Dim], wanted: Sequence[Dim]) -> str:
    return text if list(shape) == list(wanted) else f"reshape({text}, {show(wanted)})"


def _product(s: Script, a: Value, left: Labels, b: Value, right: Labels, later: set[str]) -> tuple[Value, Labels]:
    stack = [label for label in left if label in right and label in later]
    shared = [label for label in left if label in right and label not in later]
    # An axis that one side broadcasts is summed before the product.
    inner = [label for label in shared if a.shape[left.index(label)] == b.shape[right.index(label)]]
    rows = [label for label in left if label not in right and label in later]
    columns = [label for label in right if label not in left and label in later]

    def dims(x: Value, labels: Labels, chosen: Labels) -> list[Dim]:
        return [x.shape[labels.index(label)] for label in chosen]

    def matrices(x: Value, labels: Labels, down: Labels, across: Labels) -> str:
        shape = [*dims(x, labels, stack), product(dims(x, labels, down)), product(dims(x, labels, across))]
        return _reshaped(_arranged(x, labels, stack + down + across), dims(x, labels, stack + down + across), shape)

    x = s.value(f"{matrices(a, left, rows, inner)} @ {matrices(b, right, inner, columns)}")
    shape = (*x.shape[:-2], *dims(a, left, rows), *dims(b, right, columns))
    return x if shape == x.shape else s.value(_reshaped(f"{x}", x.shape, shape)), stack + rows + columns
