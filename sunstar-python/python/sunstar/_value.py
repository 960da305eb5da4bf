"""A value of a program that is being written. Its axes are those of one row, which has at least one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from . import _core


class Value:
    def __init__(self, builder: _core.Builder, handle: _core.Handle) -> None:
        self.builder, self.handle, self.shape = builder, handle, tuple(handle.shape)
        #: Makes it anew in another shape. A reshape between a softmax and its message would cost a pass over the edges.
        self.remade: Callable[[tuple[int, ...]], Value] | None = None

    def apply(self, name: str, *others: Value | float, numbers: Sequence[float] = ()) -> Value:
        operands = [self.handle, *(self.beside(other).handle for other in others)]
        return Value(self.builder, self.builder.apply(name, operands, numbers))

    def along(self, name: str, *numbers: float) -> Value:
        return self.apply(name, numbers=numbers)

    def beside(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else make(self.builder, "constant", other)

    def reshape(self, shape: Sequence[int]) -> Value:
        shape = tuple(shape) or (1,)
        if shape == self.shape:
            return self
        return self.remade(shape) if self.remade else self.along("reshape", *shape)

    def at_rank(self, rank: int) -> Value:
        """With axes of length 1 put in front, or taken from there."""
        return self.reshape(((1,) * rank + self.shape)[-rank:] if rank else ())

    def expand(self, shape: Sequence[int]) -> Value:
        if math.prod(shape) == math.prod(self.shape):
            return self.reshape(shape)
        return self.at_rank(len(shape)).along("broadcast", *shape)

    def permute(self, order: Sequence[int]) -> Value:
        result, axes = self, list(range(len(order)))
        for place, axis in enumerate(order):
            other = axes.index(axis)
            if other != place:
                result = result.along("transpose", place, other)
                axes[place], axes[other] = axis, axes[place]
        return result

    def select(self, if_true: Value | float, if_false: Value | float) -> Value:
        return self.apply("select", if_true, if_false)

    def __add__(self, other: Value | float) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.apply("sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.apply("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.apply("div", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.apply("gt", other)

    def __lt__(self, other: Value | float) -> Value:
        return self.apply("lt", other)


def make(builder: _core.Builder, name: str, *numbers: float) -> Value:
    """An operator that has no operand."""
    return Value(builder, builder.apply(name, [], numbers))
