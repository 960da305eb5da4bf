"""examples/potential.rs in PyTorch and e3nn, from the same weights and in the same order of batches.

potential.py TRAIN.xyz TEST.xyz WEIGHTS EPOCHS, where the example has saved WEIGHTS with `--epochs 0 --save WEIGHTS`.
"""

import math
import sys
import time
from dataclasses import dataclass

import ase.io
import numpy as np
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list
from e3nn import o3
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import linear, silu

WIDTHS, LAYERS, BATCH, CUTOFF = [32, 16, 16], 3, 5, 4.0


@dataclass
class Frames:
    src: Tensor
    dst: Tensor
    shift: Tensor
    species: Tensor
    position: Tensor
    force: Tensor
    size: Tensor
    energy: Tensor


def frame(atoms: Atoms, elements: np.ndarray, energies: np.ndarray) -> Frames:
    dst, src, image = neighbor_list("ijS", atoms, CUTOFF)
    species = elements.searchsorted(atoms.numbers)
    rest = np.array([atoms.get_potential_energy() - energies[species].sum()])
    arrays = [src, dst, image @ atoms.cell, species, atoms.positions, atoms.get_forces(), np.array([len(atoms)]), rest]
    return Frames(*(torch.tensor(x, dtype=torch.float32 if x.dtype.kind == "f" else torch.int64) for x in arrays))


def join(frames: list[Frames]) -> Frames:
    joined = Frames(*(torch.cat(parts) for parts in zip(*(vars(one).values() for one in frames), strict=True)))
    first = (joined.size.cumsum(0) - joined.size).repeat_interleave(torch.tensor([len(one.src) for one in frames]))
    joined.src, joined.dst = joined.src + first, joined.dst + first
    return joined


def errors(w: dict[str, Tensor], scale: float, neighbors: float, batch: Frames) -> tuple[Tensor, Tensor]:
    def mix(name: str, features: list[Tensor]) -> list[Tensor]:
        named = [(x, f"{name}.weight.{degree}") for degree, x in enumerate(features)]
        return [x @ w[key] / x.shape[-1] ** 0.5 for x, key in named if key in w]

    position = batch.position.clone().requires_grad_()
    vector = position[batch.src] - position[batch.dst] + batch.shift
    r, y = vector.norm(dim=1, keepdim=True), o3.spherical_harmonics([0, 1, 2], vector, True, "component")
    x, harmonics = r / CUTOFF, y.split([1, 3, 5], 1)
    basis = (2 / CUTOFF) ** 0.5 * (math.pi * torch.arange(1, 9) * x).sin() / r
    envelope = (1 - 28 * x**6 + 48 * x**7 - 21 * x**8) / neighbors**0.5
    features = [w["embedding"][batch.species, None]]
    for layer in range(LAYERS):
        p, widths = f"layers.{layer}.", WIDTHS[: 3 if layer + 1 < LAYERS else 1]
        radial = (silu(linear(basis, w[p + "radial.0.weight"], w[p + "radial.0.bias"])) * envelope) @ w[p + "radial.1"]
        sent = [feature[batch.src] for feature in mix(p + "before", features)]
        triples = [(a, b, c) for c in range(len(widths)) for a in range(len(sent)) for b in range(3)]
        paths = [(a, b, c) for a, b, c in triples if c in range(abs(a - b), a + b + 1, 2)]
        sums: list[list[Tensor]] = [[] for _ in widths]
        for (a, b, c), weight in zip(paths, radial[:, None].split([WIDTHS[a] for a, _, _ in paths], 2), strict=True):
            matrix = torch.einsum("ijk,ej->eki", o3.wigner_3j(a, b, c) * (2 * c + 1) ** 0.5, harmonics[b])
            message = matrix @ sent[a] * weight
            sums[c].append(torch.zeros(len(position), *message.shape[1:]).index_add(0, batch.dst, message))
        mixed = mix(p + "after", [torch.cat(parts, 2) for parts in sums])
        for degree, old in enumerate(mix(p + "skip", features)):
            mixed[degree] = mixed[degree] + old
        scalars, *gates = silu(mixed[0]).split(widths, 2)
        features = [scalars, *(gate * new for gate, new in zip(gates, mixed[1:], strict=True))]
    energies = linear(features[0][:, 0], w["head.weight"], w["head.bias"])[:, 0] * scale
    (slope,) = torch.autograd.grad(energies.sum(), position, create_graph=True)
    totals = torch.stack([part.sum() for part in energies.split(batch.size.tolist())])
    return (totals - batch.energy) / batch.size, -slope - batch.force


def main() -> None:
    sets = [[atoms for atoms in ase.io.read(path, ":") if len(atoms) > 1] for path in sys.argv[1:3]]
    weights, epochs = {name: x.requires_grad_() for name, x in load_file(sys.argv[3]).items()}, int(sys.argv[4])
    elements = np.unique(np.concatenate([atoms.numbers for atoms in sets[0]]))
    counts = np.array([(atoms.numbers[:, None] == elements).sum(0) for atoms in sets[0]])
    energies = np.linalg.lstsq(counts, [atoms.get_potential_energy() for atoms in sets[0]])[0]
    train, test = ([frame(atoms, elements, energies) for atoms in each] for each in sets)
    whole, optimizer = join(train), torch.optim.Adam(weights.values())
    scale, neighbors = whole.force.square().mean().sqrt().item(), len(whole.src) / len(whole.force)
    keys = np.arange(1, len(train) + 1) * 1_234_567_891 % 0x7FFF_FFFF
    for epoch in range(epochs):
        optimizer.param_groups[0]["lr"], keys = 0.01 * (1 - epoch / epochs), keys * 48_271 % 0x7FFF_FFFF
        order, start = [train[at] for at in keys.argsort()], time.perf_counter()
        for first in range(0, len(order), BATCH):
            energy, force = errors(weights, scale, neighbors, join(order[first : first + BATCH]))
            optimizer.zero_grad()
            (10 * energy.square().mean() + force.square().mean()).backward()
            optimizer.step()
        batches = (join(test[first : first + BATCH]) for first in range(0, len(test), BATCH))
        found = [[x.detach().abs() for x in errors(weights, scale, neighbors, batch)] for batch in batches]
        energy, force = (1e3 * torch.cat(parts).mean() for parts in zip(*found, strict=True))
        print(f"epoch {epoch + 1}: {energy:.2f} meV an atom, {force:.1f} meV/Å, {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
