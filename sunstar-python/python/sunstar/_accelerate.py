"""The ways to turn acceleration on."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ._helpers import remembered
from ._lazy import Lazy, settled
from ._report import Report
from ._session import Session, can_defer

Module = TypeVar("Module", bound=nn.Module)

#: Below this, recording costs about as much as fusing gains.
MIN_EDGES = 16384

_thread = threading.local()


def accelerate(model: Module, min_edges: int = MIN_EDGES) -> Module:
    """Makes the model's forward pass fuse its gathers, its work on edges and its scatters, and returns the same model.

    A graph with fewer than `min_edges` edges stays with torch.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"accelerate takes an nn.Module that runs in Python, and not {type(model).__name__}")
    own = vars(model).get("forward")
    vars(model)["forward"] = _Forward(model, own.own if isinstance(own, _Forward) else own, _checked(min_edges))
    return model


def accelerated(min_edges: int = MIN_EDGES) -> contextlib.AbstractContextManager[None]:
    """Does the same for all that this thread runs in a `with` block."""
    return contextlib.nullcontext() if torch.compiler.is_compiling() else _within(_checked(min_edges), None)


def explain(model: Callable[..., Any], /, *inputs: Any, **named: Any) -> Report:
    """Calls a model or function once, and tells what was fused and what was not, whatever the size of the graph."""
    report = Report()
    with _within(0, report):
        # Held until the end of the block, so that it is computed.
        _result = model(*inputs, **named)
    return report


class _Forward:
    """Stands in for a model's `forward`, and is copied and pickled with it."""

    def __init__(self, model: nn.Module, own: Callable[..., Any] | None, min_edges: int) -> None:
        self.model, self.own, self.min_edges = model, own, min_edges

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.own or type(self.model).forward.__get__(self.model)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        """`torch.export` reads a function's code."""
        if name != "__code__":
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.__wrapped__(*args, **kwargs)
        with _within(self.min_edges, None):
            result = self.__wrapped__(*args, **kwargs)
        return settled(result) if any(isinstance(it, Lazy) for it in tree_leaves(result)) else result


def tell_of_fallback(name: str, reason: str) -> None:
    _thread.session.tell(name, reason)


def _checked(min_edges: int) -> int:
    if not isinstance(min_edges, int) or min_edges < 0:
        raise ValueError(f"min_edges is {min_edges!r}, but it must be a whole number, 0 or more")
    return min_edges


@contextlib.contextmanager
def _within(min_edges: int, report: Report | None) -> Iterator[None]:
    outer: Session | None = getattr(_thread, "session", None)
    if outer and not report:
        before, outer.min_edges = outer.min_edges, min(outer.min_edges, min_edges)
        try:
            yield
        finally:
            outer.min_edges = before
        return
    session = _thread.session = Session(min_edges, report)
    try:
        with remembered(_is_taken), session:
            yield
        session.finish()
    finally:
        _thread.session = outer


def _is_taken(edge_index: Tensor) -> bool:
    session: Session | None = getattr(_thread, "session", None)
    return bool(session and edge_index.dim() == 2 and edge_index.shape[1] >= session.min_edges and can_defer())
