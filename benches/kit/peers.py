"""Makes the kit's large graph, and times PyG and cuSPARSE on it. Prints JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn, utils

FEATURES, CLASSES = 64, 16
WARM_UP, TIMED = 3, 10


def write_graph(path: Path, vertices: int, edges: int) -> None:
    """An undirected power-law graph with no duplicates or loops, and random data."""
    rng = np.random.default_rng(0)
    picks = (rng.random((2, edges // 2)) ** 3 * vertices).astype(np.int64)
    u, v = rng.permutation(vertices)[picks[:, picks[0] != picks[1]]]
    keys = np.sort(np.concatenate([u * vertices + v, v * vertices + u]))
    dst, src = np.divmod(keys[np.diff(keys, prepend=-1) != 0], vertices)
    split = rng.integers(4, size=vertices)
    np.savez(
        path,
        edge_index=np.stack([src, dst]),
        x=rng.standard_normal((vertices, FEATURES), dtype=np.float32),
        y=rng.integers(CLASSES, size=vertices),
        train_mask=split < 2,
        val_mask=split == 2,
        test_mask=split == 3,
    )


def wall_ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - began)


def event_ms(work: Callable[[], object]) -> float:
    event = partial(torch.cuda.Event, enable_timing=True)
    start, end = event(), event()
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def median(run: Callable[[], float]) -> float:
    return statistics.median([run() for _ in range(WARM_UP + TIMED)][WARM_UP:])


def adjacency(edges: Tensor, weights: Tensor, vertices: int) -> Tensor:
    """CSR with a row for each destination, and 32-bit indices as Sunstar has."""
    size = (vertices, vertices)
    csr = torch.sparse_coo_tensor(edges.flip(0), weights, size).to_sparse_csr()
    offsets, columns = csr.crow_indices().int(), csr.col_indices().int()
    return torch.sparse_csr_tensor(offsets, columns, csr.values(), size)


def epoch_ms(model: str, graph: Tensor, x: Tensor, targets: Tensor) -> float:
    """As `sunstar train --dropout 0`, with loops and GCN's scale already in `graph`."""
    if model == "gcn":
        first = nn.GCNConv(FEATURES, 64, normalize=False)
        last = nn.GCNConv(64, CLASSES, normalize=False)
    else:
        first = nn.GATConv(FEATURES, 8, heads=8, add_self_loops=False)
        last = nn.GATConv(64, CLASSES, add_self_loops=False)
    activation = functional.relu if model == "gcn" else functional.elu
    weights = torch.nn.ModuleList([first, last]).to(x.device).parameters()
    optimizer = torch.optim.Adam(weights, lr=0.01, weight_decay=5e-4, fused=True)

    def epoch() -> float:
        optimizer.zero_grad()
        logits = last(activation(first(x, graph)), graph)
        loss = functional.cross_entropy(logits, targets)
        torch.autograd.backward(loss)
        optimizer.step()
        return float(loss.item())  # This waits for the whole step.

    return median(partial(wall_ms, epoch))


def measure(path: Path, device: str, widths: list[int]) -> dict[str, float]:
    with np.load(path) as file:
        edges, x, y, mask = (torch.from_numpy(file[key]).to(device) for key in ("edge_index", "x", "y", "train_mask"))
    vertices, targets = len(x), y.masked_fill(~mask, -100)
    matrix = adjacency(edges, x.new_ones(edges.shape[1]), vertices)
    clock = event_ms if device == "cuda" else wall_ms
    times = {}
    for width in widths:
        product = partial(torch.mm, matrix, torch.rand(vertices, width, device=device))
        times[f"sum {width}"] = median(partial(clock, product))
    looped = utils.add_self_loops(edges, num_nodes=vertices)[0]
    looped = utils.sort_edge_index(looped, num_nodes=vertices, sort_by_row=False)
    scale = utils.degree(looped[1], vertices).rsqrt()
    # Each model gets the form of graph that is PyG's usual fast one for it.
    scaled = adjacency(looped, scale[looped[0]] * scale[looped[1]], vertices)
    times["gcn"] = epoch_ms("gcn", scaled, x, targets)
    times["gat"] = epoch_ms("gat", looped, x, targets)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path, help="the .npz file to write")
    parser.add_argument("--size", type=int, nargs=2, required=True)
    parser.add_argument("--widths", type=int, nargs="+", required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    args = parser.parse_args()
    write_graph(args.graph, *args.size)
    print(json.dumps(measure(args.graph, args.device, args.widths)))


if __name__ == "__main__":
    main()
