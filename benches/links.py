#!/usr/bin/env python3
"""Sets the command's models of links and of whole graphs beside PyG's and DGL's, by turns, and prints the tables."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
# As in peers/link_jobs.py.
TABLES = [("user", "buys", "item"), ("user", "visits", "shop"), ("shop", "sells", "item"), ("item", "has", "tag")]
Report = dict[str, Any]


def run(*command: object) -> Report:
    variables = os.environ | {"DGLBACKEND": "pytorch"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def write_table(path: Path, header: str, columns: Any) -> None:
    rows = (",".join(map(str, row)) for row in zip(*(column.tolist() for column in columns), strict=True))
    path.write_text("\n".join([header, *rows, ""]))


class Bench:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch

    def train(self, data: Path, flags: str) -> Report:
        report = run(self.args.sunstar, "train", "--device", "cpu", "--json", "--data", data, *flags.split())
        return report | {"seconds": (report["prepare_ms"] + sum(report["epoch_ms"]) + report["evaluate_ms"]) / 1e3}

    def peer(self, job: str, peer: str, *rest: object) -> Report:
        return run(self.args.folder / peer / "bin/python", HERE / "peers/link_jobs.py", job, peer, *rest)

    def compare(self, name: str, job: str, data: Path, epochs: int, flags: str, figure: str, peers: list[str]) -> None:
        ours, theirs = [], {peer: list[Report]() for peer in peers}
        for seed in range(self.args.seeds):
            report = self.train(data, f"{flags} --epochs {epochs} --seed {seed} --split-seed {seed}")
            ours.append(report | {"figure": report[f"test_{figure}"]})
            # The slower peer is only timed.
            for peer in peers if seed == 0 else [min(peers, key=lambda peer: theirs[peer][0]["seconds"])]:
                theirs[peer].append(self.peer(job, peer, data, seed, epochs))
        peer = min(peers, key=lambda peer: theirs[peer][0]["seconds"])
        figures = [[report["figure"] for report in side] for side in (ours, theirs[peer])]
        own, other = (statistics.median(report["seconds"] for report in side) for side in (ours, theirs[peer]))
        cells = [f"{statistics.mean(side):.3f} ± {np.std(side, ddof=1):.3f}" for side in figures]
        print(f"| {name} | {epochs} | {' | '.join(cells)} | {own:.1f} | {peer} {other:.1f} | {other / own:.1f} |")

    def triples(self) -> None:
        for name, epochs in {"WN18RR": 50, "umls": 200}.items():
            self.compare(name, "triples", self.args.data / "relational" / name, epochs, "", "mrr", ["pyg", "dgl"])

    def friends(self) -> None:
        path = Path(zipfile.ZipFile(self.args.data / "large/Gowalla.zip").extract("Gowalla.txt", self.scratch))
        self.compare("Gowalla", "friends", path, 1, "--task links --undirected --top 0", "roc_auc", ["dgl"])

    def molecules(self) -> None:
        folder = self.args.data / "formats/ogb/ogbg_molbace"
        self.compare("ogbg-molbace", "molecules", folder, 30, "--undirected", "roc_auc", ["pyg"])

    def payments(self) -> None:
        """Ten payments a user. The sixth is a fraud if the one before it is large, or else the one after it."""
        rng, users = np.random.default_rng(0), 50_000
        payer, place = np.arange(users).repeat(10), np.tile(np.arange(10), users)
        is_fraud, start = rng.random(users)[payer] < 0.1, rng.integers(365 * 86400, size=users)[payer]
        when = np.datetime_as_string(np.datetime64("2024-01-01") + (start + 3600 * place).astype("timedelta64[s]"))
        write_table(self.scratch / "users.csv", "id,age", [np.arange(users), rng.integers(18, 80, users)])
        keys = "time-column: when, feature-columns: [amount], label-column: fraud"
        edges = f"edges:\n  pays: {{file: pays.csv, from: user, to: item, {keys}}}\n"
        (self.scratch / "shop.yaml").write_text(f"vertices:\n  user: {{file: users.csv}}\n  item:\n{edges}")
        for name, large in {"past": 4, "future": 6}.items():
            amount = (rng.lognormal(3, 0.7, len(payer)) * np.where(is_fraud & (place == large), 20, 1)).round(2)
            label = np.where(place == 5, is_fraud.astype(int).astype(str), "")
            columns = [payer, rng.integers(5000, size=len(payer)), when, amount, label]
            write_table(self.scratch / "pays.csv", "user,item,when,amount,fraud", columns)
            report = self.train(self.scratch / "shop.yaml", "--epochs 2 --held-out 0.4")
            print(f"a signal in the {name}: ROC-AUC {report['test_roc_auc']:.3f}, {report['seconds']:.1f} s")

    def transformer(self) -> None:
        """Four sets with 16 features, and four tables, which with their reverses are eight relations."""
        for edges in (1_000_000, 10_000_000):
            rng, count, text = np.random.default_rng(0), edges // 200, "vertices:\n"
            arrays: dict[str, Any] = {}
            for name in ("user", "item", "shop", "tag"):
                arrays[name] = rng.uniform(-1, 1, (count, 16)).astype(np.float32)
                header, columns = ",".join(["id", *(f"f{at}" for at in range(16))]), arrays[name].astype(float).round(4)
                write_table(self.scratch / f"{name}.csv", header, [np.arange(count), *columns.T])
                text += f"  {name}: {{file: {name}.csv}}\n"
            text += "edges:\n"
            for src, name, dst in TABLES:
                arrays[name] = rng.integers(count, size=(10_240 if name == "buys" else edges // 6, 2))
                write_table(self.scratch / f"{name}.csv", "source,target", arrays[name].T)
                text += f"  {name}: {{file: {name}.csv, from: {src}, to: {dst}}}\n"
            (self.scratch / "graph.yaml").write_text(text)
            np.savez(self.scratch / "arrays.npz", **arrays)
            flags = (
                "--model hgt --heads 4 --hidden 16 --predict buys --fanout 5,5 --batch-size 256 --held-out 0 --epochs 3"
            )
            ours = min(self.train(self.scratch / "graph.yaml", flags)["epoch_ms"][1:]) / 40
            theirs = self.peer("transformer", "dgl", self.scratch, 0, 20)["figure"]
            print(f"HGT on {edges:,} edges: {ours:.1f} ms a batch, against {theirs:.1f}: {theirs / ours:.1f}")

    def tables(self) -> None:
        for rows in (1_000_000, 10_000_000):
            ours, theirs = run(self.args.tables, rows), self.peer("table", "pyg", rows, 0, 30)["figure"]
            print(f"{rows:,} rows: {ours['ms']:.1f} ms, against {theirs:.1f}; memory {ours['memory_over_state']:.2f}")


def main() -> None:
    parts = ["triples", "friends", "molecules", "payments", "transformer", "tables"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where peers/install has put the peers")
    parser.add_argument("--data", type=Path, required=True, help="has relational, large/Gowalla.zip and formats/ogb")
    parser.add_argument("--sunstar", type=Path, default=HERE.parent / "target/release/sunstar")
    parser.add_argument("--tables", type=Path, help="the program that `cargo bench --bench tables --no-run` names")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    if "tables" in args.parts and not args.tables:
        parser.error("the part `tables` needs --tables")
    print("| data | epochs | Sunstar's figure | the peer's | Sunstar, s | the faster peer, s | ratio |")
    print("|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as scratch:
        for part in args.parts:
            getattr(Bench(args, Path(scratch)), part)()


if __name__ == "__main__":
    main()
