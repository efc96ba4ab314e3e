"""Models from one text share their graphs, and nothing else."""

import gc
import weakref

import numpy as np
import pytest

import graphdl
from graphdl.graph import OPS

LINE = "const k = 1; input x: [N, F]; input y: [N]; output p = k * dense(zscore(x), 1); loss = mse(p, y)"


def rows(seed, columns=3):
    random = np.random.default_rng(seed)
    return {"x": random.normal(seed, size=(40, columns)), "y": random.normal(size=40)}


def test_a_text_is_built_once_whatever_its_settings():
    first, second = graphdl.loads(LINE), graphdl.loads(LINE, consts={"train.epochs": 3})
    assert first.declarations.loss is second.declarations.loss
    assert "epochs" in second.declarations.header.train.keys() - first.declarations.header.train.keys()
    assert graphdl.loads(LINE, consts={"k": 2}).declarations.loss is not first.declarations.loss


def test_a_large_graph_is_not_kept():
    text = "const steps = 1; input x: [N]; h = x; for k in range(steps) { h = sin(h) }; output y = h"
    for steps, is_shared in [(100, True), (4000, False)]:
        first, second = (graphdl.loads(text, consts={"steps": steps}).declarations for _ in range(2))
        assert (first.outputs["y"] is second.outputs["y"]) == is_shared


def test_each_model_learns_from_its_own_rows(backend):
    sets = [rows(seed, columns) for seed, columns in enumerate([3, 3, 5, 3])]
    models = [graphdl.loads(LINE, backend=backend.name) for _ in sets]
    for model, data in zip(models, sets, strict=True):
        model.fit(data)
    for model, data in zip(models, sets, strict=True):
        design = np.column_stack([data["x"], np.ones(40)])
        expected = design @ np.linalg.lstsq(design, data["y"])[0]
        np.testing.assert_allclose(model.predict(data)["p"][:, 0], expected, atol=1e-10)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adam(lr=0.1)"},
        {"optimizer": "adam(betas=[0.5, 0.6])"},
        {"optimizer": "adamw()"},
        {"optimizer": "lbfgs()"},
        {"clip": 0.01},
        {"freeze": "dense_1.b"},
        {"precision": "float64"},
        {"seed": 4},
    ],
    ids=str,
)
def test_an_earlier_model_changes_no_result(settings):
    def trained(text, **settings):
        model = graphdl.loads(text, backend="numpy")
        model.fit(rows(1), epochs=2, **settings)
        return dict(model.params)

    trained(LINE)
    np.testing.assert_equal(trained(LINE, **settings), trained(f"{LINE} # {settings}", **settings))


def test_an_edited_import_is_seen(tmp_path):
    (tmp_path / "m.dlm").write_text('import "part.dlm"; output y = f(2)')
    for factor in (3, 5):
        (tmp_path / "part.dlm").write_text(f"block f(x) {{ return {factor} * x }}")
        assert graphdl.load(tmp_path / "m.dlm").predict()["y"] == 2 * factor


def test_an_op_that_is_registered_again_is_seen():
    try:
        for factor in (3, 5):
            graphdl.register_op("times", lambda x, factor=factor: factor * x)
            assert graphdl.loads("output y = times(2)").predict()["y"] == 2 * factor
    finally:
        del OPS["registered times"]


def test_no_rows_or_parameters_outlive_their_model(backend):
    model, data = graphdl.loads(LINE, backend=backend.name), rows(2)
    model.fit(data, epochs=1)
    model.predict(data)
    arrays = [weakref.ref(array) for array in (data["x"], model.params["dense_1.w"])]
    del model, data
    gc.collect()
    assert not any(array() is not None for array in arrays)


def test_a_registered_op_may_read_what_changes():
    factors = [3]
    graphdl.register_op("times", lambda x: factors[-1] * x)
    try:
        for factor in (4, 5):
            factors.append(factor)
            assert graphdl.loads("const c = times(2); output y = c").predict()["y"] == 2 * factor
    finally:
        del OPS["registered times"]


def test_a_shared_graph_cannot_be_changed():
    with pytest.raises(TypeError):
        del graphdl.loads(LINE).declarations.outputs["p"]
