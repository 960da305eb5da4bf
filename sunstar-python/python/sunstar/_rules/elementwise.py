"""Work on each element."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from .._lazy import Lazy
from .._node import Draws, Kind, Line, Node, Role, Unsupported
from .._recording import REALS, Recording, is_deferred
from .._report import caller
from .._value import Value
from .softmax import recognised
from .table import rule

Operand = Tensor | float
Formula = Callable[..., Value]

#: A line that has had more numbers than this has a schedule, and so passes them in rather than compiling for each.
MOST_NUMBERS = 16
_numbers: dict[Line, set[float]] = defaultdict(set)


def each(r: Recording, formula: Formula, *operands: Operand, settings: Any = (), dtype: Any = None) -> Node:
    """`formula(*values, *settings)`, of operands that are broadcast against each other."""
    tensors = [it for it in operands if isinstance(it, Tensor)]
    if not all(isinstance(it, Tensor | int | float) for it in operands):
        raise Unsupported("an operand is neither a tensor nor a real number")
    real = next((it.dtype for it in tensors if it.dim() and it.dtype in REALS), dtype)
    if real is None:
        raise Unsupported("it has no operand of float32 or float64")
    shape = broadcast(*(it.shape for it in tensors))
    like = next(it for it in tensors if isinstance(it, Lazy))

    def prepared(operand: Operand) -> Operand:
        if isinstance(operand, Tensor):
            return operand.to(like.device, real) if operand.dim() == 0 and real in REALS else operand
        return torch.tensor(operand, dtype=real, device=like.device) if _varies(operand) else float(operand)

    ready = list(map(prepared, operands))
    # As text, since 0.0 equals -0.0 and NaN equals nothing.
    numbers = tuple(None if isinstance(it, Tensor) else it.hex() for it in ready)
    nodes = [r.beside(it, shape) for it in ready if isinstance(it, Tensor)]
    return r.node(_lower, nodes, shape, (formula, numbers, len(shape) - 1, tuple(settings)), dtype=dtype)


def _lower(*parts: Any) -> Value:
    *values, (formula, numbers, rank, settings) = parts
    rest = (value.at_rank(rank) for value in values)
    operands = [next(rest) if it is None else values[0].beside(float.fromhex(it)) for it in numbers]
    result: Value = formula(*operands, *settings)
    return result


def _varies(number: float) -> bool:
    seen = _numbers[caller()]
    if len(seen) < MOST_NUMBERS and not math.isnan(number):
        seen.add(number)
    return number not in seen


def broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    axes = [set(lengths) - {1} for lengths in zip(*((1,) * (rank - len(it)) + tuple(it) for it in shapes), strict=True)]
    if any(len(lengths) > 1 for lengths in axes):
        raise Unsupported("its operands do not broadcast")
    return tuple(next(iter(lengths), 1) for lengths in axes)


def _named(name: str) -> Formula:
    return lambda first, *others: first.apply(name, *others)


def _power(x: Value, exponent: float) -> Value:
    if exponent in (1, 2, 3, 4):
        return functools.reduce(Value.__mul__, [x] * int(exponent))
    return x.apply("sqrt") if exponent == 0.5 else x.apply("pow", exponent)


def _elu(x: Value, alpha: float, scale: float = 1.0) -> Value:
    return (x > 0).select(x, (x > 0).select(0, x).apply("exp_m1") * alpha) * scale


def _clamp_passes_ties() -> bool:
    """Whether an element on a bound gets the whole gradient, as in older versions of torch."""
    with torch.inference_mode(False), torch.enable_grad():
        clamped = torch.zeros(1, device="cpu", requires_grad=True).clamp(min=0)
        # Called by itself, the step starts none of autograd's threads.
        return bool(cast(Any, clamped.grad_fn)(torch.ones_like(clamped)))


_PASSES_TIES = _clamp_passes_ties()


def _clamp(x: Value, low: Value, high: Value, has_tensor: bool) -> Value:
    if has_tensor and not _PASSES_TIES:
        return x.apply("maximum", low).apply("minimum", high)
    raised = x.apply("lt" if _PASSES_TIES else "le", low).select(low, x)
    return raised.apply("gt" if _PASSES_TIES else "ge", high).select(high, raised)


def _gelu_by_tanh(x: Value) -> Value:
    return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("tanh") + 1) * 0.5


def _softplus(x: Value, beta: float, threshold: float) -> Value:
    return (x * beta > threshold).select(x, (x * beta).apply("softplus") / beta)


_SAME_NAME = [
    "abs",
    "sign",
    "floor",
    "sqrt",
    "exp",
    "sin",
    "cos",
    "acos",
    "tanh",
    "sigmoid",
    "erf",
    "relu",
    "silu",
    "neg",
]
_UNARY: dict[str, Formula] = {name: _named(name) for name in _SAME_NAME} | {
    "__neg__": _named("neg"),
    "__abs__": _named("abs"),
    "arccos": _named("acos"),
    "expm1": _named("exp_m1"),
    "log": _named("ln"),
    "log1p": _named("ln_1p"),
    "square": lambda x: x * x,
    "reciprocal": lambda x: x.beside(1) / x,
    "rsqrt": lambda x: x.beside(1) / x.apply("sqrt"),
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "logsigmoid": lambda x: x.apply("neg").apply("softplus").apply("neg"),
    "mish": lambda x: x * x.apply("softplus").apply("tanh"),
    "selu": lambda x: _elu(x, 1.6732632423543772, 1.0507009873554805),
}
_ADD, _SUB, _MUL, _DIV, _POW, _SELECT = map(_named, ["add", "sub", "mul", "div", "pow", "select"])
_BINARY: dict[str, Formula] = {name: _named(name) for name in ["atan2", "minimum", "maximum"]} | {
    "add __add__ __radd__": _ADD,
    "sub subtract __sub__": _SUB,
    "mul multiply __mul__ __rmul__": _MUL,
    "__rsub__": lambda x, other: other - x,
    "__rtruediv__ __rdiv__": lambda x, other: other / x,
    "__rpow__": lambda x, base: base.apply("pow", x),
}
_TESTS: dict[str, Formula] = {f"{name} __{name}__": _named(name) for name in ["lt", "le", "gt", "ge", "eq", "ne"]}
_LOGIC: dict[str, Formula] = {
    "__and__ logical_and": lambda a, b: a.select(b, 0).apply("ne", 0),
    "__or__ logical_or": lambda a, b: a.select(1, b).apply("ne", 0),
    "__invert__ logical_not": lambda a: a.apply("eq", 0),
}


def _unary(formula: Formula, r: Recording, input: Tensor) -> Node:
    return each(r, formula, input)


def _binary(formula: Formula, r: Recording, input: Operand, other: Operand) -> Node:
    return each(r, formula, input, other)


def _test(formula: Formula, r: Recording, input: Tensor, other: Operand) -> Node:
    if input.dtype not in REALS:
        raise Unsupported("it compares what is neither float32 nor float64")
    return each(r, formula, input, other, dtype=torch.bool)


def _logic(formula: Formula, r: Recording, *masks: Tensor) -> Node:
    if not all(isinstance(mask, Tensor) and mask.dtype == torch.bool for mask in masks):
        raise Unsupported("an operand is not a mask")
    return each(r, formula, *masks, dtype=torch.bool)


_BODIES: list[tuple[Callable[..., Node], dict[str, Formula]]] = [
    (_unary, _UNARY),
    (_binary, _BINARY),
    (_test, _TESTS),
    (_logic, _LOGIC),
]
for _body, _formulas in _BODIES:
    for _names, _formula in _formulas.items():
        rule(*_names.split(), in_place=_body in (_unary, _binary))(functools.partial(_body, _formula))


@rule("div", "divide", "true_divide", "__truediv__", in_place=True)
def divide(r: Recording, input: Operand, other: Operand) -> Node:
    return recognised(r, input, other, _ADD, _SUB, _UNARY["exp"]) or each(r, _DIV, input, other)


@rule("pow", "__pow__", in_place=True)
def power(r: Recording, input: Operand, exponent: Operand) -> Node:
    if isinstance(exponent, int | float) and not _varies(exponent):
        return each(r, _power, input, settings=[exponent])
    return each(r, _POW, input, exponent)


@rule("leaky_relu", in_place=True)
def leaky_relu(r: Recording, input: Tensor, negative_slope: float = 0.01) -> Node:
    return each(r, _LEAKY_RELU, input, negative_slope)


@rule("elu", in_place=True)
def elu(r: Recording, input: Tensor, alpha: float = 1.0) -> Node:
    return each(r, _elu, input, settings=[alpha])


@rule("gelu")
def gelu(r: Recording, input: Tensor, approximate: str = "none") -> Node | None:
    return each(r, _GELUS[approximate], input) if approximate in _GELUS else None


_LEAKY_RELU, _GELUS = _named("leaky_relu"), {"none": _named("gelu"), "tanh": _gelu_by_tanh}


@rule("softplus")
def softplus(r: Recording, input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Node:
    return each(r, _softplus, input, settings=[beta, threshold])


@rule("clamp", "clip", in_place=True)
def clamp(r: Recording, input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Node | None:
    if min is None and max is None:
        return None
    bounds = -math.inf if min is None else min, math.inf if max is None else max
    return each(r, _clamp, input, *bounds, settings=[any(isinstance(it, Tensor) for it in bounds)])


@rule("clamp_min", in_place=True)
def clamp_min(r: Recording, input: Tensor, min: Operand) -> Node | None:
    return clamp(r, input, min)


@rule("clamp_max", in_place=True)
def clamp_max(r: Recording, input: Tensor, max: Operand) -> Node | None:
    return clamp(r, input, None, max)


@rule(torch.where)
def where(r: Recording, condition: Tensor, input: Operand, other: Operand) -> Node:
    if condition.dtype != torch.bool:
        raise Unsupported("its condition is not a mask")
    return each(r, _SELECT, condition, input, other)


@rule("masked_fill", in_place=True)
def masked_fill(r: Recording, input: Tensor, mask: Tensor, value: Operand) -> Node:
    return where(r, mask, value, input)


@rule("clone")
def clone(r: Recording, input: Tensor) -> Node:
    return each(r, _as_it_is, input, dtype=input.dtype)


def _as_it_is(x: Value) -> Value:
    return x


def _cast(x: Value, dtype: str) -> Value:
    return Value(x.builder, x.builder.cast(x.handle, dtype))


def _converted(r: Recording, input: Tensor, dtype: torch.dtype, device: Any = None) -> Node | Tensor | None:
    if not is_deferred(input):
        return None
    if dtype == input.dtype and torch.device(device or input.device) == input.device:
        return input
    if input.dtype != torch.bool or dtype not in REALS or torch.device(device or input.device) != input.device:
        raise Unsupported("it changes the type or the device")
    if any(it.dtype not in (dtype, torch.bool) for it, _ in r.deferred(input).operands):
        raise Unsupported("it changes the type")
    r.replayed_as(Tensor.to, input, dtype)
    return each(r, _cast, input, settings=[str(dtype)], dtype=dtype)


@rule(Tensor.to, Tensor.type_as)
def to(r: Recording, input: Tensor, other: Any = None, dtype: Any = None, device: Any = None) -> Node | Tensor | None:
    if isinstance(other, Tensor):
        return _converted(r, input, other.dtype, other.device)
    if isinstance(other, torch.dtype):
        return _converted(r, input, other)
    return _converted(r, input, dtype or input.dtype, other or device)


rule(Tensor.float)(lambda r, input: _converted(r, input, torch.float32))
rule(Tensor.double)(lambda r, input: _converted(r, input, torch.float64))


@rule(torch.nn.functional.dropout)
def dropout(r: Recording, input: Tensor, p: float = 0.5, training: bool = True) -> Node | Tensor:
    x = r.deferred(input)
    if 0 <= p <= 1 and (p == 0 or not training):
        return input
    if x.target or not 0 < p < 1 or x.dtype not in REALS or _varies(p):
        raise Unsupported("it is not on edges, at a steady rate between 0 and 1")
    draws = x.draws or Draws(int(torch.randint(1 << 62, (), device="cpu")))
    mask = Node(x.shape, x.dtype, x.device, params=(draws.sites, p), kind=Kind.MASK, maps=x.maps, draws=draws)
    draws.sites += 1
    shape, dtype, device = x.shape, x.dtype, x.device
    mask.replay = lambda: torch.nn.functional.dropout(torch.ones(shape, dtype=dtype, device=device), p)
    r.replayed_as(torch.mul, input, r.ledger.lazy(mask, []))
    return r.node(_dropped, [(x, Role.OWN), (mask, Role.OWN)], x.shape)


def _dropped(x: Value, mask: Value) -> Value:
    result = x * mask.reshape(x.shape)
    if x.remade:
        result.remade = lambda shape: _dropped(x.reshape(shape), mask)
    return result
