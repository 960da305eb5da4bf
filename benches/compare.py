"""Run Sunstar and its peers by turns on the same models, and write docs/benchmarks.md and its chart.

Each part replaces its own section of the page, so parts can be run alone.
"""

import argparse
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/benchmarks.md"
Report = dict[str, Any]


class Case(NamedTuple):
    model: str
    graph: str
    target: float
    peers: Sequence[str]
    dropout: float = 0.0


ATTENTION = ("pyg", "dgl")
SUMS = ("pyg-csr", "dgl")
CASES = [
    Case("gat", "arxiv-like", 8, ATTENTION),
    Case("gat", "hub", 7, ATTENTION),
    Case("gat", "reddit-like", 12, ATTENTION),
    Case("gatv2", "arxiv-like", 7, ATTENTION),
    Case("gcn", "arxiv-like", 2.5, SUMS),
    Case("sage", "arxiv-like", 2.5, SUMS),
    Case("gin", "arxiv-like", 2.5, SUMS),
    Case("gcn", "arxiv-like", 1.15, ("torch-bag",)),
    Case("gcn", "cora", 3, ("pyg", *SUMS), 0.5),
    Case("gat", "cora", 3, ("pyg", "dgl"), 0.6),
]
# The data, the flags, how many seeds, and PyG's mean over ten with the same recipe.
ACCURACIES = [
    ("cora", "--model gcn", 10, "81.6"),
    ("cora", "--model gat", 10, "81.7"),
    ("cora", "--model appnp", 10, "82.7"),
    ("citeseer", "--model gcn", 10, "70.8"),
    ("citeseer", "--model gat", 10, "69.9"),
    ("cora", "--model gcn --dtype bf16", 10, ""),
    ("cora", "--model gat --dtype bf16", 10, ""),
    ("cora", "--model sage", 10, ""),
    ("cora", "--model sage --fanout 10,25", 10, ""),
    ("arxiv-like", "--model sage --epochs 100", 2, ""),
    ("arxiv-like", "--model sage --fanout 10,25 --epochs 3", 2, ""),
]


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.folder = args, args.folder
        self.scratch = tempfile.TemporaryDirectory()

    def data(self, graph: str) -> str:
        return str(self.folder / f"data/{graph}.npz")

    def run(self, command: Sequence[object], **environment: str) -> Report:
        """The JSON that a command prints, with its wall time and peak memory."""
        environment |= {"OMP_NUM_THREADS": str(self.args.threads), "DGLBACKEND": "pytorch", "PYTHONWARNINGS": "ignore"}
        start = time.perf_counter()
        with subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, env=os.environ | environment, cwd=ROOT
        ) as process:
            output = process.stdout.read() if process.stdout else b""
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {command}")
        return {"wall_s": time.perf_counter() - start, "rss_mib": usage.ru_maxrss / 1024} | dict(
            json.loads(output.splitlines()[-1])
        )

    def python(self, peer: str, script: str, *args: object) -> Report:
        return self.run(
            [self.folder / f"{'dgl' if peer == 'dgl' else 'pyg'}/bin/python", f"benches/peers/{script}.py", *args]
        )

    def cargo_bench(self, name: str, *args: object) -> Report:
        with tempfile.TemporaryDirectory() as cache:
            return self.run(["cargo", "bench", "--quiet", "--bench", name, "--", *args], SUNSTAR_CACHE=cache)

    def ours(
        self,
        model: str,
        graph: str,
        epochs: int,
        *flags: object,
        dropout: float = 0,
        threads: int = 0,
        **environment: str,
    ) -> Report:
        shape = [
            "--model",
            model,
            "--hidden",
            8 if model in ("gat", "gatv2", "transformer") else 64,
            "--activation",
            "relu",
        ]
        recipe = ["--lr", 0.01, "--weight-decay", 0, "--dropout", dropout, "--epochs", epochs, "--eval-every", 0]
        where = ["--device", "cpu", "--threads", threads or self.args.threads, "--data", self.data(graph), "--json"]
        report = self.run(["target/release/sunstar", "train", *shape, *recipe, *where, *flags], **environment)
        return report | {"median_ms": statistics.median(report["epoch_ms"][2:] or [math.nan])}

    def peer(self, peer: str, model: str, graph: str, *flags: object) -> Report:
        return self.python(
            peer,
            "time_peer",
            "--peer",
            peer,
            "--model",
            model,
            "--data",
            self.data(graph),
            "--threads",
            self.args.threads,
            *flags,
        )


def table(header: str, rows: Sequence[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return (
            f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}" if isinstance(value, float) else str(value)
        )

    lines = [header, "|".join(["---"] * (header.count("|") + 1)), *(" | ".join(map(cell, row)) for row in rows)]
    return "".join(f"| {line} |\n" for line in lines) + "\n"


def check_losses(peer: Report, ours: Report) -> None:
    """From the same weights, three steps must give the same losses: that covers the gradients and Adam too."""
    if not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(peer["loss"][:3], ours["loss"][:3], strict=True)):
        sys.exit(f"{peer['peer']} computes {peer['loss'][:3]} for {peer['model']}, and Sunstar {ours['loss'][:3]}")


