"""Gathers and scatters of rows, and the new tensors that are scattered into."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._graphs import Map
from .._lazy import Lazy
from .._node import Kind, Node, Role, Unsupported
from .._recording import REALS, Recording, is_deferred
from .._value import Value, make
from .table import rule


def _is_small(r: Recording, table: object, index: object) -> bool:
    """Whether a call is none of our business."""
    if not isinstance(table, Tensor) or not isinstance(index, Tensor):
        return True
    return not table.is_floating_point() or not table.dim() or not index.dim() or len(index) < r.min_edges


def _map(r: Recording, table: Tensor, dim: int, index: Tensor) -> Map:
    if dim not in (0, -table.dim()):
        raise Unsupported("its rows are not along the first axis")
    if index.device != table.device:
        raise Unsupported("its index is on another device")
    return r.ledger.map_of(index, len(table))


def _column(index: Tensor, row: tuple[int, ...]) -> Tensor:
    """The list of which an index for each element is a broadcast."""
    is_repeated = all(
        step == 0 or length == 1 for length, step in zip(index.shape[1:], index.stride()[1:], strict=True)
    )
    if index.shape[1:] != row or not is_repeated or 0 in row or index.dtype != torch.int64:
        raise Unsupported("its index is not the same along each row")
    return index[(slice(None),) + (0,) * len(row)]


@rule("index_select", starts=True)
def index_select(r: Recording, input: Tensor, dim: int, index: Tensor) -> Node | None:
    if _is_small(r, input, index):
        return None
    end = _map(r, input, dim, index)
    # A scatter's result stays deferred only on its way back to the same edges.
    table = r.deferred(input) if isinstance(input, Lazy) and input.node.target == end else r.given(input)
    r.replayed_as(torch.index_select, input, 0, end.index.numbers)
    return r.node(_gather, [(table, Role.TARGETS)], (end.edges, *table.row), kind=Kind.GATHER, map=end)


def _gather(table: Value, end: int) -> Value:
    return table.along("gather", end)


@rule("gather", starts=True)
def gather(r: Recording, input: Tensor, dim: int, index: Tensor) -> Node | None:
    if _is_small(r, input, index) or dim not in (0, -input.dim()):
        return None
    return index_select(r, input, dim, _column(index, input.shape[1:]))


def _scatter(r: Recording, into: Tensor, dim: int, index: Tensor, src: Tensor, how: str, counts: bool) -> Node | None:
    """With `counts`, what the tensor holds is one of each row's terms."""
    fill = into.node if isinstance(into, Lazy) and into.node.kind == Kind.FILL else None
    is_constant = isinstance(src, Lazy) and src.node.kind == Kind.FILL
    # A sum of single numbers that are in memory already is not worth a program of its own.
    is_slight = is_constant or not is_deferred(src) and math.prod(src.shape[1:]) == 1
    if is_slight and not fill:
        return None
    end = _map(r, into, dim, index)
    if src.shape != (end.edges, *into.shape[1:]) or src.dtype != into.dtype or src.device != into.device:
        raise Unsupported("its terms do not match its index and its target")
    if how not in ("sum", "mean", "amax", "amin") or not fill and (how != "sum" or not counts):
        raise Unsupported("it is neither a sum, nor a mean, maximum or minimum into a tensor made after the gather")
    start = fill.params[0] if fill else 0.0

    if isinstance(src, Lazy) and is_constant and how == "sum" and counts:
        node = Node(tuple(into.shape), into.dtype, into.device, lower=_count, kind=Kind.SCATTER, map=end, target=end)
        node.params, node.maps = (None, start, src.node.params[0], node.row), frozenset([end])
    else:
        joins = isinstance(src, Lazy) and is_deferred(src) and not src.node.target and len(src.node.maps | {end}) <= 2
        terms = r.deferred(src) if joins else r.given(src)
        shares = terms.requires_grad and torch.is_grad_enabled()
        node = r.node(
            _reduce, [(terms, Role.EDGES)], into.shape, how, start, counts, shares, kind=Kind.SCATTER, map=end
        )
        node.depth *= not is_slight
    shape = node.shape

    def in_torch(src: Tensor, index: Tensor) -> Tensor:
        spread = index.long().view(-1, *[1] * (src.dim() - 1)).expand_as(src)
        return src.new_full(shape, start).scatter_reduce(0, spread, src, how, include_self=counts)

    r.replayed_as(in_torch, src, end.index.numbers)
    r.is_added = not fill
    return node


