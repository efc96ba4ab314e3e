"""The recurrent, attention and normalisation layers beside PyTorch's, in values and gradients."""

import numpy as np
import pytest

import graphdl

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def recurrent(kind, sequence):
    def theirs(x, p):
        cell = getattr(torch.nn, kind.upper())(6, 4, batch_first=True).double()
        inner = torch.cat([torch.zeros(8), p["c"]]) if kind == "gru" else torch.zeros(16).double()
        weights = {"weight_ih_l0": p["w"].T, "weight_hh_l0": p["u"].T, "bias_ih_l0": p["b"], "bias_hh_l0": inner}
        states = torch.func.functional_call(cell, weights, (x,))[0]
        return states if sequence else states[:, -1]

    return f"{kind}(x, 4, sequence={str(sequence).lower()}", theirs


def attention(causal):
    def theirs(x, p):
        parts = ("query", "key", "value")
        weights = {"in_proj_weight": torch.cat([p[f"{part}.w"].T for part in parts]), "out_proj.weight": p["out.w"].T}
        weights |= {"in_proj_bias": torch.cat([p[f"{part}.b"] for part in parts]), "out_proj.bias": p["out.b"]}
        mask = {"attn_mask": torch.ones(5, 5, dtype=torch.bool).triu(1)} if causal else {}
        layer = torch.nn.MultiheadAttention(6, 3, batch_first=True).double()
        return torch.func.functional_call(layer, weights, (x, x, x), mask)[0]

    return f"attention(x, 3, causal={str(causal).lower()}", theirs


LAYERS = [recurrent(kind, sequence) for kind in ("lstm", "gru") for sequence in (False, True)]
LAYERS += [attention(False), attention(True)]
LAYERS += [
    ("layernorm(x", lambda x, p: functional.layer_norm(x, [6], p["scale"], p["shift"])),
    ("embedding(argmax(x), 6, 3", lambda x, p: functional.embedding(x.argmax(-1), p["w"])),
    ("conv1d(x, 4, 3, padding=1", lambda x, p: functional.conv1d(x.mT, p["w"].permute(2, 1, 0), p["b"], padding=1).mT),
]


@pytest.mark.parametrize(("call", "theirs"), LAYERS, ids=[call for call, _ in LAYERS])
def test_a_layer_matches_pytorch(backend, call, theirs):
    text = f'input x: [N, 5, 6]; output y = {call}, name="l"); loss = sum(sin(y)); output gradient = grad(loss, x)'
    model, rng = graphdl.loads(text, backend=backend.name, precision="float64"), np.random.default_rng(0)
    for name, value in model.params.items():
        model.params[name] = rng.normal(size=value.shape) / 2
    x = torch.tensor(rng.normal(size=(7, 5, 6)), requires_grad=True)
    params = {name[2:]: torch.tensor(value, requires_grad=True) for name, value in model.params.items()}
    expected = theirs(x, params)
    (expected.sin().sum() + 0 * x.sum()).backward()
    data = {"x": x.detach().numpy()}
    got = model.predict(data) | model.gradients(data)[1]
    wanted = {"y": expected.detach(), "gradient": x.grad} | {f"l.{name}": param.grad for name, param in params.items()}
    for name, value in wanted.items():
        np.testing.assert_allclose(got[name], value.numpy(), atol=1e-11, err_msg=name, strict=True)
