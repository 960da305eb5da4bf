"""Products of rows with matrices, and with each other."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .._node import Kind, Node, Role, Unsupported
from .._recording import Recording, axis_in_row, is_deferred
from .._value import Value
from .elementwise import broadcast
from .table import rule


def _on_edges(r: Recording, *tensors: Tensor) -> None:
    if torch.is_autocast_enabled(tensors[0].device.type):
        raise Unsupported("autocast chooses its type")
    if any(is_deferred(it) and r.deferred(it).target for it in tensors) or any(
        it.dtype == torch.bool for it in tensors
    ):
        raise Unsupported("it is not a product on edges")


@rule("linear")
def linear(r: Recording, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Node:
    _on_edges(r, input, weight)
    x, fits = r.deferred(input), weight.dim() == 2 and input.dim() > 1 and weight.shape[1] == input.shape[-1]
    if not fits or bias is not None and bias.shape != weight.shape[:1]:
        raise Unsupported("its weight or its bias does not fit")
    shared = [(r.given(it), Role.SHARED) for it in (weight, bias) if it is not None]
    return r.node(_linear, [(x, Role.OWN), *shared], (*x.shape[:-1], len(weight)), kind=Kind.MATMUL)


def _linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = x.apply("matmul", weight.permute([1, 0]))
    return product if bias is None else product + bias.at_rank(len(product.shape))


@rule("matmul", "__matmul__", "mm", "bmm")
def matmul(r: Recording, input: Tensor, other: Tensor) -> Node:
    _on_edges(r, input, other)
    ranks, wanted = (input.dim(), other.dim()), {"mm": (2, 2), "bmm": (3, 3)}.get(r.func.__name__)
    if ranks[0] < 2 or not ranks[1] or input.shape[-1] != other.shape[-min(2, ranks[1])] or wanted not in (None, ranks):
        raise Unsupported("it multiplies across the rows, or its operands do not fit")
    if ranks[1] <= 2:
        operands = [(r.deferred(input), Role.OWN), (r.given(other), Role.SHARED)]
        return r.node(_by_matrix, operands, (*input.shape[:-1], *other.shape[1:]), kind=Kind.MATMUL)
    shape = (*broadcast(input.shape[:-2], other.shape[:-2]), input.shape[-2], other.shape[-1])
    if wanted and len(input) != len(other):
        raise Unsupported("its operands do not fit")
    return r.node(_by_own_matrix, [r.beside(input, shape), r.beside(other, shape)], shape, len(shape) - 1)


def _by_matrix(x: Value, matrix: Value) -> Value:
    return x.apply("matmul", matrix.reshape([matrix.shape[0], math.prod(matrix.shape[1:])]))


def _by_own_matrix(a: Value, b: Value, rank: int) -> Value:
    a, b = a.at_rank(rank), b.at_rank(rank)
    return (a.reshape([*a.shape, 1]) * b.reshape([*b.shape[:-2], 1, *b.shape[-2:]])).along("sum", rank - 1)


@rule(torch.linalg.cross, torch.cross, Tensor.cross)
def cross(r: Recording, input: Tensor, other: Tensor, dim: int | None = None) -> Node:
    shape = broadcast(input.shape, other.shape)
    if dim is None:
        dim = -1 if r.func is torch.linalg.cross or 3 not in shape else shape.index(3)
    axis = axis_in_row(dim, len(shape))
    if input.dim() != other.dim() or {input.shape[dim], other.shape[dim]} != {3}:
        raise Unsupported("its operands are not vectors of three")
    return r.node(_cross, [r.beside(input, shape), r.beside(other, shape)], shape, axis, len(shape) - 1)


def _cross(a: Value, b: Value, axis: int, rank: int) -> Value:
    return a.at_rank(rank).apply("cross", b.at_rank(rank), numbers=[axis])


@rule("einsum", composite=True)
def einsum(equation: str, *operands: Any) -> Tensor:
    """As products and sums within a row, or as a matmul where one operand is shared and brings new axes."""
    tensors = list(operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands)
    left, arrow, result = equation.replace(" ", "").partition("->") if isinstance(equation, str) else ("", "", "")
    terms, row = left.split(","), result[:1]
    is_simple = arrow and row and "." not in equation and [len(it) for it in terms] == [it.dim() for it in tensors]
    if (
        not is_simple
        or any(len(set(it)) < len(it) or row in it[1:] for it in [*terms, result])
        or set(result) - set(left)
    ):
        raise Unsupported("its equation does not keep the rows first, or has a diagonal or an ellipsis")
    if torch.is_autocast_enabled(tensors[0].device.type) or len({it.dtype for it in tensors}) > 1:
        raise Unsupported("autocast chooses its type, or the types differ")

    def arranged(tensor: Tensor, letters: str, wanted: str) -> Tensor:
        tensor = tensor.permute([letters.index(letter) for letter in wanted if letter in letters])
        return tensor[tuple(slice(None) if letter in letters else None for letter in wanted)]

    (x, letters), *rest = sorted(zip(tensors, terms, strict=True), key=lambda it: row not in it[1])
    for at, (y, theirs) in enumerate([*rest, (None, "")]):
        later = result + "".join(it for _, it in rest[at + 1 :])
        own, new = ("".join(it for it in a if it not in b) for a, b in [(letters, theirs), (theirs, letters)])
        common = "".join(it for it in letters if it in theirs)
        is_matmul = y is not None and row not in theirs and common and new and not set(common) & set(later)
        if (
            y is not None
            and is_matmul
            and all(x.shape[letters.index(it)] == y.shape[theirs.index(it)] for it in common)
        ):
            x, y = arranged(x, letters, own + common).flatten(len(own)), arranged(y, theirs, common + new)
            x, letters = (x @ y.reshape(x.shape[-1], -1)).unflatten(-1, y.shape[len(common) :]), own + new
        elif y is not None:
            x, letters = arranged(x, letters, letters + new) * arranged(y, theirs, letters + new), letters + new
        if summed := [axis for axis, letter in enumerate(letters) if letter not in later]:
            x, letters = x.sum(summed), "".join(it for it in letters if it in later)
    return arranged(x, letters, result)
