"""The peers of `benches/links.py`: link_jobs.py JOB PEER DATA SEED EPOCHS prints one JSON object.

Each has the model and the recipe of `sunstar train`. Its seconds cover training and evaluation, but not reading.
"""

import gzip
import json
import os
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from edge_networks import MALLOC
from torch import Tensor, nn

WIDTH, BASES, HELD_OUT = 64, 30, 0.1
# The tables of the generated graph for HGT, of which the first is predicted.
TABLES = [("user", "buys", "item"), ("user", "visits", "shop"), ("shop", "sells", "item"), ("item", "has", "tag")]
Work = Callable[[], float]


def roc_auc(scores: Tensor, flags: Tensor) -> float:
    negatives = scores[flags == 0].sort().values
    below, up_to = (torch.searchsorted(negatives, scores[flags == 1], right=right) for right in (False, True))
    return float((below + up_to).double().mean() / 2 / len(negatives))


def descend(loss: Tensor, *optimizers: torch.optim.Optimizer) -> None:
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def contrast(there: Tensor, missing: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([there, missing]), torch.cat([torch.ones_like(there), torch.zeros_like(missing)])


def relational_layers(peer: str, edges: Tensor, kinds: Tensor, things: int) -> tuple[nn.ModuleList, list[Any]]:
    """Two R-GCN layers, and what each takes beside the rows."""
    count = int(kinds.max()) + 1
    bases = BASES if count > BASES else None
    if peer == "pyg":
        from torch_geometric.nn import RGCNConv

        order = kinds.argsort(stable=True)
        layers = nn.ModuleList(RGCNConv(WIDTH, WIDTH, count, bases, is_sorted=True) for _ in range(2))
        return layers, [None, edges[:, order], kinds[order]]
    import dgl

    edges, kinds = edges[:, kinds.argsort(stable=True)], kinds.sort().values
    groups = edges[1] * count + kinds
    layers = nn.ModuleList(dgl.nn.RelGraphConv(WIDTH, WIDTH, count, bases and "basis", bases) for _ in range(2))
    return layers, [dgl.graph((edges[0], edges[1]), num_nodes=things), kinds, 1 / groups.bincount()[groups, None]]


def triples(peer: str, folder: Path, epochs: int) -> Work:
    things, names = dict[str, int](), dict[str, int]()

    def read(part: str) -> Tensor:
        rows = (line.split("\t") for line in (folder / f"{part}.txt").read_text().splitlines())
        pairs = (zip([things, names, things], row, strict=True) for row in rows)
        return torch.tensor([[ids.setdefault(text, len(ids)) for ids, text in pair] for pair in pairs])

    train, valid, test = map(read, ["train", "valid", "test"])
    (heads, kinds, tails), count = train.T, len(things)
    edges = torch.stack([torch.cat([heads, tails]), torch.cat([tails, heads])])
    layers, (graph, *others) = relational_layers(peer, edges, torch.cat([kinds, kinds + len(names)]), count)
    table = nn.Parameter(0.1 * torch.randn(count, WIDTH))
    rows = nn.Parameter(nn.init.xavier_uniform_(torch.empty(len(names), WIDTH)))
    known: dict[tuple[int, int, int], list[int]] = {}
    for head, kind, tail in torch.cat([train, valid, test]).tolist():
        known.setdefault((0, head, kind), []).append(tail)
        known.setdefault((2, tail, kind), []).append(head)

    def embed() -> Any:
        def apply(layer: nn.Module, h: Tensor) -> Any:
            return layer(h, *others) if graph is None else layer(graph, h, *others, presorted=True)

        return apply(layers[1], apply(layers[0], table).relu())

    def reciprocal_ranks(h: Tensor, part: Tensor) -> Iterator[Tensor]:
        for chunk, end in ((chunk, end) for chunk in part.split(128) for end in (0, 2)):
            scores = (h[chunk[:, end]] * rows[chunk[:, 1]]) @ h.T
            own = scores.gather(1, chunk[:, 2 - end, None])
            for row, triple in zip(scores, chunk.tolist(), strict=True):
                row[known[end, triple[end], triple[1]]] = -torch.inf
            yield 1 / (1 + (scores > own).sum(1))

    def work() -> float:
        optimizer = torch.optim.Adam([table, rows, *layers.parameters()], 0.01)
        for _ in range(epochs):
            h, others, at_head = embed(), torch.randint(count, heads.shape), torch.rand(len(heads)) < 0.5
            ends = [(heads, tails), (others.where(at_head, heads), tails.where(at_head, others))]
            each = [(h.index_select(0, u) * rows.index_select(0, kinds) * h.index_select(0, v)).sum(1) for u, v in ends]
            descend(F.binary_cross_entropy_with_logits(*contrast(*each)), optimizer)
        with torch.no_grad():
            h = embed()
            return [float(torch.cat(list(reciprocal_ranks(h, part))).mean()) for part in (valid, test)][1]

    return work


def friends(_: str, path: Path, epochs: int) -> Work:
    import dgl

    pairs = torch.tensor(np.loadtxt(path, dtype=np.int64, skiprows=1)) - 1
    pairs = pairs[torch.randperm(len(pairs))]
    pairs = pairs.where(torch.rand(len(pairs), 1) < 0.5, pairs.flip(1))
    count, kept = int(pairs.max()) + 1, int(len(pairs) * (1 - HELD_OUT))
    graph = dgl.graph(tuple(torch.cat([pairs[:kept], pairs[:kept].flip(1)]).T), num_nodes=count)
    table = nn.Embedding.from_pretrained(0.1 * torch.randn(count, WIDTH), freeze=False, sparse=True)
    layers = nn.ModuleList(dgl.nn.SAGEConv(WIDTH, WIDTH, "mean") for _ in range(2))
    # As PyG's layer starts, and so Sunstar's. DGL's own weights start 2.4 times as large.
    for linear in (linear for layer in layers for linear in (layer.fc_self, layer.fc_neigh)):
        linear.reset_parameters()
    sampler = dgl.dataloading.NeighborSampler([10, 10])

    def scored(links: Tensor, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        ends = torch.cat([links, torch.randint(count, (len(links), 1))], 1)
        targets, places = ends.unique(return_inverse=True)
        vertices, _, blocks = sampler.sample(graph, targets, exclude_eids=hidden)
        h = layers[1](blocks[1], layers[0](blocks[0], table(vertices)).relu())
        u, v, other = (h.index_select(0, column) for column in places.T)
        return contrast((u * v).sum(1), (u * other).sum(1))

    def work() -> float:
        optimizers = torch.optim.SparseAdam([table.weight], 0.005), torch.optim.Adam(layers.parameters(), 0.005)
        for batch in (batch for _ in range(epochs) for batch in torch.randperm(kept).split(1024)):
            loss = F.binary_cross_entropy_with_logits(*scored(pairs[batch], torch.cat([batch, batch + kept])))
            descend(loss, *optimizers)
        with torch.no_grad():
            parts = [torch.cat([part, part.flip(1)]).split(4096) for part in pairs[kept:].chunk(2)]
            found = [zip(*(scored(chunk, None) for chunk in part), strict=True) for part in parts]
            return [roc_auc(*map(torch.cat, part)) for part in found][1]

    return work


def molecules(_: str, folder: Path, epochs: int) -> Work:
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import GINEConv, global_mean_pool

    def read(name: str) -> Tensor:
        return torch.tensor(np.loadtxt(gzip.open(folder / f"{name}.csv.gz"), np.int64, delimiter=","))

    def encoded(table: Tensor) -> Tensor:
        return torch.cat([F.one_hot(own) if own.max() > 1 else own[:, None] for own in table.T], 1).float()

    sizes, counts = read("raw/num-node-list").tolist(), read("raw/num-edge-list").tolist()
    x, e = encoded(read("raw/node-feat")), encoded(read("raw/edge-feat"))
    each = zip(x.split(sizes), read("raw/edge").split(counts), e.split(counts), read("raw/graph-label"), strict=True)
    graphs = [Data(x, torch.cat([pairs, pairs.flip(1)]).T, e.repeat(2, 1), y[None]) for x, pairs, e, y in each]
    train, valid, test = ([graphs[at] for at in read(f"split/scaffold/{part}")] for part in ("train", "valid", "test"))
    networks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)) for _ in range(3))
    convs = nn.ModuleList(GINEConv(network, edge_dim=e.shape[1]) for network in networks)
    norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in range(3))
    model = nn.ModuleList([nn.Linear(x.shape[1], WIDTH), convs, norms, nn.Linear(WIDTH, 2)])

    def logits(batch: Any) -> Any:
        h = model[0](batch.x)
        for conv, norm in zip(convs, norms, strict=True):
            h = norm(conv(h, batch.edge_index, batch.edge_attr)).relu()
        return model[3](global_mean_pool(h, batch.batch))

    def work() -> float:
        optimizer, loader = torch.optim.Adam(model.parameters(), 0.001), DataLoader(train, 32, shuffle=True)
        for batch in (batch for _ in range(epochs) for batch in loader):
            descend(F.cross_entropy(logits(batch), batch.y), optimizer)
        model.eval()
        with torch.no_grad():
            whole = [next(iter(DataLoader(part, len(part)))) for part in (valid, test)]
            return [roc_auc(logits(batch).diff()[:, 0], batch.y) for batch in whole][1]

    return work


