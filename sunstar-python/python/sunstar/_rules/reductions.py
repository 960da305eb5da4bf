"""Reductions within a row."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._node import Node, Role, Unsupported
from .._recording import REALS, Recording, axis_in_row
from .._value import Value
from .table import rule

Dims = int | Sequence[int] | None


def _real(r: Recording, input: Tensor, dtype: torch.dtype | None) -> list[tuple[Node, Role]]:
    if input.dtype not in REALS or dtype not in (None, input.dtype):
        raise Unsupported("it changes the type")
    return [(r.deferred(input), Role.OWN)]


def reduce(name: str, r: Recording, input: Tensor, dim: Dims = None, keepdim: bool = False, dtype: None = None) -> Node:
    dims = [dim] if isinstance(dim, int) else list(dim or [0])
    axes = tuple(sorted({axis_in_row(it, input.dim()) for it in dims}))
    if len(axes) != len(dims):
        raise Unsupported("it names a dimension twice")
    row = [1 if axis in axes else length for axis, length in enumerate(input.shape[1:]) if keepdim or axis not in axes]
    return r.node(_reduce, _real(r, input, dtype), (input.shape[0], *row), name, axes)


def _reduce(x: Value, name: str, axes: tuple[int, ...]) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    if len(axes) > 1:
        # As one axis, so that ties share alike.
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        x, axes = x.permute([*kept, *axes]).reshape([*(x.shape[axis] for axis in kept), count]), (len(kept),)
    if name == "norm1":
        return x.apply("abs").along("sum", axes[0])
    return x.along("sum", axes[0]) / count if name == "mean" else x.along(name, axes[0])


for _torch_name, _name in [("sum", "sum"), ("mean", "mean"), ("amax", "max"), ("amin", "min")]:
    rule(_torch_name)(functools.partial(reduce, _name))


@rule("norm")
def norm(
    r: Recording, input: Tensor, p: object = 2, dim: Dims = None, keepdim: bool = False, dtype: None = None
) -> Node:
    if p not in (1, 2, "fro", None):
        raise Unsupported("it is neither the 1-norm nor the 2-norm")
    return reduce("norm1" if p == 1 else "norm", r, input, dim, keepdim, dtype)


@rule(torch.linalg.vector_norm, torch.linalg.norm)
def vector_norm(r: Recording, input: Tensor, ord: object = 2, dim: int | None = None, keepdim: bool = False) -> Node:
    axis_in_row(dim or 0, input.dim())
    return norm(r, input, ord, dim, keepdim)


def _weights(
    name: str, r: Recording, input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: None = None
) -> Node:
    if not isinstance(_stacklevel, int):
        raise Unsupported("it changes the type")
    return r.node(Value.along, _real(r, input, dtype), input.shape, name, axis_in_row(dim or 0, input.dim()))


for _name in ("softmax", "log_softmax"):
    rule(_name)(functools.partial(_weights, _name))
