"""The table of rules."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

Body = TypeVar("Body", bound=Callable[..., Any])


class Rule(NamedTuple):
    """`body(recording, *args)` gives a node, a tensor that is the answer, or `None` if the call is none of ours."""

    body: Callable[..., Any]
    signature: inspect.Signature
    #: Whether it applies with no deferred operand too.
    starts: bool
    #: Whether it is written in torch itself, and so takes no recording.
    is_composite: bool
    #: For a function that writes to its first operand, the one that does not.
    pure: Callable[..., Any] | None


RULES: dict[Any, Rule] = {}

_SPACES = (torch, Tensor, torch.nn.functional, torch.special)


def rule(
    *names: str | Callable[..., Any], starts: bool = False, composite: bool = False, in_place: bool = False
) -> Callable[[Body], Body]:
    """Makes the body the rule of each function and method with one of these names, and if asked of its in-place form."""

    def register(body: Body) -> Body:
        signature = inspect.signature(body)
        if composite:
            unused = inspect.Parameter("_recording", inspect.Parameter.POSITIONAL_ONLY)
            signature = signature.replace(parameters=[unused, *signature.parameters.values()])
        made = Rule(body, signature, starts, composite, None)
        for name in names:
            if not isinstance(name, str):
                RULES[name] = made
                continue
            for space in (space for space in _SPACES if callable(getattr(space, name, None))):
                RULES[getattr(space, name)] = made
                writing = f"__i{name[2:]}" if name.startswith("__") else f"{name}_"
                if in_place and hasattr(space, writing):
                    RULES[getattr(space, writing)] = made._replace(pure=getattr(space, name))
        return body

    return register
