"""ONNX's element-wise ops. Each rule takes expressions for its inputs and its attributes, and gives an expression."""

from collections.abc import Callable
from functools import reduce

from graphdl.interop.onnx_in.script import number, refuse_if


def _clip(x: str, min: object = None, max: object = None) -> str:
    low, high = (bound if isinstance(bound, str | None) else number(bound) for bound in (min, max))  # type: ignore[arg-type]
    return f"clip({x}, {'-inf' if low is None else low}, {'inf' if high is None else high})"


def _whole_clip(x: str, min: str | None = None, max: str | None = None) -> str:
    """An infinite bound would make the result a float."""
    x = f"maximum({x}, {min})" if min else x
    return f"minimum({x}, {max})" if max else x


def whole_quotient(a: str, b: str) -> str:
    """Rounded towards zero."""
    return f"sign({a}) * sign({b}) * (abs({a}) // abs({b}))"


def _gelu(x: str, approximate: str = "none") -> str:
    if approximate == "none":
        return f"gelu({x})"
    return f"0.5 * {x} * (1 + tanh(0.7978845608028654 * ({x} + 0.044715 * {x} ** 3)))"


def _dropout(x: str, ratio: object = None, training_mode: str = "0") -> str:
    refuse_if(training_mode != "0", "training mode")
    return x


def _is_infinite(x: str, detect_negative: int = 1, detect_positive: int = 1) -> str:
    tests = [f"{x} == -inf"] * detect_negative + [f"{x} == inf"] * detect_positive
    return " or ".join(tests or [f"{x} > inf"])


_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Pow": "**", "And": "and", "Or": "or", "Xor": "!="}
_SIGNS |= {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_CALLS = "Abs Cos Cosh Erf Exp Floor Log Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"

RULES: dict[str, Callable[..., str]] = {
    **{kind: f"{{}} {sign} {{}}".format for kind, sign in _SIGNS.items()},
    **{kind: f"{kind.lower()}({{}})".format for kind in _CALLS.split()},
    **{f"A{name}": f"arc{name}({{}})".format for name in ("sin", "cos", "tan")},
    "Where": "where({}, {}, {})".format,
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Neg": lambda x: f"-{x}",
    "Not": lambda x: f"not {x}",
    "Reciprocal": lambda x: f"1 / {x}",
    "Ceil": lambda x: f"-floor(-{x})",
    "Mod": lambda a, b, fmod=0: f"sign({a}) * (abs({a}) % abs({b}))" if fmod else f"{a} % {b}",
    "Atanh": lambda x: f"(log1p({x}) - log1p(-{x})) / 2",
    "Acosh": lambda x: f"log({x} + sqrt({x} - 1) * sqrt({x} + 1))",
    "IsNaN": lambda x: f"{x} != {x}",
    "IsInf": _is_infinite,
    "Sum": lambda *x: " + ".join(x),
    "Mean": lambda *x: f"({' + '.join(x)}) / {len(x)}",
    "Max": lambda *x: reduce("maximum({}, {})".format, x),
    "Min": lambda *x: reduce("minimum({}, {})".format, x),
    "Clip": _clip,
    "LeakyRelu": lambda x, alpha=0.01: f"leaky_relu({x}, {number(alpha)})",
    "PRelu": lambda x, slope: f"leaky_relu({x}, {slope})",
    "Elu": lambda x, alpha=1.0: f"elu({x}, {number(alpha)})",
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: f"{number(gamma)} * elu({x}, {number(alpha)})",
    "Celu": lambda x, alpha=1.0: f"relu({x}) + minimum(0, {number(alpha)} * expm1({x} / {number(alpha)}))",
    "Gelu": _gelu,
    "Swish": lambda x, alpha=1.0: f"{x} * sigmoid({number(alpha)} * {x})",
    "Mish": lambda x: f"{x} * tanh(softplus({x}))",
    "Softsign": lambda x: f"{x} / (1 + abs({x}))",
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: f"clip({number(alpha)} * {x} + {number(beta)}, 0, 1)",
    "HardSwish": lambda x: f"{x} * clip({x} / 6 + 0.5, 0, 1)",
    "ThresholdedRelu": lambda x, alpha=1.0: f"where({x} > {number(alpha)}, {x}, 0)",
    "Shrink": lambda x, bias=0.0, lambd=0.5: f"where(abs({x}) > {number(lambd)}, {x} - sign({x}) * {number(bias)}, 0)",
}

# Where the result is a whole number, these stand in.
WHOLE_RULES: dict[str, Callable[..., str]] = {"Div": whole_quotient, "Clip": _whole_clip}
