"""Turns the deferred nodes that some outputs need into a call of a program."""

from __future__ import annotations

from collections.abc import Sequence

from ._call import Call
from ._graphs import Map, graph_of
from ._node import Kind, Node, Role
from ._program import EDGES, SHARED, Input, Program, Step


def call_of(order: Sequence[Node], outputs: Sequence[Node]) -> Call:
    """`order` has the nodes, each after its operands."""
    # The first scatter's targets are the destinations.
    mapped = sorted((node for node in order if node.map), key=lambda node: node.kind != Kind.SCATTER)
    others = (end for node in outputs for end in node.maps)
    maps = tuple(dict.fromkeys([*(node.map for node in mapped if node.map), *others]))
    one_set = maps[0].bound == maps[-1].bound

    def place(target: Map | None) -> int:
        return EDGES if target is None else 0 if one_set else maps.index(target)

    def use(node: Node, operand: Node, role: Role) -> tuple[Node, int]:
        target = {Role.OWN: node.target, Role.TARGETS: node.map}.get(role)
        return operand, SHARED if role == Role.SHARED else place(target)

    masks = [node for node in order if node.kind == Kind.MASK]
    steps = {node: at for at, node in enumerate(node for node in order if node.kind != Kind.MASK)}
    uses = {node: [use(node, *operand) for operand in node.operands] for node in steps}
    inputs = list(dict.fromkeys(it for each in uses.values() for it in each if it[0].value is not None))
    given = {it: ~at for at, it in enumerate([*inputs, *((mask, EDGES) for mask in masks)])}

    def step(node: Node) -> Step:
        assert node.lower
        operands = tuple(steps[it[0]] if it[0] in steps else given[it] for it in uses[node])
        end = (maps.index(node.map),) if node.map else ()
        return Step(node.lower, operands, node.params + end, node.row, node.is_tracked)

    program = Program(
        one_set,
        outputs[0].dtype,
        tuple(Input(at, node.shape if at == SHARED else node.row, node.dtype) for node, at in inputs),
        tuple((mask.params[0], mask.params[1], mask.row) for mask in masks),
        tuple(map(step, steps)),
        tuple((steps[node], place(node.target)) for node in outputs),
    )
    seed = next((mask.draws.seed for mask in masks if mask.draws), 0)
    constant = [at for at, node in enumerate(outputs) if not node.requires_grad]
    return Call(program, graph_of(maps), [node for node, _ in inputs], [node.shape for node in outputs], seed, constant)
