"""Trains an accelerated GraphSAGE on sampled batches with two workers of Ray Train, and survives the loss of one.

    python ray_train.py FOLDER

It starts a fresh local Ray. Ray contacts cloud-metadata addresses and public DNS by default, so docs/python.md shows
how to run it with no network.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import ray
import ray.train
import ray.train.torch
import sunstar
import torch
from torch import Tensor
from torch_geometric.nn import GraphSAGE

VERTICES, DEGREE, FEATURES, CLASSES = 4000, 12, 32, 4
BATCH, FANOUT, STEPS, CHECKPOINT_EVERY = 256, 6, 12, 3


def data() -> tuple[Tensor, Tensor, Tensor]:
    """Features, classes, and each vertex's neighbours, which are of its own class."""
    draws = torch.Generator().manual_seed(0)
    y = torch.arange(VERTICES) % CLASSES
    neighbours = torch.randint(VERTICES // CLASSES, (VERTICES, DEGREE), generator=draws) * CLASSES + y[:, None]
    return torch.randn(VERTICES, FEATURES, generator=draws) + torch.eye(FEATURES)[y], y, neighbours


def sample(neighbours: Tensor, number: int) -> tuple[Tensor, Tensor, Tensor]:
    """A batch's vertices, its edges and its targets. It follows from its number, which is the sampler's whole state."""
    draws = torch.Generator().manual_seed(number)
    frontier, hops = torch.randperm(VERTICES, generator=draws)[:BATCH], []
    for _ in range(2):
        sources = neighbours[frontier].gather(1, torch.randint(DEGREE, (len(frontier), FANOUT), generator=draws))
        hops.append(torch.stack([sources.flatten(), frontier.repeat_interleave(FANOUT)]))
        frontier = sources.unique()
    vertices, edge_index = torch.cat(hops, 1).unique(return_inverse=True)
    return vertices, edge_index, edge_index[1, : BATCH * FANOUT : FANOUT]


def work(after_step: Callable[[int], None]) -> None:
    context, (x, y, neighbours) = ray.train.get_context(), data()
    rank, workers = context.get_world_rank(), context.get_world_size()
    torch.manual_seed(rank)
    network = sunstar.accelerate(GraphSAGE(FEATURES, 32, 2, CLASSES, dropout=0.2), min_edges=0)
    model = ray.train.torch.prepare_model(network)
    optimizer, first = torch.optim.Adam(model.parameters(), 0.01), 0
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            saved = torch.load(Path(folder) / f"{rank}.pt")
        network.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        torch.set_rng_state(saved["generator"])
        first = saved["steps"]

    for step in range(first, STEPS):
        vertices, edge_index, targets = sample(neighbours, step * workers + rank)
        loss = torch.nn.functional.cross_entropy(model(x[vertices], edge_index)[targets], y[vertices[targets]])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if (step + 1) % CHECKPOINT_EVERY == 0:
            # Each worker has a generator of its own, so each writes its file into the checkpoint.
            state = {"model": network.state_dict(), "optimizer": optimizer.state_dict()}
            with tempfile.TemporaryDirectory() as folder:
                torch.save(state | {"generator": torch.get_rng_state(), "steps": step + 1}, Path(folder) / f"{rank}.pt")
                ray.train.report({"loss": loss.item()}, checkpoint=ray.train.Checkpoint.from_directory(folder))
        after_step(step)


def train(folder: Path, after_step: Callable[[int], None] = lambda _: None) -> ray.train.Result:
    failures = ray.train.FailureConfig(max_failures=1)
    run = ray.train.RunConfig(name=folder.name, storage_path=str(folder.resolve().parent), failure_config=failures)
    scaling = ray.train.ScalingConfig(num_workers=2)
    return ray.train.torch.TorchTrainer(lambda: work(after_step), scaling_config=scaling, run_config=run).fit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where checkpoints go")
    destination = parser.parse_args().folder
    ray.init(address="local", num_cpus=2, include_dashboard=False)
    print(train(destination).metrics)
