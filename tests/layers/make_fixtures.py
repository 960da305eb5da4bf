"""Writes what PyG and PyTorch compute into fixtures/: `python tests/layers/make_fixtures.py`.

It needs torch, torch_geometric (last run with 2.8.1), numpy and safetensors. Weights and inputs are f32, and results
are computed from them in f64, so that the tests' tolerance is all for our own rounding. Each name is a test in Rust.
"""

import shutil
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import make_link_fixtures as links
import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file, save_model
from torch import Tensor, nn, optim
from torch_geometric import nn as pyg

FOLDER = Path(__file__).parent / "fixtures"
VERTICES, DESTINATIONS, WIDTH, DST_WIDTH, EDGE_WIDTH, RELATIONS = 13, 9, 7, 4, 3, 5
PAIR = (WIDTH, DST_WIDTH)
EXPECTED: dict[str, Tensor] = {}

Outputs = dict[str, Tensor]
# The edges, and how many sources and destinations there are.
Graph = tuple[Tensor, tuple[int, int]]


def start(name: str) -> None:
    """Seeds by name, so that adding a case leaves the others as they were."""
    torch.manual_seed(zlib.crc32(name.encode()))


def keep(prefix: str, tensors: Mapping[str, Tensor]) -> None:
    for key, tensor in tensors.items():
        dtype = torch.float32 if tensor.is_floating_point() else torch.int16
        EXPECTED[f"{prefix}/{key}"] = tensor.detach().to(dtype).contiguous().clone()


def uniform(*shape: int) -> Tensor:
    return torch.rand(shape) * 2 - 1


def save_random_weights(name: str, module: nn.Module) -> nn.Module:
    """Replaces the weights, since a bias of 0 or a scale of 1 would hide mistakes."""
    for weight in module.parameters():
        weight.data = uniform(*weight.shape) * 0.7
    save_model(module, FOLDER / f"{name}.safetensors")
    return module.double()


def awkward(sources: int, destinations: int, hub: int = 0) -> Graph:
    """Directed and in no order, with duplicates and repeated loops. The last two vertices of each end are isolated."""

    def some(count: int) -> Tensor:
        return torch.stack([torch.randint(end - 2, (count,)) for end in (sources, destinations)])

    into, out_of = some(hub), some(hub)
    into[0], into[1] = into[0].clamp(min=1), 0
    out_of[0], out_of[1] = 1, out_of[1].clamp(min=2)
    fixed = torch.tensor([[2, 2, 3, 3, 3], [2, 2, 3, 4, 4]])
    edges = torch.cat([fixed, some(2 * sources), into, out_of], 1)
    return edges[:, torch.randperm(edges.shape[1])], (sources, destinations)


def square() -> Graph:
    return awkward(VERTICES, VERTICES)


def hubs() -> Graph:
    return awkward(41, 41, hub=1150)


def bipartite() -> Graph:
    return awkward(VERTICES, DESTINATIONS)


def membership() -> Graph:
    """Unsorted, with an empty graph and a graph of one vertex."""
    owners = torch.tensor([3, 0, 0, 4, 3, 1, 0, 4, 4, 3, 0, 3, 4])
    return torch.stack([torch.arange(VERTICES), owners]), (VERTICES, 5)


def convolve(module: nn.Module, edges: Tensor, x: Tensor, x_dst: Tensor | None = None, **per_edge: Tensor) -> Tensor:
    return module(x if x_dst is None else (x, x_dst), edges, **per_edge)


def attend(module: nn.Module, edges: Tensor, x: Tensor, x_dst: Tensor | None = None, **per_edge: Tensor) -> Outputs:
    y, (_, weights) = convolve(module, edges, x, x_dst, return_attention_weights=True, **per_edge)
    return {"y": y, "attention": weights}


def attend_in_block(module: nn.Module, edges: Tensor, x: Tensor) -> Outputs:
    return attend(module, edges, x, x[:DESTINATIONS])


