#!/usr/bin/env python3
"""Sets Sunstar's training steps of five edge networks beside PyTorch's, by turns. Run it with the peers' Python.

It checks the gradients, and measures a step's time and the peak memory for each added edge.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

sys.path.append(str(Path(__file__).with_name("peers")))
import edge_networks as peer

# Of the largest element of a weight's gradient, against PyTorch's in f64.
TOLERANCE = 2e-3


def run(command: list[object], **environment: str) -> dict[str, Any]:
    """The JSON that a command prints."""
    return dict(json.loads(subprocess.check_output(list(map(str, command)), env=os.environ | environment)))


def check_gradients(build: Path, name: str, folder: Path) -> float:
    run([build, name, folder, "--gradients", folder / "gradients"])
    ours, (model, g, data) = load_file(folder / "gradients"), peer.load(name, folder, torch.float64)
    names, weights = zip(*model.named_parameters(), strict=True)
    theirs = torch.autograd.grad(model(g, data), weights, allow_unused=True)
    pairs = [(ours[key], true) for key, true in zip(names, theirs, strict=True) if true is not None and true.any()]
    worst = max(((own - true).abs().max() / true.abs().max()).item() for own, true in pairs)
    if not worst <= TOLERANCE:
        sys.exit(f"{name}: a gradient differs by {worst:.2g} of its largest element")
    return float(worst)


def measure(build: Path, name: str, scratch: Path, args: argparse.Namespace) -> list[str]:
    usual, dense = scratch / name, scratch / f"{name}-dense"
    added = peer.make(name, dense, 0, density=2) - peer.make(name, usual, 0)
    first = run([build, name, usual, "--steps", 1], SUNSTAR_CACHE=str(scratch / f"{name}-cache"))["step_ms"][0]
    error = check_gradients(build, name, usual)
    times: dict[str, list[float]] = {"torch": [], "": [], "0": []}
    for _ in range(args.rounds):
        times["torch"].append(run([sys.executable, peer.__file__, name, usual, "time", *args.peer])["median_ms"])
        for budget in ("", "0"):
            times[budget].append(statistics.median(run([build, name, usual], SUNSTAR_MEMORY=budget)["step_ms"][2:]))
    theirs, ours, least = map(min, times.values())
    small, large = (run([build, name, folder, "--steps", 3], SUNSTAR_MEMORY="0")["rss"] for folder in (usual, dense))
    figures = [f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}", f"{least / ours:.2f}"]
    return [name, *figures, f"{(large - small) / added:.0f}", f"{first / 1000:.1f}", f"{error:.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the program that `cargo bench --bench networks --no-run` names")
    parser.add_argument("--models", nargs="+", choices=peer.MODELS, default=list(peer.MODELS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peer", action="append", default=[], help="a flag for PyTorch's side, as in --peer=--split")
    args = parser.parse_args()
    print("| model | ms | PyTorch, ms | ratio | time at budget 0 | bytes an edge | first step, s | gradients' error |")
    print("|---|" + "--:|" * 7)
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models:
            print("|", " | ".join(measure(args.build, name, Path(scratch), args)), "|", flush=True)


if __name__ == "__main__":
    main()