def epochs(bench: Bench) -> str:
    rows, bars, weights = [], [], Path(bench.scratch.name) / "start.safetensors"
    for model, graph, target, peers, dropout in (case for case in CASES if Path(bench.data(case.graph)).exists()):
        with tempfile.TemporaryDirectory() as cache:
            cold = bench.ours(model, graph, 0, "--save", weights, dropout=dropout, SUNSTAR_CACHE=cache)
        count, times = 100 if dropout else 10, {peer: list[float]() for peer in (*peers, "ours")}
        for peer in [peer for peer in peers if peer not in bench.args.skip] * bench.args.rounds:
            theirs = bench.peer(
                peer,
                model,
                graph,
                "--weights",
                weights,
                "--dropout",
                dropout,
                "--warmup",
                2,
                "--epochs",
                count,
                "--seconds",
                3,
            )
            ours = bench.ours(model, graph, count, dropout=dropout)
            if dropout:
                check_losses(
                    bench.peer(peer, model, graph, "--weights", weights, "--epochs", 1), bench.ours(model, graph, 3)
                )
            else:
                check_losses(theirs, ours)
            times[peer].append(theirs["median_ms"])
            times["ours"].append(ours["median_ms"])
        medians = {side: statistics.median(values) for side, values in times.items() if values}
        own = medians.pop("ours")
        ratio, others = min(medians.values()) / own, ", ".join(f"{peer} {ms:,.0f}" for peer, ms in medians.items())
        rows.append([model, graph, own, others, f"**{ratio:.2f}**", cold["prepare_ms"], cold["compile_ms"]])
        bars.append((f"{model} on {graph}, against {min(medians, key=medians.__getitem__)}", ratio))
        print(*rows[-1], "" if ratio >= target else f"MISSES its target of {target:g}", flush=True)
    (ROOT / "docs/benchmarks.svg").write_text(chart(bars))
    return table("model | graph | Sunstar, ms | peers, ms | ratio | sorting once, ms | compiling once, ms", rows)


