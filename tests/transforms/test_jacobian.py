import numpy as np
import pytest

import graphdl
from graphdl.transforms import evaluate, to_primitives
from graphdl.transforms.jacobian import Separation, jacobian, separate

HEAD = "input x: [N, 3]\nparam w: [3, 3]\n"


@pytest.mark.parametrize(
    ("formula", "problems"),
    [
        ("tanh(x @ w) * w[0]", 3),
        ("x @ w.T", 3),
        ("softmax(x @ w)", 1),
        ("max(x @ w @ w, axis=1)", 1),
        ("where(x > 0, sqrt(x * w[1] ** 2), floor(w[0]))", 3),
        ("take(w, [2, 0, 2])", 3),
        ("concat([x @ w, x, pad(x * w[0], [[0, 0], [1, 1]])], axis=1)", 1),
        ("x @ w - mean(x @ w, axis=0)", 3),
        ("solve(w + 4 * eye(3), w[0])", 1),
        ("arctan2(tan(x @ w / 9), cosh(w[0])) + log(normal_cdf(x @ w)) + lgamma(w[1])", 3),
        ("grad(grad(grad(lgamma(w), w), w), w) / 1e4", 1),
        ("cumsum(sort(x @ w, axis=0), axis=0)", 3),
        ("top_k(cumsum(x @ w, axis=1), 2)", 1),
        ("quantile(diff(x @ w), sigmoid(w[0]), axis=1)", 1),
        ("inv(w + 4 * eye(3)) + diag(diag(w))", 1),
        ("cholesky(x[:, :, none] * w / 4 + 4 * eye(3))", 1),
        ("logdet(x[:, :, none] * w / 4 + 4 * eye(3))", 1),
    ],
)
def test_against_finite_differences(formula, problems):
    graph = graphdl.loads(f"{HEAD}output r = {formula}").declarations
    (root,), param = to_primitives([graph.outputs["r"]]), graph.params["w"].node
    random = np.random.default_rng(0)
    x, w = random.normal(size=(5, 3)), random.normal(size=(3, 3))

    def at(node, w):
        return evaluate([node], {"x": x, "w": w}, 5)[0]

    def estimate(directions):
        return np.stack([(at(root, w + 1e-6 * d) - at(root, w - 1e-6 * d)) / 2e-6 for d in directions], -1)

    whole = at(*jacobian([root], param, Separation(1, {})), w)
    np.testing.assert_allclose(whole, estimate(np.eye(9).reshape(9, 3, 3)), atol=1e-7)
    separation = separate([root])
    assert separation.count == problems
    if problems > 1:
        directions = [np.stack([unit] * 3, separation.axes[param]) for unit in np.eye(3)]
        np.testing.assert_allclose(at(*jacobian([root], param, separation), w), estimate(directions), atol=1e-7)
