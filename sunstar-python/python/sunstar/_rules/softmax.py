"""Knows a softmax over a vertex's edges in the form that everyone writes, so that it can take one pass."""

from __future__ import annotations

from typing import Any

from .._lazy import Lazy
from .._node import Kind, Node, Role
from .._recording import Recording
from .._value import Value

#: The total is at least 1, so adding up to this changes it by a rounding at most.
NEGLIGIBLE = 1e-15


def recognised(r: Recording, top: object, bottom: object, add: Any, sub: Any, exp: Any) -> Node | None:
    """`e / gather(scatter_sum(e) + eps)`, where `e = exp(s - gather(scatter_max(s)))`. The last three are formulas."""
    if not isinstance(top, Lazy) or not isinstance(bottom, Lazy) or bottom.node.kind != Kind.GATHER:
        return None
    weights, end = top.node, bottom.node.map

    def under(node: Node | None, formula: Any, at: int = 0) -> Node | None:
        if not node or node.value is not None or node.kind != Kind.PLAIN or node.is_tracked != weights.is_tracked:
            return None
        is_it = node.params and isinstance(node.params[0], tuple) and node.params[0][0] is formula
        return node.operands[at][0] if is_it and at < len(node.operands) else None

    def through(node: Node | None, kind: Kind) -> Node | None:
        is_it = node and node.value is None and node.kind == kind and node.map == end and node.operands
        return node.operands[0][0] if node and is_it else None

    total = through(bottom.node, Kind.GATHER)
    if total and under(total, add) and len(total.operands) == 1:
        eps = next(float.fromhex(number) for number in total.params[0][1] if number)
        total = under(total, add) if 0 <= eps <= NEGLIGIBLE else None
    shifted = under(weights, exp)
    score, peak = under(shifted, sub), through(under(shifted, sub, 1), Kind.GATHER)
    if not (total and score and peak) or through(total, Kind.SCATTER) is not weights or score.shape != weights.shape:
        return None
    terms = through(peak, Kind.SCATTER)
    if terms and terms is not score and terms.kind == Kind.VIEW and terms.shape == score.shape and not terms.is_tracked:
        terms = terms.operands[0][0] if terms.value is None else None
    if terms is not score or total.params[:2] != ("sum", 0.0) or peak.params[0] != "amax" or peak.params[2]:
        return None
    node = r.node(_lower, [(score, Role.EDGES)], score.shape, kind=Kind.SCATTER, map=end)
    node.target = None
    return node


def _lower(score: Value, end: int) -> Value:
    weights = score.along("scatter_softmax", end)
    weights.remade = lambda shape: _lower(score.reshape(shape), end)
    return weights
