"""Runs a program as one operation of torch's autograd, on torch's memory, stream and thread count."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._node import PARTIAL, Node, version
from ._program import Derivative, Program, compiled

Shape = Sequence[int]


@dataclass
class Call:
    program: Program
    graph: _core.Graph
    inputs: list[Node]
    shapes: Sequence[Shape]
    seed: int
    #: The outputs that have no gradient.
    constant: Sequence[int] = ()
    #: The user's tensors that a gradient goes past.
    bypassed: Mapping[int, Tensor] = field(default_factory=dict)

    def run(self) -> tuple[Tensor, ...]:
        outputs: tuple[Tensor, ...] = _Fused.apply(self, torch.is_grad_enabled(), *(it.tensor for it in self.inputs))
        return outputs


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, is_tracked: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
        wanted = tuple(at for at, tensor in enumerate(tensors) if is_tracked and tensor.requires_grad)
        memory = _Memory(tensors[0].device, call.program.dtype)
        device, stream = _device(memory.device)
        program = compiled(call.program, wanted)
        found, pullback = program.forward(device, call.graph, memory.lend(tensors), memory.allocate, stream, call.seed)
        outputs = memory.take(found, call.shapes)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(outputs[at] for at in call.constant))
        # A detached alias shares its version, and makes no cycle.
        watched = [(alias, version(alias)) for alias in map(Tensor.detach, (*tensors, *outputs))]
        ctx.kept = (call, wanted, memory, pullback, watched) if wanted else None
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if ctx.kept is None:
            raise RuntimeError("Trying to backward through the graph a second time; specify retain_graph=True")
        call, wanted, memory, pullback, watched = ctx.kept
        if any(tensor.retains_grad or tensor._backward_hooks for tensor in call.bypassed.values()):
            raise RuntimeError(PARTIAL)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.kept = None
        given = {at: cotangent for at, cotangent in enumerate(cotangents) if cotangent is not None}
        if not all(map(torch._C._has_storage, given.values())):
            raise RuntimeError("an accelerated model takes no batch of cotangents; pass vectorize=False")
        gradients: Sequence[Tensor] = ()
        if not given:
            wanted = ()
        elif torch.is_grad_enabled() or any(version(alias) != then for alias, then in watched):
            # The forward call's tables have no gradient, or have been written to, so this starts from the inputs.
            wanted = tuple(at for at in wanted if _is_asked_for(ctx.next_functions[at][0]))
            gradients = _derivative(call, given, wanted).run() if wanted else ()
        else:
            zeros = functools.partial(torch.zeros, dtype=memory.dtype, device=memory.device)
            every = [given[at] if at in given else zeros(shape) for at, shape in enumerate(call.shapes)]
            gradients = memory.take(pullback.backward(memory.lend(every)), [call.inputs[at].shape for at in wanted])
        return None, None, *map(dict(zip(wanted, gradients, strict=True)).get, range(len(call.inputs)))


def _derivative(call: Call, given: dict[int, Tensor], wanted: tuple[int, ...]) -> Call:
    program = call.program._replace(derivatives=(*call.program.derivatives, Derivative(tuple(given), wanted)))
    inputs, shapes = [*call.inputs, *map(Node.of, given.values())], [call.inputs[at].shape for at in wanted]
    return replace(call, program=program, inputs=inputs, shapes=shapes, constant=())


def _is_asked_for(function: Any) -> bool:
    """Forces need no gradient of a weight."""
    try:
        return bool(torch._C._will_engine_execute_node(function))
    except RuntimeError:
        # Torch does not answer for the leaves that `autograd.grad` was given.
        return True


_cpu = functools.lru_cache(maxsize=2)(_core.Device.cpu)
_cuda = functools.cache(_core.Device.cuda)


def _device(device: torch.device) -> tuple[_core.Device, int | None]:
    if device.type == "cpu":
        return _cpu(torch.get_num_threads()), None
    return _cuda(device.index), torch.cuda.current_stream(device).cuda_stream


class _Memory:
    """What one call lends, and in which of those tensors its results lie."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.blocks: list[Tensor] = []
        self.lent: list[Tensor] = []

    def allocate(self, size: int) -> tuple[int, Tensor]:
        self.blocks.append(torch.empty(size, dtype=torch.uint8, device=self.device))
        return self.blocks[-1].data_ptr(), self.blocks[-1]

    def lend(self, tensors: Sequence[Tensor]) -> list[tuple[int, Shape, str, Tensor]]:
        self.lent = [tensor.detach().resolve_neg().contiguous() for tensor in tensors]
        return [(tensor.data_ptr(), tensor.shape, str(tensor.dtype), tensor) for tensor in self.lent]

    def take(self, results: Sequence[_core.Found], shapes: Sequence[Shape]) -> list[Tensor]:
        blocks, self.blocks = self.blocks, []
        known, self.lent = {(it.data_ptr(), it.numel()): it for it in self.lent}, []
        tensors = []
        for found, shape in zip(results, shapes, strict=True):
            key = (found.address, math.prod(shape))
            block = next((it for it in blocks if 0 <= found.address - it.data_ptr() < len(it)), None)
            tensor = torch.empty(0, dtype=self.dtype, device=self.device)
            if key in known:
                tensor = known[key].reshape(shape).clone()
            elif block is not None:
                # Not a view, which autograd would not let the user write to.
                offset = (found.address - block.data_ptr()) // self.dtype.itemsize
                tensor.set_(block.untyped_storage(), offset, shape, torch.empty(shape, device="meta").stride())
            else:
                tensor.resize_(shape).view(-1).copy_(torch.tensor(found.numbers(), dtype=self.dtype))
            known[key] = tensor
            tensors.append(tensor)
        return tensors
