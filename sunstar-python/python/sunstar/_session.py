"""Sees each call of torch for the length of a forward pass, and defers those that a rule knows."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ._lazy import Lazy, exchange, settled
from ._ledger import Ledger
from ._node import PARTIAL, Kind, Node, Unsupported
from ._recording import Recording, is_deferred
from ._report import Fallback, Report, users_line
from ._rules import RULES, Rule

#: These need no element of a deferred tensor.
_OUTLINES = frozenset(
    [
        "shape",
        "dtype",
        "device",
        "ndim",
        "layout",
        "requires_grad",
        "grad_fn",
        "is_leaf",
        "is_cuda",
        "is_cpu",
        "is_meta",
        "is_sparse",
        "is_sparse_csr",
        "is_nested",
        "is_quantized",
        "is_mkldnn",
        "names",
        "size",
        "dim",
        "ndimension",
        "numel",
        "nelement",
        "element_size",
        "is_floating_point",
        "is_complex",
        "is_contiguous",
        "get_device",
        "__len__",
        "__hash__",
        "result_type",
        "new_empty",
        "new_zeros",
        "new_ones",
        "new_full",
        "new_tensor",
        "empty_like",
        "zeros_like",
        "ones_like",
        "full_like",
        "rand_like",
        "randn_like",
    ]
)
#: These need none of their second operand.
_LIKE_ANOTHER = frozenset(["expand_as", "view_as", "reshape_as", "type_as", "to"])
_IN_PLACE = frozenset(
    f"__i{name}__" for name in ["add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
)
#: After these the memory may change too.
_EXPOSING = frozenset(["__setitem__", "__set__", "numpy", "__array__", "data_ptr", "__dlpack__"])
_ASKS_FOR_GRADIENT = frozenset(["retain_grad", "register_hook"])


def can_defer() -> bool:
    """Not where torch is itself recording, will run the code again, or will attach its own gradient to the result."""
    is_in_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return not (
        is_in_function
        or torch._C._current_graph_task_id() != -1
        or torch._C._autograd._top_saved_tensors_default_hooks(False)
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
    )


class Session(TorchFunctionMode):
    def __init__(self, min_edges: int, report: Report | None) -> None:
        self.min_edges, self.ledger = min_edges, Ledger(report)
        # Another session may have left it deferred tensors.
        self.has_begun = report is not None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, rule = kwargs or {}, RULES.get(func)
        if not self.has_begun:
            # Until a long list comes, as it never does with a small graph, there is nothing to look after.
            given = _flat([*args, *kwargs.values()]) if rule and rule.starts else ()
            if all(not it.dim() or it.is_nested or it.shape[0] < self.min_edges for it in given):
                return func(*args, **kwargs)
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        if not all(issubclass(kind, Tensor) for kind in types):
            # Such an operand, as a row of the vertex-centric language is, makes calls of its own that we must see.
            return NotImplemented
        self.has_begun, name = True, getattr(func, "__name__", "")
        lazies = _lazies([*args, *kwargs.values()])
        if any(lazy.node.value is not None for lazy in lazies):
            return self.__torch_function__(func, types, *settled((args, kwargs)))
        reason = "there is no rule for it"
        if rule and (rule.starts or any(map(is_deferred, lazies))):
            try:
                if not can_defer():
                    raise Unsupported("it is inside a checkpoint, a transform or a custom function")
                if (result := self._defer(rule, func, args, kwargs)) is not None:
                    return result
            except Unsupported as why:
                reason = str(why)
                if not lazies and rule.starts:
                    self.tell(name, reason)

        name = func.__self__.__name__ if name == "__get__" else name
        if lazies and name not in _OUTLINES:
            self._compute([it for it in lazies if name not in _LIKE_ANOTHER or it is args[0]], name, reason)
            args, kwargs = settled((args, kwargs))
        if name in ("grad", "backward") or name in _ASKS_FOR_GRADIENT:
            self._check_whole(args[0] if name in _ASKS_FOR_GRADIENT else kwargs.get("inputs") or args[1:2])
        for written in _flat([_written(name, args, kwargs), kwargs.get("out")]):
            self.ledger.before_write(written)
        return func(*args, **kwargs)

    def finish(self) -> None:
        """Makes plain tensors of the deferred ones that outlive the call."""
        for node in reversed(self.ledger.held()):
            self.ledger.compute(node)

    def _defer(self, rule: Rule, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        is_in_place = rule.pure is not None or kwargs.get("inplace", False)
        kwargs = {name: value for name, value in kwargs.items() if name != "inplace" and (name, value) != ("out", None)}
        try:
            bound = rule.signature.bind(None, *args, **kwargs)
        except TypeError:
            raise Unsupported("there is no rule for these arguments") from None
        if rule.is_composite:
            with self:
                return rule.body(*args, **kwargs)

        first = args[0] if args else None
        recording = Recording(self.ledger, self.min_edges, rule.pure or func, args, kwargs)
        if is_in_place and not rule.starts:
            if not is_deferred(first):
                raise Unsupported("it writes to a tensor that is not deferred")
            if args[0].node.kind == Kind.VIEW or args[0].node.views:
                raise Unsupported("it writes to a tensor that has a view")
        node = rule.body(recording, *bound.args[1:], **bound.kwargs)
        if not isinstance(node, Node):
            return node
        if is_in_place and (node.shape, node.dtype) != (args[0].shape, args[0].dtype):
            raise Unsupported("its result does not fit the tensor that it writes to")
        if is_in_place and args[0].requires_grad and not torch.is_grad_enabled():
            raise Unsupported("it writes without a gradient to a tensor that has one")

        node.replay = recording.replay()
        lazy = self.ledger.lazy(node, recording.tensors())
        if recording.is_added:
            with self:
                return args[0].add_(lazy) if is_in_place else args[0] + lazy
        if not is_in_place:
            return lazy
        assert isinstance(first, Lazy)
        old = first.node
        if not exchange(first, lazy):
            raise Unsupported("torch is watching the tensor that it writes to")
        old.holder, node.holder = None, weakref.ref(first)
        return first

    def _compute(self, lazies: list[Lazy], name: str, reason: str) -> None:
        nodes = [lazy.node for lazy in lazies]
        if any(node.target is None and node.kind != Kind.FILL for node in nodes):
            self.tell(name, reason)
        for node in nodes:
            self.ledger.compute(node)

    def _check_whole(self, wanted: Any) -> None:
        for tensor in _flat([wanted]):
            if self.ledger.bypassed.get(id(tensor)) is tensor:
                raise RuntimeError(PARTIAL)

    def tell(self, name: str, reason: str) -> None:
        if self.ledger.report:
            self.ledger.report.fallbacks.append(Fallback("{}:{}".format(*users_line()), name, reason))


def _written(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The operands that a call may change."""
    if name in ("batch_norm", "instance_norm") or kwargs.get("max_norm") is not None:
        return [*args[1:], *kwargs.values()]
    is_write = name in _EXPOSING or name in _IN_PLACE or name.endswith("_") and not name.endswith("__")
    # `nn.init` passes its tensor by name.
    return (args[:1] or [*kwargs.values()][:1]) if is_write or kwargs.get("inplace") else ()


def _flat(items: Any) -> list[Tensor]:
    found = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += _flat(item)
    return found


def _lazies(items: Any) -> list[Lazy]:
    return [tensor for tensor in _flat(items) if isinstance(tensor, Lazy)]
