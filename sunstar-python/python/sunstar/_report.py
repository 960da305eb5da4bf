"""What `explain` tells, and the lines that it tells it by."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass, field
from types import FrameType

from ._node import Line

_OURS = ("sunstar.", "torch.", "contextlib")


@dataclass(frozen=True)
class Fused:
    """One program that ran."""

    #: Its last scatter, as `file:line`.
    line: str
    operations: int
    edges: int
    #: The tensors with a row for each edge that torch would have made, and that were not.
    saved_bytes: int
    #: Its kernels, for a person to read.
    plan: str = field(repr=False)


@dataclass(frozen=True)
class Fallback:
    """An operation on edges that torch ran."""

    line: str
    operation: str
    reason: str


@dataclass
class Report:
    """What one call fused, and what it left to torch. It prints as a line for each."""

    fused: list[Fused] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)

    @property
    def saved_bytes(self) -> int:
        return sum(fused.saved_bytes for fused in self.fused)

    def __str__(self) -> str:
        lines = [f"programs: {len(self.fused)}; edge tensors not made: {self.saved_bytes / 2**20:.1f} MiB"]
        for it in self.fused:
            lines.append(
                f"{it.line}: fused {it.operations} operations on {it.edges:,} edges, "
                f"saving {it.saved_bytes / 2**20:.1f} MiB"
            )
        for left, count in Counter(self.fallbacks).items():
            times = f" {count} times" if count > 1 else ""
            lines.append(f"{left.line}: torch ran {left.operation}{times}, since {left.reason}")
        return "\n".join(lines)


def caller(passing: tuple[str, ...] = ()) -> Line:
    """The innermost line that is in neither torch, this package, nor those that it is `passing`."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OURS + passing):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def users_line() -> Line:
    """The user's own line, with PyG's if it is made within that."""
    (file, number), inner = caller(("torch_geometric.",)), caller(("torch_geometric.utils", "torch_geometric.nn.aggr"))
    return (file, number) if inner == (file, number) else (f"{file}:{number}, in {inner[0].split('/')[-1]}", inner[1])
