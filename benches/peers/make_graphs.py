#!/usr/bin/env python3
"""Write seeded synthetic node-classification data sets, one .npz file each.

Keys: edge_index (int64 [2, E], sources then destinations), x (float32 [N, F]),
y (int64 [N]) and train_mask, val_mask, test_mask (bool [N]). Graphs are
symmetric, without self loops or duplicates, and have heavy-tailed degrees.
Classes are planted communities. Vertex ids and edge order carry no locality.
"""

import argparse
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ids: TypeAlias = NDArray[np.int64]


class Shape(NamedTuple):
    vertices: int
    edges: int  # directed, so twice the number of connected pairs
    features: int
    classes: int
    hub_share: float = 0.0  # share of the edges that touch one single vertex


SHAPES = {
    "tiny": Shape(300, 3_000, 16, 4),
    "cora-like": Shape(2_708, 10_556, 1_433, 7),
    "pubmed-like": Shape(19_717, 88_648, 500, 3),
    "arxiv-like": Shape(169_343, 2_315_598, 128, 40),
    "reddit-like": Shape(23_296, 5_000_000, 602, 41),
    "hub": Shape(100_000, 1_000_000, 128, 16, hub_share=0.1),
    "million": Shape(1_000_000, 16_000_000, 64, 16),
    "arxiv-times-ten": Shape(1_693_430, 23_155_980, 128, 40),
}
HOMOPHILY = 0.7  # chance that a drawn pair is confined to one community
TAIL = 2.5  # exponent of the power law of expected degrees
SIGNAL = 1.5  # length of a class centre; the noise is 1 per feature


def draw_pairs(shape: Shape, labels: Ids, rng: np.random.Generator) -> Ids:
    """Draw distinct unordered pairs, coded as low * N + high. Labels are sorted."""
    n = shape.vertices
    weights = rng.permutation(np.arange(1, n + 1) ** (-1 / (TAIL - 1)))
    mass = np.concatenate([[0.0], np.cumsum(weights)])
    bounds = mass[np.searchsorted(labels, np.arange(shape.classes + 1))]

    def vertex_at(points: NDArray[np.float64]) -> Ids:
        return np.minimum(np.searchsorted(mass, points, side="right"), n) - 1

    spokes = int(shape.edges * shape.hub_share) // 2
    pairs = 1 + rng.choice(n - 1, spokes, replace=False)  # vertex 0 is the hub
    while (missing := shape.edges // 2 - len(pairs)) > 0:
        count = 2 * missing + 1000
        u = vertex_at(np.sort(rng.uniform(0, mass[-1], count)))
        inside = rng.random(count) < HOMOPHILY
        low = np.where(inside, bounds[labels[u]], 0)
        high = np.where(inside, bounds[labels[u] + 1], mass[-1])
        v = vertex_at(rng.uniform(low, high))
        drawn = np.sort((np.minimum(u, v) * n + np.maximum(u, v))[u != v])
        drawn = drawn[np.diff(drawn, prepend=-1) != 0]  # much faster than np.unique
        fresh = np.setdiff1d(drawn, pairs, assume_unique=True)
        pairs = np.concatenate([pairs, rng.permutation(fresh)[:missing]])
    return pairs


def write(path: Path, shape: Shape, seed: int) -> None:
    rng = np.random.default_rng(seed)
    n = shape.vertices
    labels = np.sort(rng.integers(shape.classes, size=n))
    u, v = np.divmod(draw_pairs(shape, labels, rng), n)
    new_id = rng.permutation(n)
    edges = new_id[np.block([[u, v], [v, u]])]
    edges = edges.take(rng.permutation(shape.edges), axis=1)
    y = labels[np.argsort(new_id)]
    centres = rng.standard_normal((shape.classes, shape.features), dtype=np.float32)
    centres *= SIGNAL / np.linalg.norm(centres, axis=1, keepdims=True)
    x = centres[y] + rng.standard_normal((n, shape.features), dtype=np.float32)
    split = rng.random(n)
    np.savez(
        path,
        edge_index=edges,
        x=x,
        y=y,
        train_mask=split < 0.6,
        val_mask=(split >= 0.6) & (split < 0.8),
        test_mask=split >= 0.8,
    )
    degree = np.bincount(edges[1], minlength=n)
    print(
        f"{path}: {n} vertices, {shape.edges} edges, degree median "
        f"{np.median(degree):.0f}, max {degree.max()}, {np.sum(degree == 0)} isolated"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write NAME.npz")
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        write(args.folder / f"{name}.npz", SHAPES[name], args.seed)


if __name__ == "__main__":
    main()
