#!/usr/bin/env python3
"""Compares the machine code of the kernels that two commits compile, for the CPU and for CUDA.

Each commit runs the same command, on the simulated GPU and with an empty kernel cache. The default is the suite and the
examples. A refactoring should leave no kernel that only one of them has. The exit status is 1 if it does.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = "gcn gat new_layer graph_classification link_prediction force_field"
EVERYTHING = f"""cargo test --quiet --test suite -- --include-ignored --skip large_table
for example in {EXAMPLES}; do cargo run --quiet --example $example -- --epochs 1; done"""
# The section that holds each target's code.
SECTIONS = {"cpu": ".text", "cuda": ".text.ss_kernel"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs=2)
    parser.add_argument("--command", default=EVERYTHING, help="a shell command, run at the root of each commit")
    args = parser.parse_args()
    folder = ROOT / "target" / "compared"
    folder.mkdir(parents=True, exist_ok=True)
    old, new = (compile_kernels(commit, args.command, folder) for commit in args.commits)
    differ = False
    for target in SECTIONS:
        before, after = code_in(old, target), code_in(new, target)
        print(f"{target}: {len(before.keys() & after.keys())} kernels are the same")
        for commit, own, other in zip(args.commits, (before, after), (after, before), strict=True):
            alone = sorted(own[code] for code in own.keys() - other.keys())
            print(f"  only in {commit}: {len(alone)}", *alone[:5], sep="\n    ")
            differ |= bool(alone)
    return int(differ)


def compile_kernels(commit: str, command: str, folder: Path) -> Path:
    """Returns the cache that the command has filled."""
    cache = Path(tempfile.mkdtemp(prefix="cache-", dir=folder))
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "--extract", "--touch"], cwd=tree, check=True, input=archive)
        settings = {"SUNSTAR_CACHE": str(cache), "CARGO_TARGET_DIR": os.environ.get("CARGO_TARGET_DIR", str(folder))}
        run = [str(ROOT / "tests" / "gpu-sim" / "run"), "bash", "-e", "-c", command]
        subprocess.run(run, cwd=tree, check=True, env=os.environ | settings, stdout=sys.stderr)
    return cache


def code_in(cache: Path, target: str) -> dict[bytes, Path]:
    """The instructions of each of a target's kernels, with the entry that holds them."""
    found = {}
    for entry in cache.glob(f"*/{target}/**/*"):
        if entry.is_file() and (start := (content := entry.read_bytes()).find(b"\x7fELF")) >= 0:
            with tempfile.NamedTemporaryFile() as elf:
                Path(elf.name).write_bytes(content[start:])
                dump = subprocess.run(["readelf", "-x", SECTIONS[target], elf.name], check=True, capture_output=True)
            found[dump.stdout] = entry
    return found


if __name__ == "__main__":
    sys.exit(main())
