"""Train PyG on the built-in graph by the command's recipes: builtin_accuracy.py SUNSTAR SEEDS [MODEL ...].

It prints the mean and the deviation of the test accuracy at the last epoch, which tests/cli/learning.rs holds Sunstar to.
The model `mlp` is gcn's recipe without the edges, and `sage-batches` is sage with
`--fanout 3,3 --batch-size 32 --epochs 30`.
"""

import statistics
import subprocess
import sys
import tempfile

import torch
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as gnn
from torch_geometric.data import Data

ATTENTION = {"gat": gnn.GATConv, "gatv2": gnn.GATv2Conv, "transformer": gnn.TransformerConv}
MODELS = ["gcn", *ATTENTION, "sage", "gin", "appnp", "mlp", "sage-batches"]


def builtin(sunstar: str) -> Data:
    """The one part of a partition is the whole graph, in a documented format."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sunstar, "partition", "--parts", "1", "--out", folder], check=True, capture_output=True)
        part = load_file(f"{folder}/part-0.safetensors")
    y, splits = torch.tensor(part["labels"]), torch.tensor(part["splits"])
    edges = torch.stack([torch.tensor(part[end].astype("int64")) for end in ("sources", "destinations")])
    x = torch.tensor(part["features"]).view(len(y), -1)
    return Data(x=x, edge_index=edges, y=y, train=splits & 1 != 0, test=splits & 4 != 0)


def layer(model: str, inputs: int, outputs: int, heads: int) -> nn.Module:
    if model in ATTENTION:
        return ATTENTION[model](inputs, outputs, heads, dropout=0.6)
    if model == "gcn":
        return gnn.GCNConv(inputs, outputs, cached=True)
    if model == "gin":
        return gnn.GINConv(nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, outputs)))
    return gnn.SAGEConv(inputs, outputs) if model.startswith("sage") else nn.Linear(inputs, outputs)


class Classifier(nn.Module):
    def __init__(self, model: str, features: int, classes: int) -> None:
        super().__init__()
        hidden, heads = (8, 8) if model in ATTENTION else (16 if model in ("gcn", "mlp") else 64, 1)
        self.layers = nn.ModuleList([layer(model, features, hidden, heads), layer(model, hidden * heads, classes, 1)])
        self.dropout = nn.Dropout(0.6 if model in ATTENTION else 0.5)
        self.activation = nn.ELU() if model in ATTENTION else nn.ReLU()
        self.propagate = gnn.APPNP(10, 0.1, cached=True) if model == "appnp" else None

    def forward(self, x: Tensor, edges: list[Tensor]) -> Tensor:
        for index, each in enumerate(self.layers):
            x = self.dropout(self.activation(x) if index else x)
            x = each(x) if isinstance(each, nn.Linear) else each(x, edges[index])
        return self.propagate(x, edges[0]) if self.propagate else x


def sample(data: Data, targets: Tensor, fanout: int) -> tuple[Tensor, list[Tensor], Tensor]:
    """The features, each layer's edges and the targets' rows. PyG's own sampler needs a compiled extension."""
    blocks, reached = [], targets
    for _ in range(2):
        edges = data.edge_index[:, torch.isin(data.edge_index[1], reached)]
        edges = edges[:, (edges[1] + torch.rand(edges.shape[1], dtype=torch.float64)).argsort()].contiguous()
        place = torch.arange(edges.shape[1]) - torch.searchsorted(edges[1], edges[1])
        blocks.append(edges[:, place < fanout])
        reached = torch.cat([reached, blocks[-1][0]]).unique()
    renumbered = [torch.searchsorted(reached, block) for block in reversed(blocks)]
    return data.x[reached], renumbered, torch.searchsorted(reached, targets)


def accuracy(model: str, data: Data, seed: int) -> float:
    torch.manual_seed(seed)
    network = Classifier(model, data.num_features, int(data.y.max()) + 1)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.005 if model in ATTENTION else 0.01, weight_decay=5e-4)
    train, whole, is_batched = data.train.nonzero()[:, 0], [data.edge_index] * 2, model == "sage-batches"
    for _ in range(30 if is_batched else 200):
        for targets in train[torch.randperm(len(train))].split(32) if is_batched else [train]:
            x, edges, rows = sample(data, targets, 3) if is_batched else (data.x, whole, targets)
            optimiser.zero_grad()
            functional.cross_entropy(network(x, edges)[rows], data.y[targets]).backward()
            optimiser.step()
    return float((network.eval()(data.x, whole).argmax(1) == data.y)[data.test].float().mean())


def main() -> None:
    data = builtin(sys.argv[1])
    for model in sys.argv[3:] or MODELS:
        found = [accuracy(model, data, seed) for seed in range(int(sys.argv[2]))]
        print(f"{model:13} {statistics.mean(found):.4f} {statistics.stdev(found):.4f}", flush=True)


if __name__ == "__main__":
    main()
