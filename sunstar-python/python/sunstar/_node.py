"""What is recorded: a node for each deferred operation, and for each tensor that one reads."""

from __future__ import annotations

import enum
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ._graphs import Map
from ._value import Value

Line = tuple[str, int]

PARTIAL = (
    "sunstar has fused this tensor into a scatter, so its gradient would lack that part; call `requires_grad_()` on it "
    "as soon as it is made, which keeps it whole"
)


class Unsupported(Exception):
    """Says why an operation is left to torch."""


class Role(enum.Enum):
    """Whose rows an operand has."""

    OWN = enum.auto()
    SHARED = enum.auto()
    EDGES = enum.auto()
    TARGETS = enum.auto()


class Kind(enum.Enum):
    PLAIN = enum.auto()
    #: In torch its result may share memory with its operand.
    VIEW = enum.auto()
    #: A new tensor of one number, whose rows are not yet anyone's.
    FILL = enum.auto()
    GATHER = enum.auto()
    SCATTER = enum.auto()
    MATMUL = enum.auto()
    MASK = enum.auto()


@dataclass(eq=False)
class Draws:
    """Dropout's seed, and the masks that have been drawn from it. A mask is the same in each program that has it."""

    seed: int
    sites: int = 0


@dataclass(eq=False)
class Node:
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool = False
    #: The tensor, if it was given or has been computed, and its version then.
    value: Tensor | None = None
    version: int = 0

    #: `lower(*operands, *params)` writes it into a program. One that has a `map` takes that map's end last.
    lower: Callable[..., Value] | None = None
    operands: Sequence[tuple[Node, Role]] = ()
    params: tuple[Any, ...] = ()
    kind: Kind = Kind.PLAIN
    map: Map | None = None
    #: `replay(*tensors)` computes it in torch, from the tensors of `reads`.
    replay: Callable[..., Tensor] | None = None
    reads: Sequence[Node] = ()
    #: Whether gradients were on when it was recorded.
    is_tracked: bool = True
    line: Line = ("", 0)

    #: The maps that it follows from, and the one whose targets its rows are. With none, they are edges.
    maps: frozenset[Map] = frozenset()
    target: Map | None = None
    draws: Draws | None = None
    #: The longest chain of operations that leads to it, and of matmuls.
    depth: int = 0
    matmuls: int = 0
    #: Whether a program has computed it on the way to something else, so that a gradient goes past it.
    was_fused: bool = False
    views: list[weakref.ref[Node]] = field(default_factory=list)
    #: The user's deferred tensor.
    holder: weakref.ref[Tensor] | None = None

    @staticmethod
    def of(tensor: Tensor) -> Node:
        node = Node(tuple(tensor.shape), tensor.dtype, tensor.device, tensor.requires_grad)
        node.hold(tensor)
        return node

    def hold(self, tensor: Tensor) -> None:
        self.value, self.version = tensor, version(tensor)

    @property
    def tensor(self) -> Tensor:
        assert self.value is not None
        if version(self.value) != self.version:
            raise RuntimeError(
                f"a tensor of shape {list(self.shape)} that a fused program needs has been modified by an inplace "
                "operation; change a clone of it instead"
            )
        return self.value

    @property
    def row(self) -> tuple[int, ...]:
        return self.shape[1:]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def held(self) -> Tensor | None:
        return self.holder() if self.holder else None


def version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def pending(roots: Iterable[Node], parts: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The nodes that these need and that have no value, each after its own `parts`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_done = stack.pop()
        if is_done:
            order.append(node)
        elif node.value is None and node not in seen:
            seen.add(node)
            stack += [(node, True), *((part, False) for part in reversed(list(parts(node))))]
    return order


def operands_of(node: Node) -> list[Node]:
    return [operand for operand, _ in node.operands]
