"""One operation as it is being recorded. Rules make its node with these few words."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._graphs import Map
from ._lazy import Lazy
from ._ledger import Ledger
from ._node import Kind, Node, Role, Unsupported
from ._value import Value

REALS = (torch.float32, torch.float64)
#: A longer chain is cut, which bounds the time to compile.
LONGEST = 200


class Recording:
    def __init__(self, ledger: Ledger, min_edges: int, func: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.ledger, self.min_edges = ledger, min_edges
        self.func, self.args, self.kwargs = func, args, kwargs
        #: Whether the node is to be added to the first operand, as a sum into a tensor that holds something is.
        self.is_added = False

    def replayed_as(self, func: Callable[..., Tensor], *args: Any) -> None:
        """What torch would run in its place, if that is not the call itself."""
        self.func, self.args, self.kwargs = func, args, {}

    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        _replace([*self.args, *self.kwargs.values()], Tensor, found.append)
        return found

    def deferred(self, tensor: object) -> Node:
        """The node of an operand that must be deferred, and have rows of edges or vertices."""
        if not is_deferred(tensor):
            raise Unsupported("only another operand is deferred")
        assert isinstance(tensor, Tensor)
        return self.ledger.node_of(tensor)

    def given(self, tensor: Tensor) -> Node:
        """The node of an operand whose numbers the program reads, which is computed if need be."""
        if isinstance(tensor, Lazy):
            self.ledger.compute(tensor.node)
        return self.ledger.node_of(tensor)

    def beside(self, tensor: Tensor, shape: Sequence[int]) -> tuple[Node, Role]:
        """An operand that is broadcast against a table of this shape."""
        has_rows = tensor.dim() == len(shape) and tensor.shape[0] != 1
        if is_deferred(tensor) and not has_rows:
            raise Unsupported("it broadcasts the rows along another axis")
        node = self.deferred(tensor) if is_deferred(tensor) else self.given(tensor)
        return node, Role.OWN if has_rows else Role.SHARED

    def node(
        self,
        lower: Callable[..., Value],
        operands: Sequence[tuple[Node, Role]],
        shape: Sequence[int],
        *params: Any,
        dtype: torch.dtype | None = None,
        kind: Kind = Kind.PLAIN,
        map: Map | None = None,
    ) -> Node:
        nodes = [operand for operand, _ in operands]
        deferred = [operand for operand in nodes if operand.value is None]
        reals = {operand.dtype for operand in nodes} - {torch.bool}
        if len(reals) > 1 or not reals <= set(REALS):
            raise Unsupported("its operands are not all float32, or all float64")
        if len({operand.device for operand in nodes}) > 1 or nodes[0].device.type not in ("cpu", "cuda"):
            raise Unsupported("its operands are not on one CPU or CUDA device")
        if 0 in shape or len(shape) > 6 or math.prod(shape[1:]) > 1 << 20:
            raise Unsupported("its rows are empty, or too large")

        maps = frozenset([map] if map else ()).union(*(operand.maps for operand in deferred))
        draws = {operand.draws for operand in deferred} - {None}
        if len(maps) > 2 or len({end.edges for end in maps}) > 1:
            raise Unsupported("it would join more than the two ends of one list of edges")
        if not map and len({operand.target is None for operand in deferred}) > 1:
            raise Unsupported("it joins rows of edges with rows of vertices")
        if len(draws) > 1:
            raise Unsupported("it joins two branches that each have dropout")
        depth = 1 + max((operand.depth for operand in deferred), default=0)
        if depth > LONGEST:
            raise Unsupported("the program would be too long")

        dtype, is_tracked = dtype or next(iter(reals), torch.bool), torch.is_grad_enabled()
        requires_grad = is_tracked and dtype != torch.bool and any(operand.requires_grad for operand in nodes)
        node = Node(tuple(shape), dtype, nodes[0].device, requires_grad, lower=lower, operands=operands, params=params)
        node.kind, node.map, node.maps, node.draws = kind, map, maps, next(iter(draws), None)
        node.target = map if kind == Kind.SCATTER else None if map else deferred[0].target
        node.matmuls = (kind == Kind.MATMUL) + max((operand.matmuls for operand in deferred), default=0)
        node.depth, node.is_tracked = depth, is_tracked or dtype == torch.bool
        return node

    def replay(self) -> Callable[..., Tensor]:
        """The call, as a function of its tensors. It holds none of them."""
        func, template, names = self.func, _replace([*self.args, *self.kwargs.values()], Tensor, _Hole), [*self.kwargs]

        def replay(*tensors: Tensor) -> Tensor:
            rest = iter(tensors)
            filled = _replace(template, _Hole, lambda _: next(rest))
            count = len(filled) - len(names)
            result: Tensor = func(*filled[:count], **dict(zip(names, filled[count:], strict=True)))
            return result

        return replay


class _Hole:
    def __init__(self, _: Tensor) -> None:
        pass


def _replace(items: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(items, kind):
        return change(items)
    return type(items)(_replace(item, kind, change) for item in items) if type(items) in (list, tuple) else items


def is_deferred(tensor: object) -> bool:
    return isinstance(tensor, Lazy) and tensor.node.kind != Kind.FILL


def axis_in_row(dim: int, rank: int) -> int:
    """The axis of a row that a tensor's `dim` is."""
    if not isinstance(dim, int) or not -rank <= dim < rank:
        raise Unsupported("its dimension is out of range")
    if dim % rank == 0:
        raise Unsupported("it works across the rows")
    return dim % rank - 1
