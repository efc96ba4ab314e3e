"""PyTorch's sequence layers, through ONNX."""

import numpy as np
import pytest

import graphdl
from graphdl.errors import Source
from graphdl.lang.tooling.formatter import formatted

pytest.importorskip("onnx")
torch = pytest.importorskip("torch")

from graphdl.interop import from_onnx  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore")


class Net(nn.Module):
    def __init__(self, layer, pick):
        super().__init__()
        self.layer, self.pick = layer, pick

    def forward(self, x):
        return self.pick(self.layer, x)


def steps(layer, x):
    return layer(x)[0]


def last_cell(layer, x):
    return layer(x)[1][1].transpose(0, 1)


def continued(layer, x):
    return layer(x, layer(x)[1])[0]


DEEP = {"num_layers": 2, "bidirectional": True}
CASES = {
    "lstm": (lambda: nn.LSTM(4, 3, batch_first=True, **DEEP), steps, "= lstm("),
    "gru": (lambda: nn.GRU(4, 3, batch_first=True, **DEEP), steps, "= gru("),
    "lstm_steps_first": (lambda: nn.LSTM(4, 3, bias=False), steps, "= lstm("),
    "gru_steps_first": (lambda: nn.GRU(4, 3), steps, "= gru("),
    "lstm_cell": (lambda: nn.LSTM(4, 3, batch_first=True, **DEEP), last_cell, "= lstm_from("),
    "lstm_continued": (lambda: nn.LSTM(4, 3, batch_first=True), continued, "= lstm_from("),
    "gru_continued": (lambda: nn.GRU(4, 3, batch_first=True, **DEEP), continued, "= gru_from("),
    "rnn": (lambda: nn.RNN(4, 3, batch_first=True, **DEEP), steps, "= rnn_from("),
    "encoder": (lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), lambda f, x: f(x), "= layernorm("),
}


@pytest.mark.parametrize("name", CASES)
def test_it_matches_and_trains(name, tmp_path):
    torch.manual_seed(0)
    make, pick, call = CASES[name]
    net, x, is_free = Net(make(), pick).eval(), torch.randn(6, 3, 4), "steps_first" not in name
    names = {"input_names": ["input"], "output_names": ["output"], "dynamic_axes": {"input": [0] * is_free}}
    torch.onnx.export(net, (x[:2] if is_free else x,), tmp_path / "m.onnx", dynamo=False, **names)
    model = from_onnx(tmp_path / "m.onnx", tmp_path / "m.dlm")
    text = (tmp_path / "m.dlm").read_text()
    assert call in text
    assert formatted(Source("m.dlm", text)) == text
    np.testing.assert_allclose(model.predict({"input": x.numpy()})["output"], net(x).detach(), atol=1e-5)

    (tmp_path / "m.dlm").write_text(f"{text}loss = mean(exp(output))")
    model, x = graphdl.load(tmp_path / "m.dlm", backend="numpy"), {"input": x.numpy()}
    before, grads = model.gradients(x)
    assert all(gradient.any() for gradient in grads.values())
    model.fit(x, optimizer="adam(lr=0.02)", epochs=10)
    assert model.gradients(x)[0] < 0.95 * before
