import numpy as np
import pytest
from scipy import special

import graphdl
from graphdl.graph import OPS


@pytest.fixture(autouse=True)
def forgotten_ops():
    before = dict(OPS)
    yield
    OPS.clear()
    OPS.update(before)


def test_an_op_trains(backend):
    graphdl.register_op("bessel", special.j0, lambda gradient, x: -gradient * special.j1(x))
    text = "input x: [N]; input y: [N]; param k = 1; output p = bessel(k * x); loss = mse(p, y)"
    model, x = graphdl.loads(text, backend=backend.name), np.linspace(0, 2, 50)
    model.fit({"x": x, "y": special.j0(1.5 * x)}, optimizer="adam(lr=0.02)", epochs=150)
    assert model.params["k"] == pytest.approx(1.5, abs=1e-3)


@pytest.mark.parametrize("shapes", [([4, 3], [3], []), ([4, 1], [1, 3], [2, 1, 1]), ([3], [3, 3], [3, 1])])
def test_gradients_of_broadcast_arguments(backend, shapes):
    def mix(a, b, c):
        return a * np.sin(b) + c**2

    graphdl.register_op("blend", mix, lambda g, a, b, c: (g * np.sin(b), g * a * np.cos(b), g * 2 * c))
    declared = "".join(f"param {name}: {shape} = normal(1); " for name, shape in zip("abc", shapes, strict=True))
    text = f"{declared}loss = sum(sin(blend(a, b, c))) + sum(blend(a, a, 2))"
    model = graphdl.loads(text, backend=backend.name, precision="float64")
    values = {name: np.array(model.params[name]) for name in "abc"}

    def loss(a, b, c):
        return np.sin(mix(a, b, c)).sum() + mix(a, a, 2).sum()

    for name, gradient in model.gradients()[1].items():
        steps = 1e-6 * np.eye(gradient.size).reshape(gradient.size, *gradient.shape)
        ups, downs = ([loss(**values | {name: values[name] + step}) for step in sign * steps] for sign in (1, -1))
        np.testing.assert_allclose(gradient.ravel(), np.subtract(ups, downs) / 2e-6, atol=1e-6)


def test_two_arguments_and_a_shape(backend):
    graphdl.register_op("outer", lambda a, b: np.outer(a, b), lambda g, a, b: (g @ b, a @ g), lambda a, b: (*a, *b))
    model = graphdl.loads("param a = [1, 2]; param b = [3, 4, 5]; loss = sum(outer(a, b) ** 2)", backend=backend.name)
    loss, grads = model.gradients()
    assert (loss, grads["a"].tolist(), grads["b"].tolist()) == (250, [100, 200], [30, 40, 50])


@pytest.mark.parametrize(
    ("forward", "message"),
    [(lambda x: x[:1], r"must give numbers of the shape \[2\], not float64 \[1\]"), (lambda x: 1 / 0, "ZeroDivision")],
)
def test_a_wrong_op_is_named_at_its_line(backend, forward, message):
    graphdl.register_op("mine", forward)
    with pytest.raises(graphdl.GraphdlError, match=rf"(?s){message}.*<text>:1:"):
        graphdl.loads("input x: [2]; output y = mine(x)", backend=backend.name).predict({"x": np.ones(2)})


def test_one_array_is_not_taken_for_two_gradients():
    graphdl.register_op("mine", np.add, lambda g, a, b: g)
    with pytest.raises(graphdl.GraphdlError, match="a gradient for each of x1, x2"):
        graphdl.loads("param a = [1, 2]; loss = sum(mine(a, ones([2, 2])))", backend="numpy").gradients()


def test_no_gradient_and_taken_names():
    graphdl.register_op("mine", np.cbrt)
    with pytest.raises(graphdl.GraphdlError, match="mine has no gradient"):
        graphdl.loads("param a = 1; loss = mine(a)").fit(epochs=1)
    for name in ("relu", "dense", "view", "input", "my op"):
        with pytest.raises(graphdl.GraphdlError, match="cannot be named"):
            graphdl.register_op(name, np.cbrt)


def test_the_shape_rule_gets_named_arguments_in_their_declared_order():
    graphdl.register_op("table", lambda down, across: np.outer(down, across), shape=lambda a, b: (*a, *b))
    model = graphdl.loads("output y = table(across=[1, 2, 3], down=[1, 10])")
    np.testing.assert_equal(model.predict()["y"], [[1, 2, 3], [10, 20, 30]])
