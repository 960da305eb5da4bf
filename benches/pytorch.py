#!/usr/bin/env python3
"""Times unchanged PyTorch models with and without `sunstar.accelerate`, each side in a process of its own.

The sides run by turns from the same weights. A time is the best round's median, and the first losses must agree.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sunstar
import torch
import torch.nn.functional as F
import torch_geometric.nn as gnn
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).parent / "peers"))
import edge_networks

TUNED = edge_networks.MALLOC["tuned"]
Job = tuple[nn.Module, Callable[[], Tensor]]
LAYERS = {
    "gat": gnn.GATConv,
    "gatv2": gnn.GATv2Conv,
    "transformer": gnn.TransformerConv,
    "gcn": gnn.GCNConv,
    "sage": gnn.SAGEConv,
}
CASES = [*(f"{name} on arxiv-like" for name in LAYERS), "gcn on cora-like", "gat on cora-like"]
CASES += ["sage on batches", "gat on batches", "egnn", "painn", "schnet", "dimenet", "visnet"]


class TwoLayers(nn.Module):
    def __init__(self, name: str, features: int, classes: int) -> None:
        super().__init__()
        layer = LAYERS[name]
        self.first = layer(features, 64) if name in ("gcn", "sage") else layer(features, 8, heads=8)
        self.second = layer(64, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Any:
        return self.second(self.first(x, edge_index).relu(), edge_index)


def batches(x: Tensor, y: Tensor, edges: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Two hops from 1,024 targets, with about 25 and 10 edges a vertex, as one graph each. They are drawn ahead."""
    degrees, drawn = torch.bincount(edges[1], minlength=len(x)), []
    for _ in range(24):
        frontier, kept = torch.randperm(len(x))[:1024], torch.zeros(edges.shape[1], dtype=torch.bool)
        for fanout in (25, 10):
            is_in = torch.zeros(len(x), dtype=torch.bool).index_fill_(0, frontier, True)
            kept |= is_in[edges[1]] & (torch.rand(len(kept)) * degrees[edges[1]] < fanout)
            frontier = edges[0, kept]
        vertices, local = edges[:, kept].unique(return_inverse=True)
        drawn.append((x[vertices], y[vertices], local))
    return iter(drawn)


def classifier(name: str, graph: str, folder: Path) -> Job:
    data = np.load(folder / ("arxiv-like.npz" if graph == "batches" else f"{graph}.npz"))
    x, y, edges = torch.tensor(data["x"]), torch.tensor(data["y"]).long(), torch.tensor(data["edge_index"]).long()
    model = TwoLayers(name, x.shape[1], int(y.max()) + 1)
    fresh = batches(x, y, edges) if graph == "batches" else None

    def loss() -> Tensor:
        features, labels, index = next(fresh) if fresh else (x, y, edges)
        return F.cross_entropy(model(features, index), labels)

    return model, loss


def potential(name: str, device: str) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        edge_networks.make(name, Path(folder), 0)
        model, edges, data = edge_networks.load(name, Path(folder), torch.float32, device=device)
    return model, lambda: model(edges, data)


def molecules(name: str) -> Job:
    """PyG's own models on forces, for 64 molecules of 20 atoms. Their neighbour search needs another package."""
    position, batch = torch.rand(1280, 3) * 5, torch.arange(1280) // 20
    is_near = (torch.cdist(position, position) < 4) & (batch[:, None] == batch) & ~torch.eye(1280, dtype=torch.bool)
    index, atoms = is_near.nonzero().T.flip(0).contiguous(), torch.randint(1, 9, (1280,))
    looped = torch.cat([index, torch.arange(1280).expand(2, -1)], 1)
    module = {"schnet": gnn.models.schnet, "dimenet": gnn.models.dimenet, "visnet": gnn.models.visnet}[name]
    module.radius_graph = lambda *_, loop=False, **__: looped if loop else index
    if name == "dimenet":
        first, second = ((index[1][:, None] == index[0]) & (index[0][:, None] != index[1])).nonzero().T
        triplets = (index[1], index[0], index[1, second], index[0, second], index[0, first], first, second)
        module.triplets = lambda *_, **__: triplets
    makers: dict[str, Callable[[], nn.Module]] = {
        "schnet": lambda: gnn.SchNet(64, 64, 3, cutoff=4),
        "dimenet": lambda: gnn.DimeNetPlusPlus(
            64, 1, 2, 32, 8, 64, 4, 4, cutoff=4, output_initializer="glorot_orthogonal"
        ),
        "visnet": lambda: gnn.ViSNet(hidden_channels=64, num_layers=3, cutoff=4),
    }
    model = makers[name]()

    def loss() -> Tensor:
        moved = position.clone().requires_grad_()
        energy = model(atoms, moved, batch)
        energy = energy[0] if isinstance(energy, tuple) else energy
        return torch.autograd.grad(energy.sum(), moved, create_graph=True)[0].square().mean()

    return model, loss