def equal_widths(module: nn.Module, edges: Tensor, x: Tensor, x_dst: Tensor, **per_edge: Tensor) -> Tensor:
    return convolve(module, edges, x[:, :3], x_dst[:, :3], **per_edge)


def nearly_equal_rows(module: nn.Module, edges: Tensor, x: Tensor) -> Tensor:
    """Puts variances on both sides of 1e-5, below which PyG's deviation is 0."""
    return module(x * 0.008, edges)


def alone(module: nn.Module, edges: Tensor, x: Tensor) -> Tensor:
    return module(x)


def by_graph(module: nn.Module, edges: Tensor, x: Tensor) -> Tensor:
    return module(x, edges[1])


def pools(module: nn.Module, edges: Tensor, x: Tensor) -> Tensor:
    each = [pyg.global_add_pool, pyg.global_mean_pool, pyg.global_max_pool]
    return torch.cat([pool(x, edges[1]) for pool in each], 1)


def losses(module: nn.Module, edges: Tensor, x: Tensor, target: Tensor, label: Tensor) -> Outputs:
    # Logits of up to 100, which overflow a plain exponential.
    return {
        "y": F.cross_entropy(100 * x, label, reduction="none")[:, None],
        "binary": F.binary_cross_entropy_with_logits(100 * x, target, reduction="none").mean(1, keepdim=True),
        "squared": 100 * F.mse_loss(x, target, reduction="none").mean(1, keepdim=True),
    }


class Several(nn.ModuleDict):
    def reset_parameters(self) -> None:
        for module in self.values():
            pyg.inits.reset(module)


def two_axes(x: Tensor) -> Tensor:
    return x[:, :6].reshape(-1, 2, 3)


def each_on_two_axes(modules: Several, edges: Tensor, x: Tensor) -> Outputs:
    return {name: module(two_axes(x)) for name, module in modules.items()}


def convolve_two_axes(convs: Several, edges: Tensor, x: Tensor, edge_attr: Tensor) -> Outputs:
    """PyG wants the vertices on the last axis but one."""
    x = two_axes(x).transpose(0, 1)
    outputs = {name: conv(x, edges, *[edge_attr] * (name == "gine")) for name, conv in convs.items()}
    outputs["pool"] = pyg.global_max_pool(x[:, edges[0]], edges[1], VERTICES)
    return {name: y.transpose(0, 1) for name, y in outputs.items()}


def wider_losses(module: nn.Module, edges: Tensor, x: Tensor, target: Tensor) -> Outputs:
    logits, chances = 10 * two_axes(x), two_axes(target)
    each = {
        "y": F.cross_entropy(logits, chances.argmax(1), reduction="none"),
        "soft": F.cross_entropy(logits, chances, reduction="none"),
        "binary": F.binary_cross_entropy_with_logits(logits, 3 * chances - 1, reduction="none"),
        "squared": F.mse_loss(logits, chances, reduction="none"),
    }
    return {name: loss.flatten(1).mean(1, keepdim=True) for name, loss in each.items()}


def overridden_loops(edges: Tensor) -> list[int]:
    """Each loop that a later loop of the same vertex replaces."""
    pairs = edges.T.tolist()
    return [at for at, (u, v) in enumerate(pairs) if u == v and [u, v] in pairs[at + 1 :]]


def initial_ranges(module: nn.Module) -> Outputs:
    """The least and the greatest value that each part of the state starts with, over many draws."""
    draws = {key: [] for key in module.state_dict()}
    for _ in range(1000 if draws else 0):
        module.reset_parameters()
        for key, tensor in module.state_dict().items():
            draws[key].append(tensor.float().clone())
    return {key: torch.stack(torch.stack(tensors).aminmax()) for key, tensors in draws.items()}