def transformer(_: str, folder: Path, steps: int) -> Work:
    """PyG's layer on DGL's samples, since PyG's own sampler needs another package."""
    import dgl
    from torch_geometric.nn import HGTConv

    data = {name: torch.tensor(array) for name, array in np.load(folder / "arrays.npz").items()}
    relations = {(src, name, dst): tuple(data[name].T) for src, name, dst in TABLES}
    relations |= {(dst, f"{name}_back", src): ends[::-1] for (src, name, dst), ends in relations.items()}
    sets = sorted({src for src, _, _ in relations})
    graph = dgl.heterograph(relations, {name: len(data[name]) for name in sets})
    lins = nn.ModuleDict({name: nn.Linear(data[name].shape[1], WIDTH) for name in sets})
    convs = nn.ModuleList(HGTConv(WIDTH, WIDTH, (sets, list(relations)), 4) for _ in range(2))
    sampler, optimizer = (
        dgl.dataloading.NeighborSampler([5, 5]),
        torch.optim.Adam([*lins.parameters(), *convs.parameters()]),
    )

    def step() -> None:
        batch = torch.randint(len(data["buys"]), (256,))
        users, u = data["buys"][batch, 0].unique(return_inverse=True)
        items, v = torch.stack([data["buys"][batch, 1], torch.randint(len(data["item"]), (256,))]).unique(
            return_inverse=True
        )
        vertices, _, blocks = sampler.sample(graph, {"user": users, "item": items}, {"buys": batch, "buys_back": batch})
        h = {name: lins[name](data[name][vertices[name]]) for name in sets}
        for layer, (conv, block) in enumerate(zip(convs, blocks, strict=True)):
            h = {name: F.elu(rows) if layer else rows for name, rows in h.items()}
            h = conv(h, {key: torch.stack(block.edges(etype=key)) for key in relations})
            h = {name: rows[: block.num_dst_nodes(name)] for name, rows in h.items()}
        descend(F.binary_cross_entropy_with_logits(*contrast(*(h["user"][u] * h["item"][v]).sum(2))), optimizer)

    return repeated(step, steps)


def table(_: str, rows: Path, steps: int) -> Work:
    """As `benches/tables.rs`."""
    embedding = nn.Embedding(int(str(rows)), WIDTH, sparse=True)
    optimizer = torch.optim.SparseAdam([embedding.weight], 0.01)

    def step() -> None:
        descend(embedding(torch.randint(embedding.num_embeddings, (50_000,))).square().sum(1).mean(), optimizer)

    return repeated(step, steps)


def repeated(step: Callable[[], None], count: int) -> Work:
    """So many steps after one that warms up. The figure is their median in milliseconds."""
    step()
    return lambda: float(np.median(timeit.repeat(step, number=1, repeat=count)) * 1e3)


if __name__ == "__main__":
    if os.environ.get("GLIBC_TUNABLES") != MALLOC["tuned"]:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": MALLOC["tuned"]})
    job, peer, path, seed, epochs = sys.argv[1:]
    torch.manual_seed(int(seed))
    jobs = {job.__name__: job for job in (triples, friends, molecules, transformer, table)}
    prepared = jobs[job](peer, Path(path), int(epochs))
    began = time.perf_counter()
    print(json.dumps({"figure": prepared(), "seconds": time.perf_counter() - began}))
