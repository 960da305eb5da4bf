"""Record what e3nn, ASE, NumPy and PyG compute, for tests/geometry. It needs those packages."""

import json
import math
from pathlib import Path

import numpy as np
import torch
from ase.neighborlist import primitive_neighbor_list
from e3nn import o3
from e3nn.math import soft_one_hot_linspace
from e3nn.nn import Gate
from torch import Tensor
from torch.nn.functional import silu
from torch_geometric.nn.models.dimenet import Envelope
from torch_geometric.nn.models.schnet import GaussianSmearing

RECORDED: dict[str, list[float]] = {}
EQUATIONS = [
    *("ij,jk->ik", "ij,kj->ki", "ic,jc->ijc", "ijk->kij", "ij->", "ii->i", "iji->j", "i,i->", "i,j->ji", ",ij->j"),
    *("i,ijk,j->k", "hi,hij->hj", "ijc,cdj->di", "cd,ic->id", "c,cd,d->", "ij,k->i"),
]
LENGTHS = {"i": 3, "j": 4, "k": 2, "h": 5, "c": 9, "d": 8}
# Atoms, the cell, where it repeats, and the radius.
CELLS: dict[str, tuple[int, list[list[float]], list[bool], float]] = {
    "open": (20, [[0, 0, 0]] * 3, [False] * 3, 3.5),
    "large": (24, [[11, 0, 0], [1, 9, 0], [-2, 3, 12]], [True] * 3, 3.6),
    "small": (2, [[0, 1.7, 1.6], [1.8, 0, 1.5], [1.9, 1.4, 0]], [True] * 3, 3.7),
    "skewed": (3, [[3, 0, 0], [14.1, 2.9, 0], [-8.3, 11, -3.2]], [True] * 3, 3.4),
    "slab": (8, [[3, 1, 0.5], [0, 0, 0], [-1, 0.4, 4]], [True, False, True], 3.8),
    "wire": (10, [[1, 0, 0], [0, 1, 0], [1, 1.5, 1]], [False, False, True], 3.3),
}


def record(name: str, numbers: Tensor | np.ndarray) -> None:
    RECORDED[name] = [float(f"{x:.11g}") for x in numbers.flatten().tolist()]


def wave(seed: int, *shape: int) -> Tensor:
    """Numbers from -1 to 1 that the tests make too."""
    return ((torch.arange(math.prod(shape)) + seed + 1.0).square() * 0.7 + seed).sin().reshape(shape)


def irreps(widths: list[int]) -> o3.Irreps:
    return o3.Irreps([(width, (degree, (-1) ** degree)) for degree, width in enumerate(widths)])


def operators() -> None:
    vectors = torch.cat([3 * wave(0, 2, 3), torch.tensor([[0, -2.0, 0], [0, 0, 0]])])
    for degree in (0, 1, 2, 3, 4, 7, 12):
        record(f"harmonics {degree}", o3.spherical_harmonics(degree, vectors, True, "component"))
    triples = [(a, b, c) for a in range(4) for b in range(4) for c in range(abs(a - b), a + b + 1)]
    for a, b, c in [*triples, (6, 5, 4), (12, 11, 12)]:
        coefficients = o3.wigner_3j(a, b, c) * (2 * c + 1) ** 0.5
        left, right = wave(1, 2 * a + 1, 2), wave(2, 2 * b + 1, 2)
        pairs = [(left, right), (left, right[:, :1]), (left[:, :1], right)]
        record(f"product {a} {b} {c}", torch.stack([torch.einsum("ijk,ic,jc->kc", coefficients, *p) for p in pairs]))
    for equation in EQUATIONS:
        operands = enumerate(equation.split("->")[0].split(","))
        arrays = [wave(seed, *(LENGTHS[letter] for letter in letters)).numpy() for seed, letters in operands]
        record(f"einsum {equation}", np.einsum(equation, *arrays))
    record("cross", torch.linalg.cross(wave(1, 3, 2), wave(2, 3, 1), dim=0))
    r = torch.tensor([0.25, 1.5, 3.0, 3.9])
    record("bessel", soft_one_hot_linspace(r, 0, 4, 5, basis="bessel", cutoff=True))
    record("gaussian", GaussianSmearing(0, 4, 5)(r))
    for power in (1, 6):
        record(f"polynomial {power}", Envelope(power - 1)(r / 4) * r / 4)


