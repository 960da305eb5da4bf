"""A region as a program. It has no size in it, so one serves every graph; and its derivative is another."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from . import _core
from ._node import Line
from ._value import Value, make

#: Where an input's rows are, after 0 for destinations and 1 for sources.
EDGES, SHARED = 2, 3


class Input(NamedTuple):
    place: int
    row: tuple[int, ...]
    dtype: torch.dtype


class Step(NamedTuple):
    lower: Callable[..., Value]
    #: Steps count from 0, and inputs down from -1.
    operands: tuple[int, ...]
    params: tuple[Any, ...]
    row: tuple[int, ...]
    is_tracked: bool


class Derivative(NamedTuple):
    """Takes a cotangent for each of the `given` outputs as further inputs, and gives the `wanted` inputs' gradients."""

    given: tuple[int, ...]
    wanted: tuple[int, ...]


class Program(NamedTuple):
    one_set: bool
    dtype: torch.dtype
    inputs: tuple[Input, ...]
    #: The site, the rate and the row of each of dropout's masks. They follow the inputs.
    masks: tuple[tuple[int, float, tuple[int, ...]], ...]
    steps: tuple[Step, ...]
    #: Each output's step and place.
    outputs: tuple[tuple[int, int], ...]
    derivatives: tuple[Derivative, ...] = ()


@functools.lru_cache(maxsize=512)
def compiled(program: Program, wanted: tuple[int, ...]) -> _core.Program:
    """With a backward call that gives the gradients of the `wanted` inputs."""
    return write(program, wanted, ())


def write(program: Program, wanted: tuple[int, ...], lines: Sequence[Line]) -> _core.Program:
    builder, real = _core.Builder(program.one_set), str(program.dtype)

    def declare(place: int, row: tuple[int, ...], dtype: torch.dtype) -> tuple[Value, int]:
        return Value(builder, builder.input(place, row or (1,), str(dtype))), place

    inputs = [declare(*given) for given in program.inputs]
    given = [value for value, _ in inputs] + _masks(builder, program)
    values: list[Value] = []
    for at, step in enumerate(program.steps):
        builder.line = lines[at] if lines else ("", 0)
        operands = [values[operand] if operand >= 0 else given[~operand] for operand in step.operands]
        value = step.lower(*operands, *step.params) if operands else step.lower(builder, *step.params)
        values.append((value if step.is_tracked else value.apply("detach")).reshape(step.row))

    outputs = [(values[step], place) for step, place in program.outputs]
    for derivative in program.derivatives:
        terms = []
        for output, place in (outputs[at] for at in derivative.given):
            inputs.append(declare(place, output.shape, program.dtype))
            term = (output * inputs[-1][0]).reshape([math.prod(output.shape)]).along("sum", 0)
            terms.append(term if place == SHARED else term.apply("total"))
        total = functools.reduce(Value.__add__, terms)
        outputs = [(total.apply("grad", inputs[at][0]), inputs[at][1]) for at in derivative.wanted]
    return builder.finish([builder.cast(output.handle, real) for output, _ in outputs], wanted)


def _masks(builder: _core.Builder, program: Program) -> list[Value]:
    """Sites are numbered as they are written, so those that other programs have are written too, and left unused."""
    ours = {site: (rate, row) for site, rate, row in program.masks}
    every = (ours.get(site, (0.5, ())) for site in range(max(ours, default=-1) + 1))
    ones = (
        (rate, builder.cast(make(builder, "constant", 1).expand((*row, 1)).handle, str(program.dtype)))
        for rate, row in every
    )
    masks = [Value(builder, handle).along("dropout", rate) for rate, handle in ones]
    return [masks[site] for site in ours]
