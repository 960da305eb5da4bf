"""Remembers indices, and the graphs that they make, by content: an address or a version can outlive what it stood for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from . import _core

T = TypeVar("T")


class Recent(Generic[T]):
    """A short list that forgets what has gone unused longest. It has no lock, which a fork could leave held."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.entries: tuple[T, ...] = ()

    def get(self, is_wanted: Callable[[T], bool], make: Callable[[], T]) -> T:
        found = next((entry for entry in self.entries if is_wanted(entry)), None) or make()
        self.entries = (found, *(entry for entry in self.entries if entry is not found))[: self.size]
        return found


def same(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device) and torch.equal(a, b)


class Index:
    """A private copy of a list of row numbers."""

    def __init__(self, numbers: Tensor) -> None:
        # It may be saved for a gradient later.
        with torch.inference_mode(False):
            self.numbers = numbers.clone(memory_format=torch.contiguous_format)
        self.least, self.greatest = map(int, self.numbers.aminmax())


@dataclass(frozen=True)
class Map:
    """From edges to the rows of a table that has `bound`."""

    index: Index
    bound: int

    @property
    def edges(self) -> int:
        return len(self.index.numbers)


_indices: Recent[Index] = Recent(16)
_graphs: Recent[tuple[tuple[Map, ...], _core.Graph]] = Recent(8)


def index_of(numbers: Tensor) -> Index:
    return _indices.get(lambda known: same(known.numbers, numbers), lambda: Index(numbers))


def graph_of(maps: tuple[Map, ...]) -> _core.Graph:
    """The first map leads to destinations, and the last to sources."""

    def make() -> tuple[tuple[Map, ...], _core.Graph]:
        dst, src = (end.index.numbers.to("cpu", torch.int64) for end in (maps[0], maps[-1]))
        return maps, _core.Graph(len(dst), (dst.data_ptr(), maps[0].bound), (src.data_ptr(), maps[-1].bound))

    return _graphs.get(lambda known: known[0] == maps, make)[1]
