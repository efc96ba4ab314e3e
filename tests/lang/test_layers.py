"""The standard layers, against PyTorch."""

import numpy as np
import pytest

import graphdl
from graphdl.graph import N
from graphdl.ops import variable
from graphdl.ops.layers import normalise_batch
from graphdl.transforms import gradients, to_primitives
from graphdl.transforms.rows import Rows, analyse_rows

torch = pytest.importorskip("torch")
F = torch.nn.functional


def channels_first(x):
    return torch.tensor(x).movedim(-1, 1)


@pytest.mark.parametrize("shape", [(2, 3), (37, 5), (6, 7, 2), (1, 3, 2, 4), (70, 5, 4, 19)], ids=str)
def test_batchnorm_trains_and_predicts_as_in_pytorch(shape, backend):
    random = np.random.default_rng(0)
    x, y, dims = random.normal(3, 2, shape), random.normal(size=shape), ", ".join(map(str, shape[1:]))
    text = f"""input x: [N, {dims}]; input y: [N, {dims}]; param gain: [{dims}] = 1
    output p = batchnorm(x * gain, momentum=0.3, eps=0.01, name="norm"); loss = mse(p, y)"""
    model = graphdl.loads(text, backend=backend.name, precision="float64")
    model.fit({"x": x, "y": y}, optimizer="sgd(lr=0.5)", epochs=3, batch=len(x))

    norm = (torch.nn.BatchNorm2d if len(shape) == 4 else torch.nn.BatchNorm1d)(shape[-1], 0.01, 0.3).double()
    gain = torch.ones(shape[1:], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([gain, *norm.parameters()], lr=0.5)

    def predicted():
        return norm((torch.tensor(x) * gain).movedim(-1, 1)).movedim(1, -1)

    for _ in range(3):
        optimizer.zero_grad()
        F.mse_loss(predicted(), torch.tensor(y)).backward()
        optimizer.step()
    norm.eval()
    found = {**model.params, **model.state, **model.predict({"x": x})}
    expected = {"gain": gain, "norm.scale": norm.weight, "norm.shift": norm.bias, "p": predicted()}
    expected |= {"norm.running_mean": norm.running_mean, "norm.running_variance": norm.running_var}
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value.detach().numpy(), rtol=1e-9, atol=1e-11, err_msg=name)


def test_the_backward_pass_of_batchnorm_has_one_round_of_reductions():
    x, others = variable("x", (N, 4, 3)), [variable(name, (3,)) for name in "abcd"]
    grads = gradients(normalise_batch(x, *others, 1e-5), [x, *others[:2]], variable("g", x.shape))
    analysis = analyse_rows(to_primitives(grads)).values()
    assert {info.stage for info in analysis if info.kind is Rows.REDUCTION} == {0, 1, 2}  # mean, variance, backward


@pytest.mark.parametrize(
    ("call", "reference"),
    [
        ("conv2d(x, 6, 3)", lambda x, w, b: F.conv2d(x, w.permute(3, 2, 0, 1), b)),
        (
            "conv2d(x, 6, [3, 2], [2, 1], 1, dilation=2, groups=2)",
            lambda x, w, b: F.conv2d(x, w.permute(3, 2, 0, 1), b, (2, 1), 1, 2, 2),
        ),
        (
            "conv2d_transpose(x, 6, [3, 2], 2, 1, output_padding=1)",
            lambda x, w, b: F.conv_transpose2d(x, w.permute(2, 3, 0, 1), b, 2, 1, 1),
        ),
    ],
)
def test_convolutional_layers(call, reference, backend):
    model = graphdl.loads(f"input x: [N, 7, 6, 4]\noutput y = {call}", backend=backend.name, precision="float64")
    x, (w, b) = np.random.default_rng(0).normal(size=(3, 7, 6, 4)), model.params.values()
    b += np.arange(6)
    expected = reference(channels_first(x), torch.tensor(w), torch.tensor(b)).movedim(1, -1)
    np.testing.assert_allclose(model.predict({"x": x})["y"], expected, atol=1e-12)


@pytest.mark.parametrize(("start", "reference"), [("glorot", "xavier_uniform_"), ("he", "kaiming_normal_")])
def test_a_kernel_starts_with_the_deviation_that_pytorch_gives_it(start, reference):
    model = graphdl.loads(f"input x: [N, 9, 9, 32]\noutput y = conv2d(x, 128, [5, 3], groups=2, init={start})")
    expected = getattr(torch.nn.init, reference)(torch.empty(128, 16, 5, 3), generator=torch.Generator().manual_seed(0))
    assert model.params["conv2d_1.w"].std() == pytest.approx(expected.std().item(), rel=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("conv2d(x[..., 0], 8, 3)", r"conv2d needs \[N, height, width, channels\], but got \[N, 9, 9\]"),
        ("conv2d(x, 8, 3, groups=4)", "conv2d cannot divide 6 input channels into 4 groups"),
        ("conv2d_transpose(x, 8, 3, groups=3)", "conv2d_transpose cannot divide 8 filters into 3 groups"),
        ("conv2d(x, 8, 3, groups=0)", "whole number of groups"),
        ("conv2d(x, 0, 3)", "whole number of filters"),
        ("conv2d(x, 8, 2.5)", "the size of conv2d"),
        ("conv2d(x, 8, [3, 3, 3])", "the size of conv2d"),
        ("batchnorm(x, momentum=2)", "from 0 to 1"),
        ("batchnorm(x, eps=0)", "above 0"),
    ],
)
def test_a_mistake_is_reported_at_the_call(call, message):
    with pytest.raises(graphdl.GraphdlError, match=message) as caught:
        graphdl.loads(f"input x: [N, 9, 9, 6]\noutput y = {call}")
    assert caught.value.span.line == 2
