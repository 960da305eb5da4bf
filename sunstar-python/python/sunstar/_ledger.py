"""One call's nodes: finds them for tensors, keeps them from being overwritten, and computes them."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from . import _core
from ._graphs import Index, Map, index_of
from ._lazy import Lazy, exchange, lazy_of
from ._node import Kind, Node, Unsupported, operands_of, pending, version
from ._program import write
from ._region import call_of
from ._report import Fused, Report, users_line

#: An edge value behind so many matmuls is kept once a second program needs it, as a state on edges is.
KEPT_MATMULS = 2


class Ledger:
    def __init__(self, report: Report | None) -> None:
        self.report = report
        #: In the order of recording, so that what is done with them repeats.
        self.deferred: weakref.WeakKeyDictionary[Node, None] = weakref.WeakKeyDictionary()
        self.by_tensor: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()
        #: Tensors that were computed after a program had gone past them.
        self.bypassed: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.by_storage: dict[int, list[weakref.ref[Node]]] = defaultdict(list)
        self.indices: dict[int, dict[tuple[object, ...], tuple[Tensor, Index]]] = defaultdict(dict)

    def node_of(self, tensor: Tensor) -> Node:
        if isinstance(tensor, Lazy):
            return tensor.node
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided or tensor.is_nested:
            raise Unsupported("an operand is not a plain, dense tensor")
        node = self.by_tensor.get(id(tensor))
        if node is None or node.value is not tensor or node.version != version(tensor):
            node = Node.of(tensor)
            self._register(node)
        return node

    def map_of(self, numbers: Tensor, bound: int) -> Map:
        if type(numbers) is not Tensor or numbers.dim() != 1 or numbers.dtype not in (torch.int64, torch.int32):
            raise Unsupported("its index is not a plain list of row numbers")
        if len(numbers) < 2 or bound < 2:
            raise Unsupported("it has fewer than two rows, which torch may broadcast")
        # The entry holds the tensor, so within this call its address means nothing else.
        known = self.indices[_storage(numbers)]
        key = (numbers.storage_offset(), numbers.shape, numbers.stride(), numbers.dtype, version(numbers))
        if key not in known:
            known[key] = numbers, index_of(numbers)
        index = known[key][1]
        if index.least < 0 or index.greatest >= bound:
            raise Unsupported("its index is negative or out of range")
        return Map(index, bound)

    def before_write(self, tensor: Tensor) -> None:
        """Gives a copy to whatever still has to read this memory."""
        if type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided:
            self.indices.pop(_storage(tensor), None)
            for node in filter(None, (reader() for reader in self.by_storage.pop(_storage(tensor), ()))):
                with _as_recorded(node.requires_grad):
                    node.hold(node.tensor.clone())

    def lazy(self, node: Node, reads: list[Tensor]) -> Lazy:
        """Defers a node, which torch would compute from these tensors."""
        node.reads = [self.node_of(tensor) for tensor in reads]
        if node.kind == Kind.VIEW:
            node.reads[0].views.append(weakref.ref(node))
        if self.report:
            node.line = users_line()
        self.deferred[node] = None
        return lazy_of(node, self.compute, reads)

    def held(self) -> list[Node]:
        """The deferred nodes that the user still has."""
        return [node for node in self.deferred if node.held is not None]

    def compute(self, node: Node) -> Tensor:
        if node.value is not None:
            return node.value
        # The user may ask for the gradient by rows of vertices that they hold, so no program goes past those.
        for inner in pending([node], operands_of):
            if inner is not node and inner.target and inner.requires_grad and inner.held is not None:
                self.compute(inner)
        if node.value is not None:
            return node.value
        order = pending([node], operands_of)
        is_worth_it = any(it.kind == Kind.SCATTER and it.depth or it.kind == Kind.MASK and it.was_fused for it in order)
        if is_worth_it and (node.kind == Kind.VIEW or node.dtype == torch.bool):
            for read in node.reads:
                self.compute(read)
        elif is_worth_it:
            self._fuse(node, order)
        for step in pending([node], lambda it: it.reads):
            self._replay(step)
        assert node.value is not None
        return node.value

    def _fuse(self, node: Node, order: list[Node]) -> None:
        outputs = self._outputs_with(node, order)
        order = pending(outputs, operands_of)
        call = call_of(order, outputs)
        call.bypassed = self.bypassed
        try:
            with _as_recorded(any(output.requires_grad for output in outputs)):
                tensors = call.run()
        except _core.CompileError as error:
            if any(it.kind == Kind.MASK and it.was_fused for it in order):
                raise
            warnings.warn(f"sunstar leaves this to torch: {error}", stacklevel=1)
            return
        if self.report:
            steps = [it for it in order if it.kind != Kind.MASK]
            unmade = (it for it in steps if not it.target and it.kind != Kind.VIEW and it not in outputs)
            file, number = next((it.line for it in reversed(order) if it.kind == Kind.SCATTER), node.line)
            plan = write(call.program, (), [it.line for it in steps]).plan()
            edges, saved = next(iter(node.maps)).edges, sum(it.bytes for it in unmade)
            self.report.fused.append(Fused(f"{file}:{number}", len(order), edges, saved, plan))
        for inner in set(order).difference(outputs):
            inner.was_fused = True
        for output, tensor in zip(outputs, tensors, strict=True):
            self._settle(output, tensor)

    def _outputs_with(self, node: Node, order: Sequence[Node]) -> list[Node]:
        """The node, and others of the user's that would otherwise repeat its matmuls."""
        inside, outputs, maps = set(order), [node], node.maps
        matmuls = {it for it in order if it.kind == Kind.MATMUL}
        for other in self.held() if matmuls else ():
            while other.kind == Kind.VIEW and other.reads[0].value is None:
                other = other.reads[0]
            fits = other.dtype == node.dtype and other.draws in (None, node.draws) and len(maps | other.maps) <= 2
            if other in outputs or other.kind == Kind.VIEW or not fits:
                continue
            if other in inside:
                is_wanted = other.was_fused and other.matmuls >= KEPT_MATMULS and not other.target
            else:
                is_wanted = other.target is not None and not matmuls.isdisjoint(pending([other], operands_of))
            if is_wanted:
                outputs.append(other)
                maps |= other.maps
        return outputs

    def _replay(self, node: Node) -> None:
        if node.value is None:
            assert node.replay
            reads = [read.tensor for read in node.reads]
            with _as_recorded(node.requires_grad), torch.autocast(node.device.type, enabled=False):
                tensor = node.replay(*reads)
                self._settle(node, tensor.view_as(tensor) if any(tensor is read for read in reads) else tensor)

    def _settle(self, node: Node, tensor: Tensor) -> None:
        holder = node.held
        if holder is not None and exchange(holder, tensor):
            tensor = holder
        if node.was_fused and node.requires_grad:
            self.bypassed[id(tensor)] = tensor
        node.hold(tensor)
        node.operands, node.reads, node.replay, node.holder = (), (), None, None
        del self.deferred[node]
        self._register(node)
        # From now on a write to it must show in them.
        for view in filter(None, (view() for view in node.views)):
            if any(it.held is not None for it in _with_views(view)):
                self._replay(view)

    def _register(self, node: Node) -> None:
        self.by_tensor[id(node.value)] = node
        self.by_storage[_storage(node.tensor)].append(weakref.ref(node))


def _with_views(node: Node) -> Iterator[Node]:
    yield node
    for view in filter(None, (view() for view in node.views)):
        yield from _with_views(view)


def _storage(tensor: Tensor) -> int:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return int(tensor.untyped_storage()._cdata)


@contextlib.contextmanager
def _as_recorded(requires_grad: bool) -> Iterator[None]:
    """Gradients are on if they were then, and no checkpoint that has begun since takes what is saved."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._C.DisableTorchFunction())
        if torch._C._are_functorch_transforms_active():
            stack.enter_context(temporarily_clear_interpreter_stack())
        if requires_grad and torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(requires_grad))
        if torch._C._autograd._top_saved_tensors_default_hooks(False):
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved))
        yield