def chart(bars: Sequence[tuple[str, float]]) -> str:
    unit, height = 380 / max(ratio for _, ratio in bars), 28 * len(bars) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" font-family="sans-serif" font-size="14">',
        f'<rect width="760" height="{height}" fill="white"/>',
        '<text x="380" y="22" text-anchor="middle">Times faster than the fastest peer, for a training epoch</text>',
    ]
    for at, (label, ratio) in enumerate(bars):
        y = 40 + 28 * at
        parts += [
            f'<text x="300" y="{y + 15}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="310" y="{y}" width="{ratio * unit:.0f}" height="20" fill="#f2a93b"/>',
            f'<text x="{318 + ratio * unit:.0f}" y="{y + 15}">{ratio:.1f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def kernels(bench: Bench) -> str:
    real = [bench.args.data / "large" / name for name in ("Gowalla.zip", "tolokers.npz")] if bench.args.data else []
    floor = bench.python("pyg", "floor", bench.data("arxiv-like"))
    ours = bench.cargo_bench("kernels", bench.args.threads, bench.data("arxiv-like"), *real)
    mkl = bench.python("pyg", "time_matmul", 169_343, bench.args.threads)
    sweeps = [[name, ms, floor[name], ms / floor[name]] for name, ms in ours["floor"].items()]
    products = [[name, speed, mkl[name], speed / mkl[name]] for name, speed in ours["matmul"].items()]
    return (
        table("sweep on arxiv-like | generated, ms | floor.c, ms | ratio", sweeps)
        + table("matmul | Sunstar, GFLOP/s | MKL, GFLOP/s | ratio", products)
        + table("graph | heads x width | a sum, ns an edge | attention both ways, ns an edge", ours["shapes"])
    )


def threads(bench: Bench) -> str:
    rows = []
    for model, graph in [("gcn", "arxiv-like"), ("gat", "arxiv-like"), ("gat", "hub")]:
        rounds = [
            [bench.ours(model, graph, 8, threads=n)["median_ms"] for n in (1, bench.args.threads)] for _ in range(3)
        ]
        one, many = map(statistics.median, zip(*rounds, strict=True))
        rows.append([model, graph, one, many, one / many])
    return table(f"model | graph | 1 thread, ms | {bench.args.threads} threads, ms | ratio", rows)


def memory(bench: Bench) -> str:
    rows, growth = [], []
    for model in ("gat", "gatv2"):
        peers = [
            bench.peer(peer, model, "arxiv-like", "--malloc", "default", "--warmup", 1, "--epochs", 1)
            for peer in ("pyg", "dgl")
        ]
        ours, theirs = bench.ours(model, "arxiv-like", 3)["rss_mib"], [float(peer["peak_rss_mib"]) for peer in peers]
        rows.append([model, ours, *theirs, ours / min(theirs)])
    for graph, edges in [("arxiv-like", 2_315_598), ("arxiv-times-ten", 23_155_980)]:
        report = bench.ours("gat", graph, 4)
        growth.append([graph, report["median_ms"] * 1e6 / edges, report["rss_mib"] * 2**20 / edges])
    return table("model on arxiv-like | Sunstar, MiB | PyG | DGL | over the leaner", rows) + table(
        "GAT on | ns an edge | bytes an edge, all told", growth
    )


def added_edges(bench: Bench) -> str:
    """The peak memory that separates arxiv-like from half of its edges, which are enough to be given a tour too."""
    with np.load(bench.data("arxiv-like")) as file:
        edges = file["edge_index"]
        kept = edges.shape[1] // 2
        np.savez(bench.data("arxiv-thinned"), **dict(file) | {"edge_index": edges[:, :kept]})
    rows = []
    for model in ("gat", "gatv2", "transformer"):
        few, all_ = (bench.ours(model, graph, 2, dropout=0.6)["rss_mib"] for graph in ("arxiv-thinned", "arxiv-like"))
        rows.append([model, (all_ - few) * 2**20 / (edges.shape[1] - kept)])
    return table("model, with dropout | bytes for an added edge", rows)


def overheads(bench: Bench) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for state in ("an empty", "a warm") if Path(bench.data("cora")).exists() else ():
            report = bench.ours("gat", "cora", 1, dropout=0.6, SUNSTAR_CACHE=cache)
            rows.append([f"a whole one-epoch run of GAT on Cora with {state} kernel cache, s", report["wall_s"]])
    return table("what | measured", rows + bench.cargo_bench("scaling")["rows"])


def batches(bench: Bench) -> str:
    flags = ["--fanout", "10,25", "--batch-size", 1024]
    dgl, ours = (
        bench.python("dgl", "time_batches", bench.data("arxiv-like"), bench.args.threads),
        bench.ours("sage", "arxiv-like", 3, *flags),
    )
    rate = dgl["batches"] / ours["median_ms"] * 1000
    return table(
        "Sunstar, batches a second | DGL | ratio", [[rate, dgl["batches_per_second"], rate / dgl["batches_per_second"]]]
    )


def mapped(bench: Bench) -> str:
    """Mini-batches on the largest graph, sampling the memory that the system cannot take back."""
    folder = bench.folder / "data/arxiv-times-ten"
    if not folder.exists():
        shutil.unpack_archive(bench.data("arxiv-times-ten"), folder, "zip")
    rows = []
    for flags in ([], ["--memory-map"]):
        train = [
            "target/release/sunstar",
            "train",
            "--device",
            "cpu",
            "--model",
            "sage",
            "--fanout",
            "10,25",
            "--epochs",
            "1",
            "--json",
        ]
        with subprocess.Popen([*train, "--data", str(folder), *flags], stdout=subprocess.PIPE, cwd=ROOT) as process:
            peak = 0
            while process.poll() is None:
                found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                peak = max(peak, int(found[1]) if found else 0)
                time.sleep(0.02)
            report = json.loads(process.communicate()[0])
        rows.append(
            ["mapped" if flags else "read", peak / 1024, report["epoch_ms"][0] / 1e3, 100 * report["test_accuracy"]]
        )
    return table("features | peak anonymous memory, MiB | an epoch, s | test accuracy, %", rows)


def accuracy(bench: Bench) -> str:
    if not bench.args.data:
        sys.exit("the accuracies need --data")
    rows = []
    for data, flags, seeds, pyg in ACCURACIES:
        path = bench.data(data) if data == "arxiv-like" else bench.args.data / f"planetoid/ind.{data}"
        train = ["target/release/sunstar", "train", "--device", "cpu", "--json", "--data", path, *flags.split()]
        scores = [100 * bench.run([*train, "--seed", seed])["test_accuracy"] for seed in range(seeds)]
        rows.append([data, f"`{flags}`", seeds, statistics.mean(scores), statistics.stdev(scores), pyg])
    return table("data | flags | seeds | mean test accuracy, % | deviation | PyG 2.8", rows)


PARTS: dict[str, Callable[[Bench], str]] = {
    part.__name__: part
    for part in (epochs, kernels, threads, memory, added_edges, overheads, batches, mapped, accuracy)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="the peers and the graphs")
    parser.add_argument(
        "--data", type=Path, help="public data: planetoid/ind.cora.*, large/Gowalla.zip and large/tolokers.npz"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--skip", nargs="+", default=[], help="peers to leave out")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2)
    bench = Bench(parser.parse_args())
    if bench.args.data and not Path(bench.data("cora")).exists():
        subprocess.run(
            [
                sys.executable,
                ROOT / "benches/peers/planetoid.py",
                bench.args.data / "planetoid",
                "cora",
                bench.data("cora"),
            ],
            check=True,
        )
    for name in bench.args.parts:
        section = PARTS[name](bench)
        print(section, flush=True)
        before, after = re.split(f"<!-- {name} -->.*?<!-- end -->", PAGE.read_text(), maxsplit=1, flags=re.DOTALL)
        PAGE.write_text(f"{before}<!-- {name} -->\n\n{section}<!-- end -->{after}")


if __name__ == "__main__":
    main()
