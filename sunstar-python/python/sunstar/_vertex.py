"""The vertex-centric language: a function that says what one vertex does, as gathers and scatters to be fused.

A loop over neighbours runs for two stand-ins, and reductions take the first. So whatever treats it as a real list,
such as a sum in a variable, meets two neighbours in one operation, and is refused rather than silently wrong.
"""

from __future__ import annotations

import builtins
import functools
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from ._accelerate import accelerated, tell_of_fallback
from ._report import caller
from ._rules import RULES, elementwise

#: The functions whose first number after the operands is a dimension of the row, unless it is named `dim`.
_ALONG = frozenset(
    ["sum", "mean", "amax", "amin", "softmax", "log_softmax", "unsqueeze", "squeeze", "unbind", "cat", "stack"]
)


def vertex(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a layer of what one vertex does: `function(v, *args)` is called as `layer(edge_index, *args, **tables)`.

    A table has a row for each vertex, which `v.name` and `u.name` read, or for each edge, which `u.edge.name` reads.
    The function returns rows, and the layer gives them for all vertices.
    """
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"vertex decorates a plain function, and not {type(function).__name__}")

    @functools.wraps(function)
    def layer(edge_index: Tensor, *args: Any, num_vertices: int | None = None, **tables: Tensor) -> Any:
        if not isinstance(edge_index, Tensor) or edge_index.dim() != 2 or len(edge_index) != 2:
            _fail("the first argument must be an edge_index, of shape [2, edges]")
        names = function.__globals__ | {
            name: ours for name, ours in _BUILTINS.items() if name not in function.__globals__
        }
        body = types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
        body.__kwdefaults__ = function.__kwdefaults__
        graph = _Graph(edge_index[0].long(), edge_index[1].long(), tables, num_vertices)
        with accelerated(min_edges=0):
            return tree_map(_result, body(_Vertex(graph), *args))

    return layer


def softmax(scores: Iterable[Any]) -> list[Any]:
    """Weights that add up to 1 over a vertex's neighbours."""
    score = _first(list(scores), "softmax")
    graph, table = score.graph, score.table
    weights = (table - graph.reduce(table.detach(), "amax").index_select(0, graph.dst)).exp()
    weights = weights / graph.reduce(weights, "sum").index_select(0, graph.dst)
    return [_Row(graph, weights, neighbor) for neighbor in (1, 2)]


def mean(values: Iterable[Any]) -> Any:
    """The mean over a vertex's neighbours, or 0 if it has none."""
    return _reduce(_first(list(values), "mean"), "mean")


def _fail(message: str) -> NoReturn:
    raise TypeError("{}:{}: {}".format(*caller(), message))


@dataclass
class _Graph:
    src: Tensor
    dst: Tensor
    tables: dict[str, Tensor]
    vertices: int | None

    def table(self, name: str, of_edges: bool) -> Tensor:
        table = self.tables.get(name)
        if not isinstance(table, Tensor) or not table.dim():
            _fail(f"there is no table {name!r}; pass it by name, as {sorted(self.tables)} were")
        if not of_edges and self.vertices is None:
            self.vertices = len(table)
        rows, what = (len(self.dst), "edges") if of_edges else (self.vertices, "vertices")
        if len(table) != rows:
            _fail(f"{name!r} has {len(table)} rows, but there are {rows} {what}")
        return table

    def reduce(self, terms: Tensor, how: str) -> Tensor:
        if self.vertices is None:
            counts = {len(it) for it in self.tables.values() if isinstance(it, Tensor) and it.dim()} - {len(self.dst)}
            if len(counts) != 1:
                _fail("no table of vertices has been read, so pass `num_vertices`")
            self.vertices = counts.pop()
        index = self.dst.view(-1, *[1] * (terms.dim() - 1)).expand(terms.shape)
        zeros = terms.new_zeros((self.vertices, *terms.shape[1:]))
        return zeros.scatter_reduce(0, index, terms, how, include_self=how == "sum")


class _Row:
    """A row of a table: a vertex's if `neighbor` is 0, and otherwise that of the edge from one of the stand-ins."""

    def __init__(self, graph: _Graph, table: Tensor, neighbor: int) -> None:
        self.graph, self.table, self.neighbor = graph, table, neighbor

    @property
    def shape(self) -> torch.Size:
        return self.table.shape[1:]

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "device"):
            return getattr(self.table, name)
        if name.startswith("_") or not callable(getattr(Tensor, name, None)):
            raise AttributeError(f"a row has no {name!r}")
        return lambda *args, **kwargs: _apply(getattr(Tensor, name), (self, *args), kwargs)

    def __bool__(self) -> bool:
        return _fail("the function runs once for all vertices, so it cannot branch on a row; use `torch.where`")

    def __iter__(self) -> Iterator[_Row]:
        yield from _apply(Tensor.unbind, (self, 0), {})

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _apply(func, args, kwargs or {})


