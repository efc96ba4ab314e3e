import numpy as np
import pytest
from scipy import optimize, special

import graphdl
from graphdl import storage
from graphdl.graph import OPS
from graphdl.lang.elaborate.reserved_names import RESERVED_NAMES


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


@pytest.mark.parametrize("solver", ["levenberg_marquardt", "lbfgs"])
@pytest.mark.parametrize(
    ("forward", "backward", "call"),
    [
        (special.j0, lambda g, x: -g * special.j1(x), "f(k * x)"),
        (lambda x, k: np.sin(k * x), lambda g, x, k: (g * k * np.cos(k * x), g * x * np.cos(k * x)), "f(x, k)"),
        (lambda x, k: np.sin(k * x), lambda g, x, k: (g * k * np.cos(k * x), g @ (x * np.cos(k * x))), "f(x, k)"),
        (lambda x: np.cumsum(np.sin(x)), lambda g, x: np.cos(x) * np.cumsum(g[::-1])[::-1], "f(k * x)"),
    ],
)
def test_a_solver_fits_an_op(backend, solver, forward, backward, call):
    graphdl.register_op("f", forward, backward)
    x = np.linspace(0, 2, 50)

    def curve(x, a, k):
        return a * eval(call, {"f": forward, "x": x, "k": k})

    y = curve(x, 2, 1.5) + np.random.default_rng(0).normal(0, 0.05, 50)
    text = f"input x: [N]; input y: [N]; param a = 1; param k = 1.2; loss = sse(a * {call}, y)"
    model = graphdl.loads(text, backend=backend.name)
    assert model.fit({"x": x, "y": y}, optimizer=solver).converged
    expected = optimize.curve_fit(curve, x, y, [1, 1.2], xtol=1e-14, ftol=1e-14)[0]
    assert [model.params["a"], model.params["k"]] == pytest.approx(expected, rel=1e-7)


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


LATER_NAMES = sorted(name for name, op in OPS.items() if op.group and name not in RESERVED_NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "@ = x + 1; output y = @ * 2",
        "input @: [N]; output y = 2 * @ + 2",
        "param @ = 2; output y = @ * (x + 1)",
        "const @ = 2; output y = @ * (x + 1)",
        "block @(a) { return a + 1 }\noutput y = 2 * @(x)",
        "block f(@) { return @ + 1 }\noutput y = 2 * f(x)",
        "metric @ = max(x); output y = x + @ + 2",
    ],
)
def test_a_file_may_use_the_name_of_a_newer_function(text):
    assert "median" in LATER_NAMES
    for name in LATER_NAMES:
        model = graphdl.loads("input x: [N]\n" + text.replace("@", name), backend="numpy")
        assert model.predict(dict.fromkeys(model.declarations.inputs, np.array([3.0])))["y"] == [8]


def test_an_op_may_take_the_name_of_a_newer_function(backend):
    """The built-ins that are written with that function, or were compiled with it, are not affected."""

    def predicted(text):
        return graphdl.loads(f"input x: [N]; output y = {text}", backend=backend.name).predict({"x": [0.5]})["y"]

    np.testing.assert_allclose(predicted("tan(x)"), np.tan(0.5))
    for name in [*LATER_NAMES, "digamma"]:
        graphdl.register_op(name, lambda x: x + 7)
        assert predicted(f"{name}(x)") == [7.5]
    np.testing.assert_allclose(predicted("sum(x) + x - x"), [0.5])


def test_a_saved_model_never_swaps_a_registered_op_and_a_built_in(tmp_path):
    text, x = "input x: [N]; param k = 2; output y = tan(k * x)", {"x": [0.5]}
    built_in, own, first = (tmp_path / f"{name}.safetensors" for name in ("built_in", "own", "first"))
    graphdl.loads(text).save(built_in)
    graphdl.register_op("tan", lambda degrees: np.tan(np.radians(degrees)))
    graphdl.loads(text).save(own)
    tensors, metadata = storage.read_tensors(own)
    del metadata["checksum"], metadata["registered"]
    storage.write_tensors(first, tensors, metadata | {"graphdl_format": "1"})
    for path in (own, first):
        np.testing.assert_allclose(graphdl.load(path).predict(x)["y"], np.tan(np.pi / 180), rtol=1e-6)
    with pytest.raises(graphdl.GraphdlError, match="calls the built-in tan"):
        graphdl.load(built_in)
    del OPS["registered tan"]
    np.testing.assert_allclose(graphdl.load(built_in).predict(x)["y"], np.tan(1), rtol=1e-6)
    for path in (own, first):
        with pytest.raises(graphdl.GraphdlError, match="an op of its own named tan"):
            graphdl.load(path)


def test_a_registered_op_is_not_exported_as_the_built_in_of_its_name():
    pytest.importorskip("onnx")
    from graphdl.interop import to_onnx

    graphdl.register_op("tan", np.cbrt)
    with pytest.raises(graphdl.GraphdlError, match="ONNX has no op for tan"):
        to_onnx(graphdl.loads("input x: [N]; output y = tan(x)"))
