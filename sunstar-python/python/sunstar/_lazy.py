"""The tensor that stands for a deferred node, and becomes a plain one once that is computed."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ._node import Node

Compute = Callable[[Node], Tensor]


class Lazy(Tensor):
    node: Node
    compute: Compute

    # The session's mode sees what Python does with it. What is left, such as TorchScript, comes to `__torch_dispatch__`.
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        def plain(lazy: Lazy) -> Tensor:
            # Torch's own code holds it, so it must stay as it is. Gradients go by way of `_Deferred`.
            node, node.holder = lazy.node, None
            node.was_fused = True
            excluded, keys = torch._C._SetExcludeDispatchKeyGuard, torch._C.DispatchKey
            with excluded(keys.AutogradFunctionality, False), excluded(keys.ADInplaceOrView, False):
                return lazy.compute(node).detach()

        args, kwargs = tree_map_only(Lazy, plain, (args, kwargs or {}))
        return func(*args, **kwargs)


def _on_value(name: str) -> Callable[..., Any]:
    return lambda lazy, *args, **kwargs: getattr(lazy.compute(lazy.node), name)(*args, **kwargs)


# These read memory without asking the dispatcher, and one that could not become plain may outlive its session.
for _name in ("tolist", "numpy", "data_ptr", "untyped_storage", "__reduce_ex__", "__deepcopy__", "__dlpack__"):
    setattr(Lazy, _name, _on_value(_name))


def lazy_of(node: Node, compute: Compute, reads: list[Tensor]) -> Lazy:
    """`reads` are the user's tensors for the node's own."""
    lazy: Lazy = _Deferred.apply(node, compute, *reads) if node.requires_grad else _wrapper(node, compute)
    node.holder = weakref.ref(lazy)
    return lazy


def _wrapper(node: Node, compute: Compute) -> Lazy:
    lazy: Lazy = Tensor._make_wrapper_subclass(Lazy, node.shape, dtype=node.dtype, device=node.device)
    lazy.node, lazy.compute = node, compute
    return lazy


def exchange(a: Tensor, b: Tensor) -> bool:
    """Makes each Python object the other's tensor, unless torch is watching one, as its profiler may."""
    try:
        torch._C._swap_tensor_impl(a, b)
    except RuntimeError:
        return False
    a.__class__, b.__class__ = b.__class__, a.__class__
    # The user's own attributes stay with the object.
    of_a, of_b = ({name: vars(it).pop(name) for name in Lazy.__annotations__ if name in vars(it)} for it in (a, b))
    vars(a).update(of_b)
    vars(b).update(of_a)
    return True


def settled(items: Any) -> Any:
    """With its value in place of each deferred tensor that has one, and could not become it."""
    return tree_map_only(Lazy, lambda lazy: lazy if lazy.node.value is None else lazy.node.value, items)


class _Deferred(torch.autograd.Function):
    """The gradient of one operation, for a deferred tensor that enters code which the session cannot see."""

    @staticmethod
    def forward(ctx: Any, node: Node, compute: Compute, *_: Tensor) -> Lazy:
        ctx.replay, ctx.reads, ctx.compute = node.replay, node.reads, compute
        return _wrapper(node, compute)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        again, needs = torch.is_grad_enabled(), ctx.needs_input_grad[2:]
        with torch.enable_grad():
            # Views of their own, so that no path from one operand to another is counted.
            reads = [tensor.view_as(tensor) for tensor in map(ctx.compute, ctx.reads)]
            wanted = [read for read, is_needed in zip(reads, needs, strict=True) if is_needed]
            found = iter(torch.autograd.grad(ctx.replay(*reads), wanted, cotangent, None, again, allow_unused=True))
        return None, None, *(next(found) if is_needed else None for is_needed in needs)