def _operator(name: str) -> Callable[..., Any]:
    return lambda *args: _apply(getattr(Tensor, name), args, {})


for _name in [
    "add",
    "radd",
    "sub",
    "rsub",
    "mul",
    "rmul",
    "truediv",
    "rtruediv",
    "pow",
    "rpow",
    "matmul",
    "neg",
    "abs",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "and",
    "or",
    "invert",
    "getitem",
]:
    setattr(_Row, f"__{_name}__", _operator(f"__{_name}__"))


def _apply(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Does to all rows at once what `func` does to one."""
    rows: list[_Row] = []
    tree_map_only(_Row, rows.append, (args, kwargs))
    graph, neighbors = rows[0].graph, {row.neighbor for row in rows} - {0}
    if len(neighbors) > 1:
        _fail("this joins two neighbours; reduce them with `sum`, `max`, `min`, `sunstar.mean` or `sunstar.softmax`")
    neighbor = builtins.max(neighbors, default=0)

    def table(row: _Row) -> Tensor:
        return row.table if row.neighbor == neighbor else row.table.index_select(0, graph.dst)

    try:
        # One real row shows torch's own complaint, in the row's terms.
        one = func(*tree_map_only(_Row, _sample, args), **tree_map_only(_Row, _sample, kwargs))
    except (RuntimeError, IndexError, TypeError) as error:
        _fail(str(error))
    if func.__name__ in ("dim", "size", "numel", "is_floating_point"):
        return one
    if func.__name__ in ("dot", "matmul", "__matmul__", "__rmatmul__") and len(args) == 2 and not kwargs:
        left, right = reversed(args) if func.__name__ == "__rmatmul__" else args
        if len(left.shape) == len(right.shape) == 1:
            return (left * right).sum(0)
        if isinstance(left, Tensor) and left.dim() == 2 and len(right.shape) == 1:
            return right @ left.T
    if func.__name__ in ("sum", "mean", "amax", "amin", "norm") and len(args) == 1 and not kwargs:
        return getattr(args[0].reshape(-1), func.__name__)(dim=0)
    return tree_map_only(Tensor, lambda it: _Row(graph, it, neighbor), _on_tables(func, args, kwargs, rows, table))


def _sample(row: _Row) -> Tensor:
    with torch._C.DisableTorchFunction():
        return torch.ones(row.shape, dtype=row.table.dtype, device=row.table.device)


def _on_tables(func: Any, args: Any, kwargs: dict[str, Any], rows: list[_Row], table: Callable[[_Row], Tensor]) -> Any:
    name, rule, first = func.__name__, RULES.get(func), args[0] if args else None
    body = getattr(rule.body, "func", rule.body) if rule else None
    if name.endswith("_") and not name.endswith("__") or kwargs.get("inplace"):
        _fail("a row cannot be changed in place")
    if body and body.__module__ == elementwise.__name__:
        ranks = [len(it.shape) for it in (*args, *kwargs.values()) if isinstance(it, _Row | Tensor)]

        def aligned(row: _Row) -> Tensor:
            missing = builtins.max(ranks) - len(row.shape)
            return table(row)[(slice(None), *[None] * missing)] if missing else table(row)

        return func(*tree_map_only(_Row, aligned, args), **tree_map_only(_Row, aligned, kwargs))

    given, named = tree_map_only(_Row, table, (list(args), kwargs))
    is_alone = len(rows) == 1 and first is rows[0]
    if is_alone and (name in ("linear", "layer_norm", "detach") or "matmul" in name and given[1].dim() <= 2):
        return func(*given, **named)
    if is_alone and name in ("view", "reshape") and not named:
        return given[0].reshape(len(given[0]), *func(_sample(rows[0]), *given[1:]).shape)
    if is_alone and name == "__getitem__":
        keys = given[1] if isinstance(given[1], tuple) else (given[1],)
        if not any(isinstance(key, Tensor | list) for key in keys):
            return given[0][(slice(None), *keys)]
    if name in _ALONG or name == "norm" and named.get("dim") is not None:
        is_whole = is_alone or isinstance(first, list | tuple) and len(rows) == len(first)
        dim = named.pop("dim") if "dim" in named else given.pop(1) if len(given) == 2 else None
        if is_whole and name in ("cat", "stack", "unbind") and dim is None:
            dim = 0
        # A single number has a last axis to torch, which in its table would be that of the rows.
        if is_whole and isinstance(dim, int) and (rows[0].shape or name in ("unsqueeze", "stack")):
            return func(*given, dim=dim + (dim >= 0), **named)

    def on_one(*ones: Tensor) -> Any:
        rest = iter(ones)
        args_of_one, kwargs_of_one = tree_map_only(_Row, lambda _: next(rest), (args, kwargs))
        return func(*args_of_one, **kwargs_of_one)

    if rows[0].shape and any(row.neighbor for row in rows):
        tell_of_fallback(name, "there is no rule for it on a row")
    return torch.vmap(on_one, randomness="different")(*map(table, rows))


class _Reader:
    def __init__(self, read: Callable[[str], _Row]) -> None:
        self._read = read

    def __getattr__(self, name: str) -> _Row:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._read(name)


class _Neighbor(_Reader):
    def __init__(self, graph: _Graph, number: int) -> None:
        super().__init__(lambda name: _Row(graph, graph.table(name, False).index_select(0, graph.src), number))
        self.edge = _Reader(lambda name: _Row(graph, graph.table(name, True), number))


class _Vertex(_Reader):
    def __init__(self, graph: _Graph) -> None:
        super().__init__(lambda name: _Row(graph, graph.table(name, False), 0))
        self._graph = graph

    @property
    def in_neighbors(self) -> Iterator[_Neighbor]:
        return (_Neighbor(self._graph, number) for number in (1, 2))

    @property
    def in_degree(self) -> _Row:
        graph = self._graph
        like = next(
            (it for it in graph.tables.values() if it.is_floating_point()), torch.empty(0, device=graph.dst.device)
        )
        return _Row(graph, graph.reduce(like.new_ones(len(graph.dst)), "sum"), 0)


def _is_loop(values: list[Any]) -> bool:
    return [isinstance(it, _Row) and it.neighbor for it in values] == [1, 2]


def _first(values: list[Any], name: str) -> _Row:
    if not _is_loop(values):
        _fail(f"`{name}` needs a value for each of `v.in_neighbors`, which reads that neighbour or its edge")
    first: _Row = values[0]
    return first


def _reduce(row: _Row, how: str) -> _Row:
    return _Row(row.graph, row.graph.reduce(row.table, how), 0)


def _reduction(name: str, how: str) -> Callable[..., Any]:
    def reduction(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or isinstance(args[0], _Row):
            return getattr(builtins, name)(*args, **kwargs)
        values = list(args[0])
        # Two of anything else may be a loop that reads no neighbour, whose true count is the degree.
        return _reduce(_first(values, name), how) if len(values) == 2 else getattr(builtins, name)(values)

    return reduction


def _length(items: Any) -> int:
    if isinstance(items, list | tuple) and (_is_loop(list(items)) or any(isinstance(it, _Neighbor) for it in items)):
        _fail("the number of neighbours is `v.in_degree`")
    return len(items)


_BUILTINS = {name: _reduction(name, how) for name, how in [("sum", "sum"), ("max", "amax"), ("min", "amin")]}
_BUILTINS["len"] = _length


def _result(value: object) -> Tensor:
    if not isinstance(value, _Row) or value.neighbor:
        _fail("the function must return rows of the vertex; reduce what it reads of neighbours, as `sum` does")
    return value.table
