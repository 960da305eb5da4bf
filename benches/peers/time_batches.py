"""Time DGL's sampler and SAGE, 64 wide, on batches of 1,024 with fanouts 10 and 25: time_batches.py FILE.npz THREADS."""

import json
import sys
import time

import dgl
import numpy as np
import torch


def main() -> None:
    torch.set_num_threads(int(sys.argv[2]))
    with np.load(sys.argv[1]) as file:
        edges, x, y, mask = (torch.from_numpy(file[key]) for key in ("edge_index", "x", "y", "train_mask"))
    graph = dgl.graph(tuple(edges), num_nodes=len(y)).formats("csc")
    convs = torch.nn.ModuleList(
        [dgl.nn.SAGEConv(x.shape[1], 64, "mean"), dgl.nn.SAGEConv(64, int(y.max()) + 1, "mean")]
    )
    optimiser = torch.optim.Adam(convs.parameters(), lr=0.01)
    sampler = dgl.dataloading.NeighborSampler([10, 25])
    rates = []
    # With or without a sampling process, whichever is faster.
    for workers in (0, 1):
        loader = dgl.dataloading.DataLoader(
            graph, mask.nonzero()[:, 0], sampler, batch_size=1024, shuffle=True, num_workers=workers
        )
        ends = []
        for sources, targets, blocks in loader:
            logits = convs[1](blocks[1], convs[0](blocks[0], x.index_select(0, sources)).relu())
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, y[targets]).backward()
            optimiser.step()
            ends.append(time.perf_counter())
        rates.append((len(ends) - 6) / (ends[-1] - ends[5]))
    print(json.dumps({"batches_per_second": max(rates), "batches": len(ends)}))


if __name__ == "__main__":
    main()