def layer(
    name: str,
    module: nn.Module,
    extra: str = "",
    graph: Callable[[], Graph] = square,
    call: Callable[..., Tensor | Outputs] = convolve,
    training: bool = False,
) -> None:
    start(name)
    edges, sizes = graph()
    count = edges.shape[1]
    choices = {
        "x": uniform(sizes[0], WIDTH),
        "x_dst": uniform(sizes[1], DST_WIDTH),
        "edge_weight": torch.rand(count) + 0.1,
        "edge_attr": uniform(count, EDGE_WIDTH),
        # The last relation has no edge.
        "edge_type": torch.randint(RELATIONS - 1, (count,)),
        "target": torch.rand(sizes[0], WIDTH),
        "label": torch.randint(WIDTH, (sizes[0],)),
    }
    inputs = {key: choices[key] for key in ["x", *extra.split()]}
    keep(name, {"edges": edges.T, "sizes": torch.tensor(sizes), "training": torch.tensor([training])})
    keep(f"{name}/input", inputs)
    keep(f"{name}/initial", initial_ranges(module))

    module = save_random_weights(name, module).train(training)
    leaves = {key: tensor.double().requires_grad_() for key, tensor in inputs.items() if tensor.is_floating_point()}
    outputs = call(module, edges, **inputs | leaves)
    outputs = outputs if isinstance(outputs, dict) else {"y": outputs}
    cotangents = {key: uniform(*output.shape) for key, output in outputs.items()}
    leaves |= dict(module.named_parameters())
    total = sum((outputs[key] * cotangents[key]).sum() for key in outputs)
    found = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)
    gradients = dict(zip(leaves, found, strict=True))
    if "edge_weight" in gradients and module.add_self_loops:
        # PyTorch gives these a gradient, though their weights have no effect, as finite differences confirm.
        gradients["edge_weight"][overridden_loops(edges)] = 0
    keep(f"{name}/output", outputs)
    keep(f"{name}/cotangent", cotangents)
    keep(f"{name}/gradient", gradients)


def mlp(width: int, hidden: int = 9, out: int = 5) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, out))


