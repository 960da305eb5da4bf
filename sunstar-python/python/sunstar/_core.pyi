from collections.abc import Callable, Sequence
from typing import TypeAlias

_Lent: TypeAlias = tuple[int, Sequence[int], str, object]

class CompileError(RuntimeError): ...

class Handle:
    shape: list[int]

class Builder:
    line: tuple[str, int]
    def __init__(self, one_set: bool) -> None: ...
    def input(self, place: int, shape: Sequence[int], element: str) -> Handle: ...
    def apply(self, name: str, operands: Sequence[Handle], numbers: Sequence[float]) -> Handle: ...
    def cast(self, value: Handle, element: str) -> Handle: ...
    def finish(self, outputs: Sequence[Handle], wanted: Sequence[int]) -> Program: ...

class Device:
    @staticmethod
    def cpu(threads: int) -> Device: ...
    @staticmethod
    def cuda(ordinal: int) -> Device: ...

class Graph:
    def __init__(self, edges: int, dst: tuple[int, int], src: tuple[int, int]) -> None: ...

class Found:
    address: int
    def numbers(self) -> list[float]: ...

class Pullback:
    def backward(self, cotangents: Sequence[_Lent]) -> list[Found]: ...

class Program:
    def forward(
        self,
        device: Device,
        graph: Graph,
        tensors: Sequence[_Lent],
        allocate: Callable[[int], tuple[int, object]],
        stream: int | None,
        seed: int,
    ) -> tuple[list[Found], Pullback]: ...
    def plan(self) -> str: ...