def network() -> None:
    """A convolution, a linear layer and a gate, with the gradients of a loss on their forces."""
    pairs = [(u, v) for u in range(5) for v in range(4) if u != v]
    src, dst = torch.tensor(pairs).T
    position, given = (2 * wave(3, 5, 3)).requires_grad_(), irreps([4, 3, 2])
    features = [wave(4 + degree, 5, 2 * degree + 1, width) for degree, width in enumerate([4, 3, 2])]
    x = torch.cat([feature.transpose(1, 2).flatten(1) for feature in features], 1)
    paths = [(a, b, c) for c in range(3) for a in range(3) for b in range(3) if c in range(abs(a - b), a + b + 1, 2)]
    summed = o3.Irreps([(given[a].mul, (c, (-1) ** c)) for a, _, c in paths])
    instructions = [(a, b, at, "uvu", True) for at, (a, b, _) in enumerate(paths)]
    product = o3.TensorProduct(given, irreps([1, 1, 1]), summed, instructions, shared_weights=False)
    gate = Gate("2x0e", [torch.tanh], "5x0e", [torch.tanh], "3x1o + 2x2e")
    linear = o3.Linear(summed.simplify(), irreps([7, 3, 2]), internal_weights=False, shared_weights=True)
    radial = wave(7, 3, product.weight_numel).requires_grad_()
    mixes = [wave(8 + c, *step.path_shape).requires_grad_() for c, step in enumerate(linear.instructions)]

    vector = position[src] - position[dst]
    weights = soft_one_hot_linspace(vector.norm(dim=1), 0, 9, 3, basis="bessel", cutoff=True) @ radial
    messages = product(x[src], o3.spherical_harmonics([0, 1, 2], vector, True, "component"), weights)
    sums = torch.zeros(5, summed.dim).index_add(0, dst, messages)
    gated = gate(linear(sums, torch.cat([mix.flatten() for mix in mixes]))) / gate.act_scalars.acts[0].cst
    for degree, part in enumerate(gated.split([2, 9, 10], 1)):
        record(f"network features {degree}", part.reshape(5, -1, 2 * degree + 1).transpose(1, 2))
    (slope,) = torch.autograd.grad(gated.square().sum(), position, create_graph=True)
    record("network slope", slope)
    names = ["radial", "mix.weight.0", "mix.weight.1", "mix.weight.2"]
    for name, gradient in zip(names, torch.autograd.grad(slope.square().sum(), [radial, *mixes]), strict=True):
        record(f"network {name}", gradient)


def blocks() -> None:
    """EGNN, two layers of PaiNN and an interaction network, from their papers' equations."""
    src, dst = torch.tensor([(u, v) for u in range(5) for v in range(4) if u != v]).T
    position, x = wave(3, 5, 3), wave(4, 5, 4)
    vector = position[src] - position[dst]
    r = vector.norm(dim=1, keepdim=True)

    def dense(name: str, h: Tensor, width: int, bias: bool = True) -> Tensor:
        """Each weight's seed is the sum of its name's bytes."""
        y = h @ wave(sum(f"{name}.weight".encode()), width, h.shape[-1]).T / 2
        return y + wave(sum(f"{name}.bias".encode()), width) / 2 if bias else y

    def mlp(name: str, h: Tensor, hidden: int, width: int, bias: bool = True) -> Tensor:
        return dense(f"{name}.2", silu(dense(f"{name}.0", h, hidden)), width, bias)

    def total(messages: Tensor) -> Tensor:
        return torch.zeros(5, *messages.shape[1:]).index_add(0, dst, messages)

    message = silu(mlp("egnn.edge_mlp", torch.cat([x[dst], x[src], r**2, r.sin()], 1), 6, 6)) * r.cos()
    record("block egnn x", x + mlp("egnn.node_mlp", torch.cat([x, total(message)], 1), 6, 4))
    pushes = total((position[dst] - position[src]) * mlp("egnn.coord_mlp", message, 6, 1, bias=False))
    record("block egnn move", pushes / total(torch.ones_like(r)).clamp(min=1))

    s, w = x, torch.zeros(5, 3, 4)
    for name in ("painn.0", "painn.1"):
        new, along, carried = (mlp(f"{name}.message", s, 4, 12)[src] * dense(f"{name}.filter", r, 12)).chunk(3, 1)
        s, w = s + total(new), w + total(along[:, None] * (vector / r)[:, :, None] + carried[:, None] * w[src])
        u, v = (dense(f"{name}.{part}", w, 4, bias=False) for part in "uv")
        ss, sv, vv = mlp(f"{name}.update", torch.cat([s, (v.square().sum(1) + 1e-8).sqrt()], 1), 4, 12).chunk(3, 1)
        s, w = s + ss + sv * (u * v).sum(1), w + vv[:, None] * u
    record("block painn scalars", s)
    record("block painn vectors", w)

    e = torch.cat([vector, r], 1)
    gain = dense("mesh.edge_nn", torch.cat([e, x[src], x[dst]], 1), 4).tanh()
    record("block mesh edges", e + gain)
    record("block mesh x", x + dense("mesh.vertex_nn", torch.cat([x, total(gain)], 1), 4).tanh())


def neighbors() -> None:
    for name, (atoms, vectors, periodic, radius) in CELLS.items():
        cell, positions = np.array(vectors, float), 4 * wave(atoms, atoms, 3).numpy()
        record(f"{name} setting", np.r_[atoms, radius, periodic, cell.ravel()])
        center, other, image = primitive_neighbor_list("ijS", periodic, cell, positions, radius)
        record(f"{name} within", np.c_[other, center, image])
        center, distance = primitive_neighbor_list("id", periodic, cell, positions, 14.0)
        record(f"{name} nearest", np.array([np.sort(distance[center == atom])[:7] for atom in range(atoms)]))


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    operators()
    network()
    blocks()
    neighbors()
    lines = [f"{json.dumps(name)}:{json.dumps(x, separators=(',', ':'))}" for name, x in RECORDED.items()]
    text = "{\n" + ",\n".join(lines).replace(".0,", ",") + "\n}\n"
    (Path(__file__).parent / "geometry" / "recorded.json").write_text(text)