def side(case: str, name: str, folder: Path, device: str) -> dict[str, float]:
    torch.manual_seed(0)
    kind, _, graph = case.partition(" on ")
    with torch.device(device):
        if graph:
            model, loss = classifier(kind, graph, folder)
        else:
            model, loss = potential(kind, device) if kind in edge_networks.MODELS else molecules(kind)
    if name == "sunstar":
        sunstar.accelerate(model)
    elif name == "compile":
        model.compile()
    optimizer, times, losses = torch.optim.Adam(model.parameters(), 1e-4), list[float](), []
    while len(times) < 4 or sum(times[2:]) < 1 and len(times) < 24:
        began = time.perf_counter()
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        losses.append(value.item())
        times.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"ms": statistics.median(times[2:]) * 1e3, "first": times[0], "loss": losses[2], "peak": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", type=Path, help="a folder that peers/make_graphs.py has filled")
    parser.add_argument("--only", nargs="+", default=[""], help="words of cases, or one such as 'gcn on hub'")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--plain", action="store_true", help="run with the plain malloc too, and give the memory")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        return print(json.dumps(side(args.only[0], args.side, args.graphs, args.device)))
    print("| model | torch, ms | with the line | ratio | first step, s | `torch.compile`, ms ", end="")
    print("| ratio with the plain `malloc` | peak MiB, torch and ours |\n|---|--:|--:|--:|--:|--:|--:|--:|")
    for case in [case for case in CASES if any(word in case for word in args.only)] or args.only:
        rounds = [[run(args, case, name, TUNED) for name in ("torch", "sunstar")] for _ in range(args.rounds)]
        theirs, ours = (min(runs, key=lambda it: it["ms"]) for runs in zip(*rounds, strict=True))
        if abs(ours["loss"] / theirs["loss"] - 1) > 1e-3:
            sys.exit(f"{case}: the losses are {ours['loss']} and {theirs['loss']}")
        cells = [case, f"{theirs['ms']:,.0f}", f"{ours['ms']:,.0f}", f"{theirs['ms'] / ours['ms']:.2f}"]
        cells += [f"{rounds[0][1]['first']:.1f}", "", "", ""]
        if args.compile:
            cells[5] = f"{it['ms']:,.0f}" if (it := run(args, case, "compile", TUNED)) else "fails"
        if args.plain:
            theirs, ours = (run(args, case, name, "") for name in ("torch", "sunstar"))
            cells[6:] = f"{theirs['ms'] / ours['ms']:.2f}", f"{theirs['peak']:,.0f} and {ours['peak']:,.0f}"
        print("|", " | ".join(cells), "|", flush=True)


def run(args: argparse.Namespace, case: str, name: str, malloc: str) -> dict[str, float]:
    command = [sys.executable, "-W", "ignore", __file__, args.graphs, "--only", case, "--side", name]
    command, variables = [*command, "--device", args.device], os.environ | {"GLIBC_TUNABLES": malloc}
    done = subprocess.run(command, stdout=subprocess.PIPE, check=name != "compile", env=variables)
    return dict(json.loads(done.stdout or "{}"))


if __name__ == "__main__":
    main()
