"""Which of torch's functions can be deferred, and how. A rule raises `Unsupported` to leave a call to torch."""

from . import composites, elementwise, graph, products, reductions, shapes
from .table import RULES, Rule

__all__ = ["RULES", "Rule", "composites", "elementwise", "graph", "products", "reductions", "shapes"]
