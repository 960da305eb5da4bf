"""The recipe and folds of examples/graph_classification.rs, in PyG: `python benches/peers/mutag.py TU_FOLDER`."""

import argparse
import statistics
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.io import read_tu_data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, global_add_pool

FOLDS, WIDTH = 10, 32


class Gin(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            GINConv(nn.Sequential(nn.Linear(width, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)))
            for width in (features, WIDTH, WIDTH)
        )
        self.dropout = nn.Dropout(0.5)
        self.lin = nn.Linear(WIDTH, classes)

    def forward(self, batch: Batch) -> Tensor:
        h = batch.x
        for conv in self.convs:
            h = conv(h, batch.edge_index).relu()
        return self.lin(self.dropout(global_add_pool(h, batch.batch)))


def read(folder: Path) -> list[Data]:
    """The graphs, in order of class."""
    dataset = InMemoryDataset()
    dataset.data, dataset.slices, _ = read_tu_data(str(folder), folder.resolve().name)
    graphs = [Data(x=graph.x, edge_index=graph.edge_index, y=graph.y) for graph in dataset]
    return sorted(graphs, key=lambda graph: int(graph.y))


def accuracy(graphs: list[Data], fold: int, epochs: int) -> float:
    model = Gin(graphs[0].num_features, int(graphs[-1].y) + 1)
    optimizer = torch.optim.AdamW(model.parameters())
    loader = DataLoader([graph for at, graph in enumerate(graphs) if at % FOLDS != fold], 32, shuffle=True)
    for epoch in range(epochs):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - epoch / epochs)
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()
    test = Batch.from_data_list(graphs[fold::FOLDS])
    with torch.no_grad():
        return float((model.eval()(test).argmax(1) == test.y).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    graphs, start = read(args.folder), time.perf_counter()
    mean = statistics.mean(accuracy(graphs, fold, args.epochs) for fold in range(FOLDS))
    print(f"mean accuracy {mean:.3f} in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
