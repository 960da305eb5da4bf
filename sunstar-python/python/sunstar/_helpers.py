"""Does once a graph what PyG's layers do in each call: adding and dropping self-loops, and GCN's weights."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ._graphs import Recent, same

_NAMES = ("add_self_loops", "add_remaining_self_loops", "remove_self_loops", "gcn_norm")
_LAYERS = "torch_geometric.nn.conv."


@dataclass
class _Answer:
    question: tuple[object, ...]
    tensors: list[Tensor]
    #: Private tensors, or the place of an argument that came back as it was.
    results: list[Tensor | int | None]


_answers: Recent[_Answer] = Recent(6)
_users: list[None] = []


@contextlib.contextmanager
def remembered(takes: Callable[[Tensor], bool]) -> Iterator[None]:
    """Meanwhile PyG's layers call stand-ins, which remember the answers for the lists of edges that `takes` accepts."""
    places = _places(takes, len(sys.modules)) if _LAYERS[:-1] in sys.modules else []
    _users.append(None)
    try:
        for module, name, _, stand_in in places:
            setattr(module, name, stand_in)
        yield
    finally:
        _users.pop()
        for module, name, original, _ in places if not _users else ():
            setattr(module, name, original)


@functools.lru_cache(maxsize=1)
def _places(takes: Callable[[Tensor], bool], _modules: int) -> list[tuple[ModuleType, str, Any, Any]]:
    layers = [module for name, module in list(sys.modules.items()) if name.startswith(_LAYERS)]
    found = [(module, name, vars(module)[name]) for module in layers for name in _NAMES if name in vars(module)]
    originals = [(module, name, getattr(helper, "original", helper)) for module, name, helper in found]
    return [(module, name, helper, _stand_in(helper, takes)) for module, name, helper in originals]


def _stand_in(helper: Callable[..., Any], takes: Callable[[Tensor], bool]) -> Callable[..., Any]:
    @functools.wraps(helper)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        tensors = [it for it in given if isinstance(it, Tensor)]
        with torch._C.DisableTorchFunction():
            if args and tensors and tensors[0] is args[0] and all(map(_is_constant, tensors)) and takes(args[0]):
                settings = (Tensor if isinstance(it, Tensor) else it for it in given)
                question = (helper, torch.get_default_dtype(), *kwargs, *settings)
                return _answer(question, tensors, lambda: helper(*args, **kwargs))
        return helper(*args, **kwargs)

    vars(stand_in).update(original=helper, __prepare_scriptable__=lambda: helper)
    return stand_in


def _is_constant(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.requires_grad


def _answer(question: tuple[object, ...], tensors: list[Tensor], ask: Callable[[], Any]) -> tuple[Tensor | None, ...]:
    def keep(result: Tensor | None) -> Tensor | int | None:
        place = next((at for at, tensor in enumerate(tensors) if tensor is result), None)
        return result.clone() if result is not None and place is None else place

    def make() -> _Answer:
        results = ask()
        with torch.inference_mode(False):
            return _Answer(question, [tensor.clone() for tensor in tensors], list(map(keep, results)))

    answer = _answers.get(lambda it: it.question == question and all(map(same, it.tensors, tensors)), make)
    # These clones copy only if they are written to.
    return tuple(
        tensors[it] if isinstance(it, int) else None if it is None else it._lazy_clone() for it in answer.results
    )
