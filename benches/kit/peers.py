"""Times one process's worth of PyTorch, PyG and cuSPARSE. Prints each figure at once, as a line of JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import edge_networks
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn, utils
from work import EPOCHS, NETWORKS, SUM_WIDTHS, TIMED, WARM_UP, Epoch

ATTENTION = {"gat": nn.GATConv, "gatv2": nn.GATv2Conv, "transformer": nn.TransformerConv}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--sums", type=Path, help="time cuSPARSE's sums on this graph")
    parser.add_argument("--epoch", nargs=2, action="append", default=[], metavar=("NAME", "GRAPH"))
    parser.add_argument("--networks", nargs="+", type=Path, default=[], help="folders to make, named after the models")
    parser.add_argument("--compile", action="store_true", help="pass the models through torch.compile")
    args = parser.parse_args()
    if args.sums:
        edges, x, _ = load(args.sums, args.device)
        matrix = adjacency(edges, x.new_ones(edges.shape[1]), len(x))
        for width in SUM_WIDTHS:
            product = partial(torch.mm, matrix, torch.rand(len(x), width, device=args.device))
            tell(f"sum {width}, cuSPARSE, ms", median(event_ms if args.device == "cuda" else wall_ms, product))
    for name, path in args.epoch:
        epoch = next(epoch for epoch in EPOCHS if epoch.name == name)
        edges, x, targets = load(Path(path), args.device)
        forms = graph_forms(epoch.model, edges, len(x))[: 1 if args.compile else None]
        fastest = min(epoch_ms(epoch, graph, x, targets, args.compile) for graph in forms)
        tell(f"{name}, {'compiled PyG' if args.compile else 'PyG'}, ms", fastest)
    for folder in args.networks:
        edge_networks.make(folder.name, folder, 0, NETWORKS[folder.name] if args.device == "cpu" else None)
        step = edge_networks.trainer(*edge_networks.load(folder.name, folder, torch.float32, device=args.device))
        tell(f"{folder.name}, PyTorch, ms", median(wall_ms, step))


def tell(name: str, figure: float) -> None:
    print(json.dumps({name: figure}), flush=True)


@cache
def load(path: Path, device: str) -> tuple[Tensor, Tensor, Tensor]:
    with np.load(path) as file:
        edges, x, y, mask = (torch.from_numpy(file[key]).to(device) for key in ("edge_index", "x", "y", "train_mask"))
    return edges, x, y.masked_fill(~mask, -100)


def graph_forms(model: str, edges: Tensor, vertices: int) -> list[tuple[Tensor, ...]]:
    """The ways in which PyG's layer takes a graph, sorted, and with loops and GCN's scale made beforehand."""
    if model in ("gcn", "gat", "gatv2"):
        edges = utils.add_self_loops(edges, num_nodes=vertices)[0]
    edges = utils.sort_edge_index(edges, num_nodes=vertices, sort_by_row=False)
    if model == "gcn":
        weights = utils.degree(edges[1], vertices).rsqrt()[edges].prod(0)
        return [(edges, weights), (adjacency(edges, weights, vertices),)]
    if model == "sage":
        return [(edges,), (adjacency(edges, torch.ones_like(edges[0], dtype=torch.float), vertices),)]
    return [(edges,)]


def adjacency(edges: Tensor, weights: Tensor, vertices: int) -> Tensor:
    """CSR with a row for each destination, and 32-bit indices as Sunstar has."""
    size = (vertices, vertices)
    csr = torch.sparse_coo_tensor(edges.flip(0), weights, size).to_sparse_csr()
    return torch.sparse_csr_tensor(csr.crow_indices().int(), csr.col_indices().int(), csr.values(), size)


def layer(epoch: Epoch, inputs: int, width: int, heads: int) -> torch.nn.Module:
    if epoch.model in ATTENTION:
        loops = {} if epoch.model == "transformer" else {"add_self_loops": False}
        return ATTENTION[epoch.model](inputs, width, heads=heads, dropout=epoch.dropout, **loops)
    return nn.GCNConv(inputs, width, normalize=False) if epoch.model == "gcn" else nn.SAGEConv(inputs, width)


def epoch_ms(epoch: Epoch, graph: tuple[Tensor, ...], x: Tensor, targets: Tensor, compiles: bool) -> float:
    """The step that `sunstar train` takes."""
    first = layer(epoch, x.shape[1], epoch.hidden, epoch.heads)
    last = layer(epoch, epoch.hidden * epoch.heads, int(targets.max()) + 1, 1)
    weights = torch.nn.ModuleList([first, last]).to(x.device).parameters()
    optimizer = torch.optim.Adam(weights, lr=0.01, weight_decay=5e-4, fused=True)
    activation = functional.elu if epoch.model in ATTENTION else functional.relu

    def loss_of(x: Tensor) -> Tensor:
        hidden = activation(first(functional.dropout(x, epoch.dropout), *graph))
        logits = last(functional.dropout(hidden, epoch.dropout), *graph)
        # PyTorch's own mean runs in one block, and would take longer than the layers.
        return functional.cross_entropy(logits, targets, reduction="none").sum() / count

    count, forward = int((targets >= 0).sum()), torch.compile(loss_of, dynamic=False) if compiles else loss_of

    def step() -> float:
        optimizer.zero_grad()
        loss = forward(x)
        torch.autograd.backward(loss)
        optimizer.step()
        return float(loss.item())  # This waits for the whole step.

    return median(wall_ms, step)


def median(clock: Callable[[Callable[[], object]], float], work: Callable[[], object]) -> float:
    return statistics.median([clock(work) for _ in range(WARM_UP + TIMED)][WARM_UP:])


def wall_ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - began)


def event_ms(work: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


if __name__ == "__main__":
    main()
