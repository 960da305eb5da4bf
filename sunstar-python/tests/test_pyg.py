"""PyG's layers and models, against themselves."""

import pytest
import sunstar
import torch
import torch_geometric.nn as gnn
from conftest import check, edges, rows
from torch.nn import Linear, ReLU, Sequential

LAYERS = {
    "gcn": lambda: gnn.GCNConv(6, 4),
    "sage": lambda: gnn.SAGEConv(6, 4),
    "sage with max": lambda: gnn.SAGEConv(6, 4, aggr="max"),
    "gat": lambda: gnn.GATConv(6, 4, heads=2),
    "gatv2": lambda: gnn.GATv2Conv(6, 4, heads=2, concat=False),
    "transformer": lambda: gnn.TransformerConv(6, 4, heads=2),
    "gin": lambda: gnn.GINConv(Linear(6, 4)),
    "edge": lambda: gnn.EdgeConv(Sequential(Linear(12, 8), ReLU(), Linear(8, 4))),
    "appnp": lambda: gnn.APPNP(3, 0.1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_fused_whole(name):
    check(LAYERS[name]().double(), rows(12, 6), edges())


def test_attention_weights_come_back():
    layer = gnn.GATConv(6, 4, heads=2, edge_dim=3).double()
    check(lambda *given: layer(*given, return_attention_weights=True), rows(12, 6), edges(), rows(60, 3), fused=False)


def test_helpers_are_remembered_by_content_and_put_back():
    layer, x, index = sunstar.accelerate(gnn.GATConv(6, 4), min_edges=0), torch.randn(12, 6), edges()
    helper = gnn.conv.gat_conv.add_self_loops
    for _ in range(3):
        index.numpy()[:] = edges().numpy()
        for _ in range(2):
            found, (looped, _) = layer(x, index, return_attention_weights=True)
            torch.testing.assert_close(found, type(layer).forward(layer, x, index))
            looped.numpy()[:] = 0
    assert gnn.conv.gat_conv.add_self_loops is helper


def test_schnet_trains_on_forces():
    index = edges()
    index = index[:, index[0] != index[1]]

    class Forces(torch.nn.Module):
        def __init__(self):
            super().__init__()
            neighbours = lambda position, _: (index, (position[index[0]] - position[index[1]]).norm(dim=-1))
            self.net = gnn.SchNet(8, 8, 2, 5, interaction_graph=neighbours).double()

        def forward(self, position):
            energy = self.net(torch.arange(12) % 5 + 1, position)
            return torch.autograd.grad(energy.sum(), position, create_graph=True)

    assert len(check(Forces(), rows(12, 3), fused=False).fused) == 2
