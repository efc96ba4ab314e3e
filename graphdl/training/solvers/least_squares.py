"""A least-squares loss, whose Jacobian is factorised a chunk of rows at a time."""

from collections.abc import Mapping

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import Array, Node, bind, product, variables
from graphdl.graph.cache import derived
from graphdl.ops import Role
from graphdl.ops.shapes import zeros
from graphdl.training.solvers.cholesky_qr import CholeskyQR, products
from graphdl.training.solvers.incremental_qr import Factors, IncrementalQR, piece_rows, suitable_threads
from graphdl.training.solvers.problem import Problem
from graphdl.transforms.jacobian import Separation, jacobian, separate, width
from graphdl.transforms.least_squares import linear_params, residuals
from graphdl.transforms.requirements import require_inputs, require_sizes

# Time grows with the cube of the unknowns that one problem has, and memory with the square.
MOST_UNKNOWNS = 5000
# From so many rows, and for a narrow Jacobian, one pass of native code is much faster than LAPACK.
_MOST_COMPILED_UNKNOWNS = 200
_ROWS_WORTH_COMPILING = 50_000


def read_residuals(loss: Node) -> list[Node]:
    require_sizes([loss])
    try:
        return derived("residuals", lambda: residuals(loss), [loss])
    except GraphdlError as error:
        error.notes.append("exact() and levenberg_marquardt() need a sum of squares; lbfgs() and adam() take any loss")
        raise


def unknowns(roots: list[Node]) -> tuple[Separation, dict[str, Node], int]:
    """How the residuals split into problems, their parameters, and the entries that those have in each problem."""
    separation = separate(roots)
    params = {name: node for name, node in variables(roots).items() if node.attrs["role"] is Role.PARAM}
    return separation, params, sum(width(param, separation) for param in params.values())


