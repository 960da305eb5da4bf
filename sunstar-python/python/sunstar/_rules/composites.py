"""Functions that are written in terms of others. Each step is deferred if it can be."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from .._node import Unsupported
from .._recording import axis_in_row
from .table import rule


def _dim(input: Tensor, dim: int) -> int:
    return axis_in_row(dim, input.dim()) + 1


@rule("narrow", composite=True)
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    dim = _dim(input, dim)
    if not 0 <= start < start + length <= input.shape[dim]:
        raise Unsupported("its range is empty, or does not count from the start")
    return input[(*[slice(None)] * dim, slice(start, start + length))]


@rule("select", composite=True)
def select(input: Tensor, dim: int, index: int) -> Tensor:
    return input[(slice(None),) * _dim(input, dim) + (index,)]


@rule("unbind", composite=True)
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(select(input, dim, index) for index in range(input.shape[_dim(input, dim)]))


@rule("split", "split_with_sizes", composite=True)
def split(input: Tensor, sizes: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    length = input.shape[_dim(input, dim)]
    if isinstance(sizes, int):
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)] if sizes > 0 else []
    if sum(sizes) != length:
        raise Unsupported("its sizes do not add up")
    return tuple(
        narrow(input, dim, end - size, size) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    )


@rule("chunk", composite=True)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return split(input, -(-input.shape[_dim(input, dim)] // chunks) if chunks > 0 else 0, dim)


@rule("stack", composite=True)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    axis_in_row(dim, tensors[0].dim() + 1)
    return torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@rule("repeat", composite=True)
def repeat(input: Tensor, *sizes: int) -> Tensor:
    if len(sizes) != input.dim() or sizes[0] != 1:
        raise Unsupported("it repeats the rows")
    for dim, times in enumerate(sizes):
        if times != 1:
            spread = input.unsqueeze(dim).expand(*input.shape[:dim], times, *input.shape[dim:])
            input = spread.flatten(dim, dim + 1)
    return input.clone()


@rule("max", composite=True)
def maximum(input: Tensor, other: Tensor) -> Tensor:
    if not isinstance(other, Tensor):
        raise Unsupported("it gives indices too, which `amax` does not")
    return torch.maximum(input, other)


@rule("min", composite=True)
def minimum(input: Tensor, other: Tensor) -> Tensor:
    if not isinstance(other, Tensor):
        raise Unsupported("it gives indices too, which `amin` does not")
    return torch.minimum(input, other)


@rule("normalize", composite=True)
def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    length: Tensor = input.norm(p, _dim(input, dim), keepdim=True)
    return input / length.clamp_min(eps)


@rule(torch.nn.functional.layer_norm, composite=True)
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    dims = [_dim(input, dim) for dim in range(-len(normalized_shape), 0)]
    shapes = {tuple(normalized_shape), input.shape[dims[0] :], *(it.shape for it in (weight, bias) if it is not None)}
    if len(shapes) > 1:
        raise Unsupported("its shapes differ")
    centred = input - input.mean(dims, keepdim=True)
    scaled = centred * (centred.square().mean(dims, keepdim=True) + eps).rsqrt()
    scaled = scaled if weight is None else scaled * weight
    return scaled if bias is None else scaled + bias
