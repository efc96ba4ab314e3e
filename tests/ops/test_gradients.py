"""Finite-difference checks, generated from each op's record."""

import dataclasses

import pytest

from graphdl.graph import OPS, Op, walk
from graphdl.ops import variable
from graphdl.ops.arithmetic import sin
from graphdl.ops.layers import normalise_batch
from graphdl.ops.shapes import concat, index, reshape
from graphdl.transforms import gradients
from graphdl.transforms.gradient_check import check_gradients

WITH_EXAMPLES = [op for op in OPS.values() if op.example and op.name != "interval"]


def first_derivatives(y, wrt):
    """All of them in one vector. The sine makes the gradient that enters each rule vary too."""
    return concat([reshape(slope, -1) for slope in gradients(sin(y), wrt)]) if wrt else y


def rule_positions(op):
    return [0] if callable(op.gradients) else [at for at, rule in enumerate(op.gradients or ()) if rule]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("op", WITH_EXAMPLES, ids=repr)
def test_gradient_matches_finite_differences(op, order, expression, example_values):
    y, wrt = expression(op.example)
    checked = y if order == 1 else first_derivatives(y, wrt)
    for training in (False, True) if op.name in ("dropout", "if_training") else (False,):
        assert check_gradients(checked, wrt, example_values, training=training) == []


def normalised(rows):
    """`batchnorm` as it trains. It has no example, since only that block can call it."""
    a, b = (variable(name, (3, 4)) for name in "ab")
    v = variable("v", (4,))
    return normalise_batch(index(a, slice(rows)), v, index(b, 0), index(b, 1), index(b, 2) ** 2, 0.1), [a, b, v]


@pytest.mark.parametrize("rows", [1, 3])
def test_the_gradient_of_batchnorm_holds_at_two_orders(rows, example_values):
    y, wrt = normalised(rows)
    for checked in (y, first_derivatives(y, wrt)):
        assert check_gradients(checked, wrt, example_values) == []


def test_every_op_that_users_can_name_has_a_doc_and_an_example():
    assert [op for op in OPS.values() if op.group and not (op.doc and op.example)] == []


@pytest.mark.parametrize("op", WITH_EXAMPLES, ids=repr)
def test_an_example_uses_its_op(op, expression):
    assert op in {node.op for node in walk([expression(op.example)[0]])}


def test_the_examples_reach_every_gradient_rule(expression, monkeypatch):
    reached = set()
    apply_rule = Op.gradient

    def recorded(op, node, position, incoming):
        reached.add((op.name, position))
        return apply_rule(op, node, position, incoming)

    monkeypatch.setattr(Op, "gradient", recorded)
    for op in WITH_EXAMPLES:
        y, wrt = expression(op.example)
        gradients(first_derivatives(y, wrt), wrt)
    gradients(*normalised(3))
    gradients(*expression("grad(grad(grad(lgamma(v), v), v), v) + grad(log(normal_cdf(v)), v) + cumsum(t)[:4]"))
    assert {(op.name, position) for op in OPS.values() for position in rule_positions(op)} - reached == {
        ("interval", 0)  # which only refuses
    }


@pytest.mark.parametrize(
    ("name", "wrong_rule"),
    [
        ("tanh", lambda g, out, x: g * (1 - out)),
        ("exp", lambda g, out, x: g * out * 1.0001),
        ("exp", lambda g, out, x: out),
        ("exp", lambda g, out, x: g * float("nan")),
        ("softmax", lambda g, out, x, axis: g * 0),
    ],
    ids=["wrong formula", "slightly off", "incoming gradient ignored", "NaN", "hidden by a plain sum"],
)
def test_a_planted_wrong_gradient_fails(name, wrong_rule, example_values, monkeypatch):
    monkeypatch.setitem(OPS, name, OPS[name])  # making a record registers it
    planted = dataclasses.replace(OPS[name], gradients=(wrong_rule,))
    a = variable("a", (3, 4))
    found = check_gradients(planted(a), [a], example_values)
    assert len(found) == 12
    assert (found[5].name, found[5].index) == ("a", (1, 1))


def test_a_gradient_that_is_right_only_to_first_order_fails_at_the_second(example_values, monkeypatch):
    monkeypatch.setitem(OPS, "exp", OPS["exp"])
    planted = dataclasses.replace(OPS["exp"], gradients=(lambda g, out, x: g * OPS["stop_gradient"](out),))
    a = variable("a", (3, 4))
    assert check_gradients(planted(a), [a], example_values) == []
    assert check_gradients(first_derivatives(planted(a), [a]), [a], example_values) != []