class LeastSquares:
    """A point is an array with a row for each unknown, and a column for each separate problem."""

    def __init__(self, problem: Problem, roots: list[Node]) -> None:
        self._problem, self._roots = problem, roots
        self._separation, self._params, self._unknowns = derived("unknowns", lambda: unknowns(roots), roots)
        if self._unknowns > MOST_UNKNOWNS:
            message = f"a least-squares solver takes at most {MOST_UNKNOWNS:,} unknowns, not {self._unknowns:,}"
            raise GraphdlError(message, problem.loss.origin.span, ["use lbfgs() or adam()"])
        ends = np.cumsum([0, *(width(param, self._separation) for param in self._params.values())]).tolist()
        self._spans = dict(zip(self._params, map(slice, ends, ends[1:]), strict=True))
        self._evaluation = problem.evaluator.evaluation(
            "squares", lambda: derived("jacobian", self._with_tangents, roots)
        )
        require_inputs(self._evaluation.variables, problem.train.arrays)
        self.shape = (self._unknowns, self._separation.count)
        self._cholesky = CholeskyQR(self._unknowns)

    def _with_tangents(self) -> dict[str, Node]:
        found = {str(term): root for term, root in enumerate(self._roots)}
        for name, param in self._params.items():
            tangents = jacobian(self._roots, param, self._separation)
            found |= {f"{term} {name}": tangent for term, tangent in enumerate(tangents) if tangent is not None}
        return found

    def _products(self) -> dict[str, Node]:
        found = derived("jacobian", self._with_tangents, self._roots)
        widths = {name: span.stop - span.start for name, span in self._spans.items()}
        tangents = [
            [found.get(f"{term} {name}") or zeros((*root.shape, count)) for name, count in widths.items() if count]
            for term, root in enumerate(self._roots)
        ]
        return products(self._roots, tangents)

    @property
    def is_linear(self) -> Array:
        """For each entry of a point, whether the residuals are linear in it, and in the others that are so marked."""
        linear = derived("linear", lambda: linear_params(self._roots, self._params.values()), self._roots)
        return self.point({name: np.full(bind(x.shape, {}), x in linear) for name, x in self._params.items()}) > 0

    def point(self, values: Mapping[str, Array]) -> Array:
        point = np.zeros(self.shape)
        for name, param in self._params.items():
            point[self._spans[name]] = self._by_problem(values[name], param).reshape(-1, self.shape[1])
        return point

    def params(self, point: Array) -> dict[str, Array]:
        found = {name: np.empty(bind(param.shape, {})) for name, param in self._params.items()}
        for name, param in self._params.items():
            target = self._by_problem(found[name], param)
            target[...] = point[self._spans[name]].reshape(target.shape)
        return found

    def _by_problem(self, array: Array, node: Node) -> Array:
        """A view in which the axis of the problems follows the node's other axes."""
        if node in self._separation.axes:
            return np.moveaxis(array, self._separation.axes[node], node.rank - 1)
        return array[(*[slice(None)] * node.rank, None)]

    def factorise(self, point: Array) -> Factors:
        problem, count = self._problem, self.shape[1]
        rows = sum(int(bind(product(root.shape), {"N": problem.train.rows})) // count for root in self._roots)
        values = problem.arguments(self.params(point))
        is_native = (
            count == 1 and self._unknowns <= _MOST_COMPILED_UNKNOWNS and problem.train.rows >= _ROWS_WORTH_COMPILING
        )
        found = (self._by_products(values, rows) if is_native else None) or self._by_reflections(values, rows)
        problem.latest_factors = point.copy(), found
        return found

    def _by_products(self, values: Mapping[str, Array], rows: int) -> Factors | None:
        problem = self._problem
        evaluation = problem.evaluator.evaluation("products", lambda: derived("products", self._products, self._roots))
        return self._cholesky.factorise(lambda more: evaluation({**values, **more}, problem.train), rows)

    def _by_reflections(self, values: Mapping[str, Array], rows: int) -> Factors:
        (size, count), problem = self.shape, self._problem
        # Rows whose Jacobian is the same in every problem are factorised once, with all their right-hand sides.
        shared = IncrementalQR(size + count, rows)
        own = [IncrementalQR(size + 1, rows) for _ in range(count)]
        with suitable_threads(size + count, rows):
            for chunk in self._evaluation.stream(values, problem.train, piece_rows(size + count)):
                for term, root in enumerate(self._roots):
                    if str(term) in chunk:
                        self._add(str(term), root, chunk, shared, own)
        matrices = [shared.matrix]
        if any(len(triangle.matrix) for triangle in own):
            for part, triangle in enumerate(own):
                triangle.extend(len(shared.matrix), [(0, shared.matrix[:, [*range(size), size + part]])])
            matrices = [triangle.matrix for triangle in own]
        height, columns = matrices[0].shape
        whole = np.zeros((len(matrices), max(size, height), columns))
        whole[:, :height] = matrices
        return Factors(whole[:, :size, :size], whole[:, :size, size:], np.sum(whole[..., size:] ** 2), rows)

    def _add(
        self, term: str, root: Node, chunk: dict[str, Array], shared: IncrementalQR, own: list[IncrementalQR]
    ) -> None:
        size, count = self.shape
        right = self._by_problem(chunk[term], root).reshape(-1, count)
        keys = {span.start: f"{term} {name}" for name, span in self._spans.items() if span.stop > span.start}
        tangents = {start: self._by_problem(chunk[key], root) for start, key in keys.items() if key in chunk}

        def blocks(part: int) -> list[tuple[int, Array]]:
            return [(start, x[..., part, :].reshape(-1, x.shape[-1])) for start, x in tangents.items()]

        if count == 1 or all(tangent.strides[-2] == 0 for tangent in tangents.values()):
            shared.extend(len(right), [*blocks(0), (size, right)])
        else:
            for part, triangle in enumerate(own):
                triangle.extend(len(right), [*blocks(part), (size, right[:, part, None])])


def as_point(step: Array) -> Array:
    """A step of `Factors`, with all problems side by side."""
    return np.concatenate(list(step), axis=1)
