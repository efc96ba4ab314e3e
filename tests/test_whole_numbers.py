"""Random integer and mixed-type expressions against NumPy, on both back ends and exported to onnxruntime."""

import operator
from typing import NamedTuple

import numpy as np
import pytest

import graphdl
from graphdl.interop import to_onnx

SHAPE = (19, 4)
INTEGER_TYPES = ["int64", "int32", "int16", "int8", "uint32", "uint16", "uint8"]
SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, "==": np.equal, "!=": np.not_equal}


class Term(NamedTuple):
    text: str
    # Python's integers, which never wrap round, or float64
    value: np.ndarray
    # For floats, the size of the numbers that were rounded on the way
    scale: np.ndarray | float = 0.0


def whole(text, value):
    return Term(text, np.broadcast_to(np.asarray(value).astype(object) + 0, SHAPE))


def inputs(rng):
    def integers(bits):
        return rng.integers(-(2**bits), 2**bits, SHAPE, endpoint=True) >> rng.integers(0, 2, SHAPE) * (bits // 2)

    huge = integers(62)
    huge[0] = [2**62, -(2**62), 2**53 + 1, 2**24 + 1]
    return {
        "huge": huge,
        # Equal to `huge` as a float
        "near": huge - np.sign(huge) * rng.integers(0, 3, SHAPE),
        "medium": integers(30).astype(np.int32),
        "small": integers(5),
        "pixel": rng.integers(0, 256, SHAPE, np.uint8),
        "real": rng.normal(size=SHAPE) * 1e9,
    }


class Expressions:
    def __init__(self, rng, arrays):
        self.rng, self.arrays = rng, arrays

    def pick(self, options):
        return list(options)[self.rng.integers(len(options))]

    def whole(self, depth):
        """One in which nothing passes int64 or is divided by 0."""
        if not depth:
            name = self.pick(sorted(self.arrays.keys() - {"real"}))
            return whole(name, self.arrays[name])
        while True:
            a, b = self.whole(depth - 1), self.literal() if self.rng.random() < 0.3 else self.whole(depth // 2)
            try:
                term = self.pick([self.arithmetic, self.arithmetic, self.function, self.along_rows])(a, b)
            except ZeroDivisionError:
                continue
            if np.abs(term.value).max() < 2**63:
                return term

    def literal(self):
        number = self.pick([1, 2, 7, 10, -3, 86400, 2**24 + 1, 10**9 + 7, 2**53 + 1, -(2**62) + 1])
        return whole(f"({number})", number)

    def arithmetic(self, a, b):
        sign = self.pick(SIGNS)
        return whole(f"({a.text} {sign} {b.text})", SIGNS[sign](a.value, b.value))

    def function(self, a, b):
        x, y, real = a.value.astype(np.int64), b.value.astype(np.int64), self.arrays["real"]
        sign, dtype, power = self.pick(COMPARISONS), self.pick(INTEGER_TYPES), self.pick(range(4))
        options = {
            f"(-{a.text})": -x,
            f"abs({a.text})": np.abs(x),
            f"sign({a.text})": np.sign(x),
            f"relu({a.text})": np.maximum(x, 0),
            f"({a.text} ** {power})": a.value**power,
            f"minimum({a.text}, {b.text})": np.minimum(x, y),
            f"maximum({a.text}, {b.text})": np.maximum(x, y),
            f"({a.text} {sign} {b.text})": COMPARISONS[sign](x, y),
            f"({a.text} {sign} real)": COMPARISONS[sign](x, real),
            f"where(huge {sign} near, {a.text}, {b.text})": np.where(
                COMPARISONS[sign](self.arrays["huge"], self.arrays["near"]), x, y
            ),
            f'astype({a.text}, "{dtype}")': x.astype(dtype),
            f'({a.text} + astype(real, "int64"))': a.value + real.astype(np.int64).astype(object),
        }
        return whole(*self.pick(options.items()))

    def along_rows(self, a, b):
        x, matrix = a.value, self.rng.integers(-2, 3, (4, 4))
        options = {
            f"sum({a.text}, axis=1, keepdims=true)": x.sum(1, keepdims=True),
            f"max({a.text}, axis=1, keepdims=true)": x.max(1, keepdims=True),
            f"min({a.text}, axis=0, keepdims=true)": x.min(0, keepdims=True),
            f"argmax({a.text}, keepdims=true)": x.astype(np.int64).argmax(1, keepdims=True),
            f"({a.text} @ {matrix.tolist()})": x @ matrix.astype(object),
            f"{a.text}[:, ::-1]": x[:, ::-1],
        }
        text, value = self.pick(options.items())
        if np.abs(value).max() >= 2**63:
            return whole(text, value)
        return whole(f"({text} + small)", value.astype(object) + self.arrays["small"].astype(object))

    def mixed(self):
        a, b, real = self.whole(2), self.whole(1), self.arrays["real"]
        x, y = a.value.astype(float), b.value.astype(float)
        options = [
            Term(f"{a.text} / (abs(small) + 1)", x / (np.abs(self.arrays["small"]) + 1)),
            Term(f"{a.text} * 0.25 + {b.text}", x * 0.25 + y, np.abs(x) + np.abs(y)),
            Term(f"{a.text} - real", x - real, np.abs(x) + np.abs(real)),
            Term(f"where({a.text} > {b.text}, {a.text}, real)", np.where(a.value > b.value, x, real)),
            Term(f'astype({a.text}, "float64") % 1000.0', x % 1000),
            Term(f"mean({a.text}, axis=1)", x.mean(1), np.abs(x).sum(1)),
        ]
        return self.pick(options)


def drawn(seed):
    rng = np.random.default_rng(seed)
    arrays = inputs(rng)
    source = Expressions(rng, arrays)
    return arrays, [source.whole(depth) for depth in [1, 2, 3] * 6] + [source.mixed() for _ in range(6)]


def outputs(terms):
    return "".join(f"output y{at} = {term.text}\n" for at, term in enumerate(terms))


def check(terms, results, precision):
    for term, got in zip(terms, results, strict=True):
        if term.value.dtype == object:
            assert got.dtype.kind in "iu", term.text
            assert got.tolist() == term.value.tolist(), term.text
        else:
            assert got.dtype.kind == "f", term.text
            allowed = 4 * np.finfo(precision).eps * (np.abs(term.value) + term.scale)
            assert (np.abs(got - term.value) <= allowed).all(), term.text


CASES = pytest.mark.parametrize(("seed", "precision"), list(enumerate(["float32", "float64"] * 3)))


@CASES
def test_the_back_ends_agree_with_numpy(seed, precision, backend):
    arrays, terms = drawn(seed)
    declared = "".join(f"input {name}: [N, 4]\n" for name in arrays)
    model = graphdl.loads(declared + outputs(terms), backend=backend.name, precision=precision)
    check(terms, model.predict(arrays).values(), precision)


@CASES
def test_the_export_agrees_with_numpy(seed, precision):
    pytest.importorskip("onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    arrays, terms = drawn(seed)
    declared = "".join(f'input {k}_in: [N, 4]; {k} = astype({k}_in, "{x.dtype}")\n' for k, x in arrays.items())
    exported = to_onnx(graphdl.loads(declared + outputs(terms), precision=precision))
    feeds = {each.name: arrays[each.name.removesuffix("_in")] for each in exported.graph.input}
    check(terms, onnxruntime.InferenceSession(exported.SerializeToString()).run(None, feeds), precision)
