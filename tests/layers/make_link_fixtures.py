"""The part of `make_fixtures.py` that is about several relations, links and sparse tables."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from safetensors.torch import save_model
from torch import Tensor, nn, optim
from torch_geometric import nn as pyg
from torch_geometric.metrics import LinkPredNDCG, LinkPredRecall
from torch_geometric.utils import remove_self_loops, softmax

Outputs = dict[str, Tensor]
RELATIONS = [("a", "to", "b"), ("b", "back", "b"), ("b", "on", "a")]
THINGS, KINDS = 30, 3


def on_relations(module: nn.Module, edges: Tensor, x: Tensor, x_dst: Tensor) -> Outputs:
    each = [edges, edges.flip(0), remove_self_loops(edges)[0]]
    found = module({"a": x, "b": x_dst}, dict(zip(RELATIONS, each, strict=True)))
    return {"y": found["b"], "a": found["a"]}


def hetero_sage(widths: dict[str, int], aggr: str) -> nn.Module:
    return pyg.HeteroConv({key: pyg.SAGEConv((widths[key[0]], widths[key[2]]), 5) for key in RELATIONS}, aggr)


def softmax_across(module: nn.Module, edges: Tensor, x: Tensor, edge_attr: Tensor) -> Outputs:
    """Scores of up to 200, which overflow a plain exponential, in a set of edges and in its reverse."""
    scores = torch.cat([edge_attr * torch.tensor([1, 5, 200]), x[edges[1], :3]])
    first, second = softmax(scores, torch.cat([edges[1], edges[0]])).chunk(2)
    return {"y": first, "second": second}


class Decoder(nn.Module):
    """PyG's DistMult, on rows that are given to it."""

    def __init__(self, relations: int, width: int) -> None:
        super().__init__()
        self.rel_emb = nn.Embedding(relations, width)

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.rel_emb.weight)

    def forward(self, x: Tensor, edges: Tensor, edge_type: Tensor) -> Tensor:
        model = pyg.DistMult(len(x), *self.rel_emb.weight.shape)
        weights = {"node_emb.weight": x, "rel_emb.weight": self.rel_emb.weight}
        return torch.func.functional_call(model, weights, (edges[0], edge_type, edges[1]))[:, None]


def light_gcn(module: nn.Module, edges: Tensor, x: Tensor, label: Tensor, edge_weight: Tensor) -> Outputs:
    module.add_self_loops = False
    table = {"embedding.weight": module.embedding.weight[label]}
    scores = torch.func.functional_call(module, table, (edges, None, edge_weight))
    return {"y": scores[:, None] + x[edges[0], :1]}


def table_steps(make_optimizer: Callable[[Iterable[Tensor]], optim.Optimizer]) -> Outputs:
    """Five steps that each use a few of twelve rows, some twice, by two lists of ids."""
    table = nn.Embedding(12, 3, sparse=True)
    found = {"first": table.weight.detach().clone()}
    optimizer = make_optimizer(table.double().parameters())
    for step in range(5):
        left, right = torch.randint(10, (2, 2 + step))
        optimizer.zero_grad()
        (table(left) * table(right).sin()).sum().backward()
        optimizer.step()
        found |= {f"{step}/left": left, f"{step}/right": right}
    return found | {"last": table.weight}


def write_triples(folder: Path) -> list[Tensor]:
    """Distinct triples with no loops, in three parts, of which the first names every thing and kind."""
    every = torch.cartesian_prod(torch.arange(THINGS), torch.arange(KINDS), torch.arange(THINGS))
    every = every[(every[:, 2] - every[:, 0]) % THINGS > 1]
    ring = torch.stack([torch.arange(THINGS), torch.arange(THINGS) % KINDS, torch.arange(1, THINGS + 1) % THINGS], 1)
    parts = list(torch.cat([ring, every[torch.randperm(len(every))[:250]]]).split([200, 40, 40]))
    folder.mkdir()
    for name, part in zip(["train", "valid", "test"], parts, strict=True):
        (folder / f"{name}.txt").write_text("".join(f"{u}\tr{kind}\t{v}\n" for u, kind, v in part.tolist()))
    return parts


def ranked_links(folder: Path) -> Outputs:
    """The command's figures of the test, for random weights of `rgcn` and of `lightgcn`."""
    train, valid, test = write_triples(folder / "triples")
    edges = torch.cat([train[:, [0, 2]], train[:, [2, 0]]]).T
    convs = nn.ModuleList(pyg.RGCNConv(6, 6, 2 * KINDS) for _ in range(2))
    model = nn.ModuleDict({"embedding": nn.Embedding(THINGS, 6), "convs": convs, "decoder": Decoder(KINDS, 6)})
    save_model(model, folder / "model_rgcn.safetensors")
    kinds = torch.cat([train[:, 1], train[:, 1] + KINDS])
    h = convs[1](convs[0](model.embedding.weight, edges, kinds).relu(), edges, kinds)
    known, ranks = {tuple(triple) for triple in torch.cat([train, valid, test]).tolist()}, []
    for triple, end in ((triple, end) for triple in test.tolist() for end in (0, 2)):
        others = [[*triple[:end], thing, *triple[end + 1 :]] for thing in range(THINGS)]
        rivals = torch.tensor([triple] + [other for other in others if tuple(other) not in known])
        scores = model.decoder(h, rivals[:, [0, 2]].T, rivals[:, 1])
        ranks.append(1 + int((scores > scores[0]).sum()))
    found = {"mrr": (1 / torch.tensor(ranks)).mean()}
    found |= {f"hits_at_{k}": (torch.tensor(ranks) <= k).float().mean() for k in (1, 3, 10)}

    light = pyg.LightGCN(THINGS, 6, 2)
    save_model(light, folder / "model_lightgcn.safetensors")
    h = light.get_embedding(edges)
    scores = (h @ h.T).fill_diagonal_(-torch.inf)
    seen, wanted = (part[part[:, 1] == 0][:, [0, 2]].T for part in (torch.cat([train, valid]), test))
    scores[seen[0], seen[1]] = -torch.inf
    for name, metric in {"recall_at_5": LinkPredRecall(5), "ndcg_at_5": LinkPredNDCG(5)}.items():
        metric.update(scores.topk(5).indices, wanted)
        found[name] = metric.compute()
    return found