def layers() -> None:
    layer("gcn", pyg.GCNConv(WIDTH, 5))
    layer("gcn_hubs", pyg.GCNConv(WIDTH, 5, improved=True), "edge_weight", hubs)
    layer("gcn_no_loops", pyg.GCNConv(WIDTH, 5, add_self_loops=False, bias=False), "edge_weight")
    layer("gcn_unnormalized", pyg.GCNConv(WIDTH, 5, normalize=False), "edge_weight")
    layer("appnp", pyg.APPNP(3, 0.15, dropout=0.5), "edge_weight")

    layer("gat_hubs", pyg.GATConv(WIDTH, 5, 3, dropout=0.5), "", hubs, attend)
    layer("gat_block", pyg.GATConv(WIDTH, 5, 3), "", bipartite, attend_in_block)
    conv = pyg.GATConv(WIDTH, 5, 3, concat=False, edge_dim=EDGE_WIDTH, residual=True)
    layer("gat_edges", conv, "edge_attr", square, attend)
    conv = pyg.GATConv(PAIR, 5, 3, negative_slope=0.1, add_self_loops=False, bias=False)
    layer("gat_pair", conv, "x_dst", bipartite, attend)
    layer("gatv2_pair", pyg.GATv2Conv(PAIR, 5, 3, add_self_loops=False, residual=True), "x_dst", bipartite, attend)
    conv = pyg.GATv2Conv(WIDTH, 5, 3, edge_dim=EDGE_WIDTH, fill_value=0.5, share_weights=True)
    layer("gatv2_edges", conv, "edge_attr", square, attend)
    layer("transformer_pair", pyg.TransformerConv(PAIR, 5, 3, dropout=0.5), "x_dst", bipartite, attend)
    conv = pyg.TransformerConv(WIDTH, 5, 3, concat=False, beta=True, edge_dim=EDGE_WIDTH)
    layer("transformer_edges", conv, "edge_attr", square, attend)
    conv = pyg.TransformerConv(PAIR, 5, 3, bias=False, root_weight=False)
    layer("transformer_bare", conv, "x_dst", bipartite, attend)

    layer("sage_pair", pyg.SAGEConv(PAIR, 5), "x_dst", bipartite)
    layer("sage_max", pyg.SAGEConv(WIDTH, 5, "max", normalize=True, project=True))
    layer("sage_std", pyg.SAGEConv(WIDTH, 5, "std", root_weight=False, bias=False), call=nearly_equal_rows)
    layer("gin", pyg.GINConv(mlp(WIDTH), eps=0.25))
    layer("gine", pyg.GINEConv(mlp(WIDTH), eps=0.25, train_eps=True, edge_dim=EDGE_WIDTH), "edge_attr")
    layer("edge_conv", pyg.EdgeConv(mlp(2 * WIDTH)))
    layer("gin_pair", pyg.GINConv(mlp(3), train_eps=True), "x_dst", bipartite, equal_widths)
    layer("gine_pair", pyg.GINEConv(mlp(3)), "x_dst edge_attr", bipartite, equal_widths)
    layer("edge_conv_pair", pyg.EdgeConv(mlp(6), "mean"), "x_dst", bipartite, equal_widths)
    conv = pyg.GATv2Conv(3, 5, concat=False, add_self_loops=False, bias=False, share_weights=True)
    layer("gatv2_shared_pair", conv, "x_dst", bipartite, equal_widths)
    layer("res_gated_pair", pyg.ResGatedGraphConv(PAIR, 5), "x_dst", bipartite)
    conv = pyg.ResGatedGraphConv(WIDTH, 5, edge_dim=EDGE_WIDTH, root_weight=False, bias=False)
    layer("res_gated_edges", conv, "edge_attr")
    layer("rgcn_bases", pyg.RGCNConv(WIDTH, 5, RELATIONS, num_bases=3), "edge_type")
    layer("rgcn_pair", pyg.RGCNConv(PAIR, 5, RELATIONS, aggr="sum"), "x_dst edge_type", bipartite)

    degrees = torch.tensor([2, 1, 4, 0, 3])
    scalers = ["identity", "amplification", "attenuation"]
    conv = pyg.PNAConv(WIDTH, 5, ["mean", "min", "max", "std"], scalers, degrees, edge_dim=EDGE_WIDTH)
    layer("pna", conv, "edge_attr")
    options = {"towers": 2, "pre_layers": 2, "post_layers": 2, "divide_input": True}
    conv = pyg.PNAConv(6, 6, ["sum", "var"], ["linear", "inverse_linear"], degrees, **options)
    layer("pna_towers", conv, call=lambda module, edges, x: module(x[:, :6].contiguous(), edges))

    layer("layer_norm", pyg.LayerNorm(WIDTH, eps=0.1), call=alone)
    layer("layer_norm_vertex", pyg.LayerNorm(WIDTH, eps=0.1, mode="node"), call=alone)
    layer("layer_norm_graph", pyg.LayerNorm(WIDTH, eps=0.1, affine=False), "", membership, by_graph)
    layer("batch_norm", pyg.BatchNorm(WIDTH), call=alone, training=True)
    layer("batch_norm_untracked", nn.BatchNorm1d(WIDTH, eps=0.1, track_running_stats=False), call=alone)
    layer("pools", nn.Identity(), "", membership, pools)
    layer("losses", nn.Identity(), "target label", square, losses)

    network = nn.Sequential(nn.Linear(2 * WIDTH, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Linear(9, 5), pyg.LayerNorm(5))
    layer("edge_conv_norms", pyg.EdgeConv(network), training=True)
    norms = {"batch": pyg.BatchNorm(2), "whole": pyg.LayerNorm(3), "vertex": pyg.LayerNorm(3, mode="node")}
    layer("dense_axes", Several(norms | {"y": nn.Linear(3, 5)}), call=each_on_two_axes, training=True)
    convs = {
        "y": pyg.GCNConv(3, 2),
        "sage": pyg.SAGEConv(3, 2, normalize=True, project=True),
        "gine": pyg.GINEConv(mlp(3)),
        "gated": pyg.ResGatedGraphConv(3, 2),
    }
    layer("convolution_axes", Several(convs), "edge_attr", call=convolve_two_axes)
    layer("losses_axes", nn.Identity(), "target", call=wider_losses)

    widths = {"a": WIDTH, "b": DST_WIDTH}
    for aggr in ["sum", "mean", "max"]:
        layer(f"hetero_{aggr}", links.hetero_sage(widths, aggr), "x_dst", call=links.on_relations)
    conv = pyg.HGTConv(widths, DST_WIDTH, (list(widths), links.RELATIONS), heads=2)
    layer("hgt", conv, "x_dst", hubs, links.on_relations)
    layer("across", nn.Identity(), "edge_attr", call=links.softmax_across)
    layer("dist_mult", links.Decoder(RELATIONS, WIDTH), "edge_type")
    layer("light_gcn", pyg.LightGCN(WIDTH, 5, 3), "label edge_weight", call=links.light_gcn)


def steps(
    name: str,
    module: nn.Module,
    make_optimizer: Callable[[Iterable[Tensor]], optim.Optimizer],
    clip_norm: float | None = None,
    clip_value: float | None = None,
) -> None:
    """Four steps of regression, on batches of different sizes, and then a run on a fifth."""
    start(name)
    module = save_random_weights(name, module)
    optimizer, clipped = make_optimizer(module.parameters()), set()
    for step in range(5):
        x, target = uniform(6 + step, WIDTH) + 0.5, uniform(6 + step, WIDTH)
        loss = F.mse_loss(module.train(step < 4)(x.double()), target.double())
        keep(f"{name}/{step}", {"x": x, "target": target, "loss": loss})
        if step < 4:
            optimizer.zero_grad()
            loss.backward()
            if clip_value:
                assert step > 0 or any(weight.grad.abs().max() > clip_value for weight in module.parameters())
                nn.utils.clip_grad_value_(module.parameters(), clip_value)
            if clip_norm:
                clipped.add(bool(nn.utils.clip_grad_norm_(module.parameters(), clip_norm) > clip_norm))
            optimizer.step()
    assert not clip_norm or len(clipped) == 2, "the limit should be met in some steps and not in others"
    keep(f"{name}/final", module.state_dict())


class Frozen(nn.Module):
    """Only `trained` gets a gradient other than 0, and `rounded` alone gets one of 0."""

    def __init__(self) -> None:
        super().__init__()
        self.detached, self.unused, self.rounded, self.trained = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        y = self.trained(self.detached(x).detach()) + self.rounded(x).sign()
        return y if self.training else y + self.unused(x)


class Force(nn.Sequential):
    """The gradient of an energy, which the last bias is no part of."""

    def forward(self, x: Tensor) -> Tensor:
        x.requires_grad_()
        return torch.autograd.grad(super().forward(x).sum(), x, create_graph=True)[0]


class NormTwice(pyg.BatchNorm):
    def forward(self, x: Tensor) -> Tensor:
        once = super().forward(two_axes(x))
        return torch.cat([super().forward(once.exp()).flatten(1), x[:, 6:]], 1)


def optimizers() -> None:
    def dense() -> nn.Module:
        return nn.Linear(WIDTH, WIDTH)

    steps("adam", dense(), lambda weights: optim.Adam(weights, 0.1, weight_decay=0.1))
    steps("adam_w", dense(), lambda weights: optim.AdamW(weights, 0.1, betas=(0.8, 0.9), eps=0.01), clip_value=0.1)
    steps("momentum", dense(), lambda weights: optim.SGD(weights, 0.3, momentum=0.9, weight_decay=0.1))
    steps("nesterov", dense(), lambda weights: optim.SGD(weights, 0.3, momentum=0.8, nesterov=True), clip_norm=0.8)
    steps("running_statistics", pyg.BatchNorm(WIDTH, momentum=0.3), lambda weights: optim.SGD(weights, 0.3))
    steps("norm_twice", NormTwice(2, momentum=0.3), lambda weights: optim.SGD(weights, 0.3))
    steps("frozen_adam", Frozen(), lambda weights: optim.Adam(weights, 0.1, weight_decay=0.1))
    steps("frozen_adam_w", Frozen(), lambda weights: optim.AdamW(weights, 0.1))
    steps("frozen_momentum", Frozen(), lambda weights: optim.SGD(weights, 0.3, momentum=0.9, weight_decay=0.1))
    energy = Force(nn.Linear(WIDTH, 4), nn.Tanh(), nn.Linear(4, 1))
    steps("force", energy, lambda weights: optim.Adam(weights, 0.1, weight_decay=0.1))
    start("tables")
    keep("sparse_adam", links.table_steps(lambda weights: optim.SparseAdam(list(weights), 0.1, (0.8, 0.9), 0.01)))
    keep("adagrad", links.table_steps(lambda weights: optim.Adagrad(weights, 0.3, eps=0.01)))


class Stack(nn.Module):
    def __init__(self, convs: list[nn.Module], activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.convs, self.activation = nn.ModuleList(convs), activation

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.convs[1](self.activation(self.convs[0](x, edges)), edges)


class Appnp(nn.Module):
    def __init__(self, lins: list[nn.Module]) -> None:
        super().__init__()
        self.lins, self.propagate = nn.ModuleList(lins), pyg.APPNP(10, 0.1)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.propagate(self.lins[1](self.lins[0](x).relu()), edges)


def models() -> None:
    """The models of `sunstar train --hidden 5 --heads 3`: their logits, and their weights after two plain steps."""
    start("models")
    (edges, _), x, y = square(), uniform(VERTICES, WIDTH), torch.arange(VERTICES) % 3
    masks = {f"{split}_mask": torch.arange(VERTICES) // 5 == at for at, split in enumerate(["train", "val", "test"])}
    np.savez(FOLDER / "graph.npz", edge_index=edges, x=x, y=y, **masks)
    all_models = {
        "gcn": Stack([pyg.GCNConv(WIDTH, 5), pyg.GCNConv(5, 3)], F.relu),
        "gat": Stack([pyg.GATConv(WIDTH, 5, 3), pyg.GATConv(15, 3)], F.elu),
        "gatv2": Stack([pyg.GATv2Conv(WIDTH, 5, 3), pyg.GATv2Conv(15, 3)], F.elu),
        "transformer": Stack([pyg.TransformerConv(WIDTH, 5, 3), pyg.TransformerConv(15, 3)], F.elu),
        "sage": Stack([pyg.SAGEConv(WIDTH, 5), pyg.SAGEConv(5, 3)], F.relu),
        "gin": Stack([pyg.GINConv(mlp(WIDTH, 5, 5)), pyg.GINConv(mlp(5, 5, 3))], F.relu),
        "appnp": Appnp([nn.Linear(WIDTH, 5), nn.Linear(5, 3)]),
    }
    for kind, model in all_models.items():
        name, train = f"model_{kind}", masks["train_mask"]
        start(name)
        model = save_random_weights(name, model)
        keep(name, {"logits": model(x.double(), edges)})
        optimizer = optim.SGD(model.parameters(), 0.1, weight_decay=5e-4)
        for _ in range(2):
            optimizer.zero_grad()
            F.cross_entropy(model(x.double(), edges)[train], y[train]).backward()
            optimizer.step()
        keep(f"{name}/final", model.state_dict())


if __name__ == "__main__":
    torch.set_num_threads(1)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    layers()
    optimizers()
    models()
    start("links")
    keep("links/test", links.ranked_links(FOLDER))
    save_file(EXPECTED, FOLDER / "expected.safetensors")