def _count(builder: _core.Builder, _: None, start: float, term: float, row: tuple[int, ...], end: int) -> Value:
    return (make(builder, "degree", end) * term + start).expand(row)


def _reduce(terms: Value, how: str, start: float, counts: bool, shares: bool, end: int) -> Value:
    degree = make(terms.builder, "degree", end)
    if how in ("sum", "mean"):
        total = terms.along("scatter_sum", end)
        total = total + start if counts and start else total
        total = total / (degree + 1 if counts else degree.apply("maximum", 1)) if how == "mean" else total
        return (degree > 0).select(total, start) if start and not counts else total
    best = terms.along(f"scatter_{how[1:]}", end)
    if shares and math.isfinite(start):
        # Torch gives the tensor's own number a share of a tie's gradient, even if that is not a term.
        ties, fixed = terms.apply("eq", start).along("scatter_sum", end), best.apply("detach")
        best = best.apply("eq", start).select(fixed + (best - fixed) * (ties / (ties + 1)), best)
    if counts:
        best = (best < start if how == "amax" else best > start).select(start, best)
    return (degree > 0).select(best, start) if start else best


@rule("scatter_reduce", starts=True, in_place=True)
def scatter_reduce(
    r: Recording, input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Node | None:
    if _is_small(r, input, index) or dim not in (0, -input.dim()) and not is_deferred(src):
        return None
    column = _column(index, input.shape[1:]) if dim in (0, -input.dim()) else index
    return _scatter(r, input, dim, column, src, reduce, include_self)


@rule("scatter_add", starts=True, in_place=True)
def scatter_add(r: Recording, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Node | None:
    return scatter_reduce(r, input, dim, index, src, "sum")


@rule("index_add", starts=True, in_place=True)
def index_add(r: Recording, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Node | None:
    return None if _is_small(r, input, index) else _scatter(r, input, dim, index, source, "sum", True)


def _filled(r: Recording, like: Tensor | None, shape: Any, number: Any, options: dict[str, Any]) -> Node | None:
    """A tensor of one number, if a scatter may be coming."""
    shape = shape[0] if len(shape) == 1 and isinstance(shape[0], list | tuple) else shape
    dtype = options.get("dtype") or (torch.get_default_dtype() if like is None else like.dtype)
    is_near = r.ledger.deferred or like is not None and like.dim() > 1 and len(like) >= r.min_edges
    is_plain = like is None or type(like) in (Tensor, Lazy) and like.layout == torch.strided
    is_sized = shape and all(isinstance(length, int) and length > 0 for length in shape)
    if not (is_near and is_plain and is_sized and dtype in REALS and isinstance(number, int | float)):
        return None
    if options.keys() - {"dtype", "device"}:
        return None
    device = torch.empty(0, device=options.get("device") or (None if like is None else like.device)).device
    r.replayed_as(lambda: torch.full(tuple(shape), number, dtype=dtype, device=device))
    return Node(tuple(shape), dtype, device, kind=Kind.FILL, params=(float(number),))


for _name, _number in [("zeros", 0), ("ones", 1)]:
    rule(_name, starts=True)(lambda r, *size, _n=_number, **options: _filled(r, None, size, _n, options))
    rule(f"new_{_name}", starts=True)(lambda r, x, *size, _n=_number, **options: _filled(r, x, size, _n, options))
    rule(f"{_name}_like", starts=True)(lambda r, x, _n=_number, **options: _filled(r, x, [x.shape], _n, options))


@rule("full", starts=True)
def full(r: Recording, size: Any, fill_value: float, **options: Any) -> Node | None:
    # A whole number would make a tensor of whole numbers.
    is_real = isinstance(fill_value, float) or options.get("dtype")
    return _filled(r, None, [size], fill_value, options) if is_real else None


@rule("full_like", starts=True)
def full_like(r: Recording, input: Tensor, fill_value: float, **options: Any) -> Node | None:
    return _filled(r, input, [input.shape], fill_value, options)


@rule("new_full", starts=True)
def new_full(r: Recording, like: Tensor, size: Any, fill_value: float, **options: Any) -> Node | None:
    return _filled(r, like, [size], fill_value, options)
