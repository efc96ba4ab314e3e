"""`check` when only some of the data is there."""

from pathlib import Path

import pytest

MODEL = "input x: [N, F] from rest\ninput y: [N]\nloss = mse(dense(x, 1), y)\ndata { %s }"


@pytest.fixture(autouse=True)
def tables(in_an_empty_folder):
    Path("good.csv").write_text("a,b,y\n1,2,3\n4,5,7\n2,9,1\n")
    Path("bad.csv").write_text("a,b,y\n1,2,3\n4,5\n2,9,1\n")


@pytest.mark.parametrize(
    "data",
    [
        'train = "bad.csv", test = "no.csv"',
        'train = "no.csv", test = "bad.csv"',
        'train = "good.csv", validation = "no.csv", test = "bad.csv"',
        'train = {x: "no.csv", y: "bad.csv"}',
        'train = "good.csv", test = {x: "no.csv", y: "bad.csv"}',
    ],
)
def test_an_absent_file_hides_no_error_in_another(graphdl, data):
    outcome = graphdl("check m.dlm", MODEL % data)
    assert outcome.status == 1 and "bad.csv" in outcome.err.splitlines()[0]


def test_the_training_file_alone_gives_the_sizes(graphdl):
    outcome = graphdl("check m.dlm", MODEL % 'train = "good.csv", test = "no.csv"')
    assert outcome.status == 0 and "[N, 2]" in outcome.out and "no file no.csv" in outcome.err


def test_an_error_in_the_model_is_not_blamed_on_absent_data(graphdl):
    model = "input a: [N]\ninput y: [N] of C\nloss = cross_entropy(softmax(dense(ones([2, 5, 4]), C)), y)"
    outcome = graphdl("check m.dlm", model + '\ndata { train = "good.csv" }')
    assert outcome.status == 1 and "without its data" not in outcome.err
