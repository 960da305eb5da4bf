#!/usr/bin/env python3
"""Times builds of the `sunstar` command against each other, by turns, on an idle machine.

Each figure is a ratio to the first build's. Noise only adds time, so a build's time is its best round.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ATTENTION, SUMS = "--hidden 8 --dropout 0 --epochs 8", "--hidden 64 --dropout 0 --epochs 10"
CASES = [
    ("arxiv-like", f"gat {ATTENTION}"),
    ("hub", f"gat {ATTENTION}"),
    ("reddit-like", f"gat {ATTENTION}"),
    ("arxiv-like", f"gatv2 {ATTENTION}"),
    ("arxiv-like", f"transformer {ATTENTION}"),
    ("arxiv-like", f"gcn {SUMS}"),
    ("arxiv-like", f"sage {SUMS}"),
    ("arxiv-like", f"gin {SUMS}"),
    ("cora-like", "gcn --epochs 200"),
    ("cora-like", "gat --epochs 200"),
]


def run(build: Path, data: Path, flags: str, cache: str) -> tuple[float, float, float]:
    """An epoch's milliseconds, the peak memory, and the milliseconds until the first step can begin."""
    command = [build, "train", "--device", "cpu", "--eval-every", "0", "--json", "--data", data, "--model"]
    environment, began = os.environ | {"SUNSTAR_CACHE": cache}, time.perf_counter()
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen([*map(str, command), *flags.split()], stdout=pipe, stderr=quiet, env=environment) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{build} failed on {flags} after {time.perf_counter() - began:.0f} s")
    report = json.loads(output)
    return statistics.median(report["epoch_ms"][2:]), usage.ru_maxrss, report["compile_ms"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", type=Path, help="a folder that peers/make_graphs.py has filled")
    parser.add_argument("builds", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a word that a case must have")
    args = parser.parse_args()
    print(
        "| case | build | epoch, ms | ratio | peak memory | cold compile | warm compile |\n|---|---|--:|--:|--:|--:|--:|"
    )
    for graph, flags in CASES:
        name = f"{flags.split()[0]} on {graph}"
        if args.only not in name:
            continue
        with tempfile.TemporaryDirectory() as cache:
            rounds = [
                [
                    run(build, args.graphs / f"{graph}.npz", flags, f"{cache}/{at}")
                    for at, build in enumerate(args.builds)
                ]
                for _ in range(1 + args.rounds)
            ]
        figures = []
        for cold, *warm in zip(*rounds, strict=True):
            epoch, memory, compiling = map(min, zip(*warm, strict=True))
            figures.append((epoch, memory, cold[2], compiling))
        for build, own in zip(args.builds, figures, strict=True):
            ratios = " | ".join(f"{ours / first:.3f}" for ours, first in zip(own, figures[0], strict=True))
            print(f"| {name} | {build.name} | {own[0]:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
