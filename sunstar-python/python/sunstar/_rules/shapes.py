"""Changes of shape within a row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._node import Kind, Node, Role, Unsupported
from .._recording import Recording, axis_in_row, is_deferred
from .._value import Value
from .graph import index_select
from .table import rule


def _sizes(sizes: Any) -> list[int]:
    sizes = list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes)
    if not sizes or not all(isinstance(size, int) for size in sizes):
        raise Unsupported("its sizes are not whole numbers")
    return list(sizes)


def _view(r: Recording, input: Tensor, lower: Any, row: Sequence[int], *params: Any) -> Node:
    x = r.deferred(input)
    return r.node(lower, [(x, Role.OWN)], (x.shape[0], *row), *params, kind=Kind.VIEW)


def _same_elements(x: Value) -> Value:
    return x


@rule("view", "reshape")
def reshape(r: Recording, input: Tensor, *shape: Any) -> Node:
    sizes, count = _sizes(shape), math.prod(input.shape)
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = count // -math.prod(sizes)
    if sizes[0] != input.shape[0] or math.prod(sizes) != count or min(sizes) < 1:
        raise Unsupported("it changes the number of rows")
    r.replayed_as(torch.reshape, input, sizes)
    return _view(r, input, _same_elements, sizes[1:])


@rule("view_as", "reshape_as")
def reshape_as(r: Recording, input: Tensor, other: Tensor) -> Node | None:
    return reshape(r, input, other.shape) if is_deferred(input) else None


@rule("flatten")
def flatten(r: Recording, input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Node:
    first, last = (axis_in_row(dim, input.dim()) + 1 if dim else 0 for dim in (start_dim, end_dim))
    if first > last:
        raise Unsupported("its dimensions are in the wrong order")
    return reshape(r, input, *input.shape[:first], -1, *input.shape[last + 1 :])


@rule("unflatten")
def unflatten(r: Recording, input: Tensor, dim: int, sizes: Sequence[int]) -> Node:
    dim = axis_in_row(dim, input.dim()) + 1
    return reshape(r, input, *input.shape[:dim], *sizes, *input.shape[dim + 1 :])


@rule("unsqueeze")
def unsqueeze(r: Recording, input: Tensor, dim: int) -> Node:
    dim = axis_in_row(dim, input.dim() + 1) + 1
    return reshape(r, input, *input.shape[:dim], 1, *input.shape[dim:])


@rule("squeeze")
def squeeze(r: Recording, input: Tensor, dim: int | None = None) -> Node:
    dims = range(input.dim()) if dim is None else [axis_in_row(dim, input.dim()) + 1]
    return reshape(r, input, [length for at, length in enumerate(input.shape) if length != 1 or at not in dims])


@rule("contiguous")
def contiguous(r: Recording, input: Tensor) -> Node:
    return _view(r, input, _same_elements, input.shape[1:])


@rule("detach")
def detach(r: Recording, input: Tensor) -> Node:
    node = _view(r, input, _same_elements, input.shape[1:])
    node.requires_grad, node.is_tracked = False, node.dtype == torch.bool
    return node


@rule("expand", "broadcast_to")
def expand(r: Recording, input: Tensor, *size: Any) -> Node:
    sizes = _sizes(size)
    if len(sizes) != input.dim() or any(
        new not in (-1, old) and (old != 1 or new < 1) for old, new in zip(input.shape, sizes, strict=True)
    ):
        raise Unsupported("it repeats the rows")
    row = tuple(old if new == -1 else new for old, new in zip(input.shape[1:], sizes[1:], strict=True))
    r.replayed_as(Tensor.expand, input, sizes)
    return _view(r, input, Value.expand, row, row)


@rule("expand_as")
def expand_as(r: Recording, input: Tensor, other: Tensor) -> Node | None:
    return expand(r, input, other.shape) if is_deferred(input) else None


@rule("permute")
def permute(r: Recording, input: Tensor, *dims: Any) -> Node:
    first, *rest = _sizes(dims)
    order = tuple(axis_in_row(dim, input.dim()) for dim in rest)
    if first not in (0, -input.dim()) or sorted(order) != list(range(input.dim() - 1)):
        raise Unsupported("it moves the rows")
    return _view(r, input, Value.permute, [input.shape[axis + 1] for axis in order], order)


@rule("transpose", "swapaxes")
def transpose(r: Recording, input: Tensor, dim0: int, dim1: int) -> Node:
    a, b = (axis_in_row(dim, input.dim()) + 1 for dim in (dim0, dim1))
    return permute(r, input, [{a: b, b: a}.get(dim, dim) for dim in range(input.dim())])


def _cut(x: Value, spans: tuple[tuple[int, int], ...]) -> Value:
    for axis, (begin, end) in enumerate(spans):
        x = x if end - begin == x.shape[axis] else x.along("slice", axis, begin, end)
    return x


@rule("__getitem__", starts=True)
def getitem(r: Recording, input: Tensor, key: Any) -> Node | None:
    keys = list(key) if isinstance(key, tuple) else [key]
    if keys and isinstance(keys[0], Tensor) and keys[0].dim() == 1 and keys[0].dtype in (torch.int64, torch.int32):
        is_whole = all(it is ... or isinstance(it, slice) and it == slice(None) for it in keys[1:])
        if is_whole and len(keys) <= input.dim():
            return index_select(r, input, 0, keys[0])
    if not is_deferred(input):
        return None
    if not all(it is None or it is ... or type(it) in (int, slice) for it in keys) or keys.count(...) > 1:
        raise Unsupported("its index is neither a slice nor a list of rows")
    missing = input.dim() - sum(it is not None and it is not ... for it in keys)
    at = keys.index(...) if ... in keys else len(keys)
    keys[at : at + 1] = [slice(None)] * missing
    if missing < 0 or keys[0] != slice(None):
        raise Unsupported("it takes some of the rows")

    lengths, spans, row = iter(input.shape[1:]), [], []
    for it in keys[1:]:
        if it is None:
            row.append(1)
            continue
        length = next(lengths)
        if isinstance(it, int) and not -length <= it < length:
            raise Unsupported("its index is out of range")
        begin, end, step = (it % length, it % length + 1, 1) if isinstance(it, int) else it.indices(length)
        if step != 1 or end <= begin:
            raise Unsupported("its slice has a step, or is empty")
        spans.append((begin, end))
        row += [] if isinstance(it, int) else [end - begin]
    return _view(r, input, _cut, row, tuple(spans))


def _concat(*parts: Any) -> Value:
    first, *others, axis = parts
    joined: Value = first.apply("concat", *others, numbers=[axis])
    return joined


@rule("cat", "concat", "concatenate")
def cat(r: Recording, tensors: Sequence[Tensor], dim: int = 0, axis: int | None = None) -> Node:
    shape = list(next(filter(is_deferred, tensors)).shape)
    dim = axis_in_row(dim if axis is None else axis, len(shape)) + 1
    others = {(it.dim(), it.shape[:dim], it.shape[dim + 1 :], it.dtype) for it in tensors}
    if len(others) > 1 or any(it.numel() == 0 for it in tensors):
        raise Unsupported("its pieces differ, or one is empty")
    shape[dim] = sum(it.shape[dim] for it in tensors)
    operands = [r.beside(it, shape) for it in tensors]
    if any(node.value is None and node.target for node, _ in operands):
        raise Unsupported("it joins rows of vertices")
    return r.node(_concat, operands, shape, dim - 1)
