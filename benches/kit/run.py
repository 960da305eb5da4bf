"""Tests and times Sunstar on this machine's GPU, in under 8 minutes.

Run it with the Python that has PyTorch and PyG. It writes report.md, and fails if a
stage failed or could not run. A missed goal is reported, and is not a failure.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

KIT = Path(__file__).resolve().parent
SECONDS = 465
SUM_WIDTHS = [64, 128, 256]
# Epochs that are not timed: Sunstar records its steps during them.
WARM_UP = 8


@dataclass
class Stage:
    name: str
    command: list[str]
    outcome: str
    seconds: float = 0.0
    out: str = ""
    err: str = ""

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


class Runner:
    """Runs stages, each within its own limit and all within the kit's."""

    def __init__(self, scratch: Path) -> None:
        self.began = time.monotonic()
        self.stages: list[Stage] = []
        wheels = [lib for at in sys.path for lib in Path(at).glob("nvidia/*/lib")]
        path = [os.environ.get("LD_LIBRARY_PATH", ""), *map(str, wheels)]
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, path)),
            "SUNSTAR_CACHE": os.environ.get("SUNSTAR_CACHE", str(scratch)),
        }

    def run(self, name: str, limit: float, command: list[str]) -> Stage:
        stage, began = Stage(name, command, "not run: out of time"), time.monotonic()
        self.stages.append(stage)
        limit = min(limit, self.began + SECONDS - began)
        if not shutil.which(command[0]):
            stage.outcome = f"not run: there is no {Path(command[0]).name}"
        elif limit > 0:
            with subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=None if command[0] == sys.executable else self.environment,
                errors="replace",
                start_new_session=True,
            ) as child:
                try:
                    stage.out, stage.err = child.communicate(timeout=limit)
                    code = child.returncode
                    stage.outcome = f"FAILED with status {code}" if code else "passed"
                except (subprocess.TimeoutExpired, KeyboardInterrupt) as reason:
                    os.killpg(child.pid, signal.SIGKILL)
                    if isinstance(reason, KeyboardInterrupt):
                        raise
                    stage.out, stage.err = child.communicate()
                    stage.outcome = "FAILED to end in time"
        stage.seconds = time.monotonic() - began
        print(f"{name}: {stage.outcome}\n", end="", flush=True)  # One write a line.
        return stage


def program(name: str, flags: str, *paths: Path) -> list[str]:
    return [str(KIT / "bin" / name), *map(str, paths), *flags.split()]


def run_tests(runner: Runner, names: list[str], limit: float) -> None:
    def run_one(name: str) -> None:
        # What is captured would be lost if the stage ran out of time.
        command = program(name, "cuda --ignored --skip simulated --nocapture")
        stage = runner.run(f"tests: {name}", limit, command)
        if stage.passed and "ok. 0 passed" in stage.out:
            stage.outcome = "FAILED to find a test"

    with ThreadPoolExecutor() as pool:
        list(pool.map(run_one, names))


def run_sanitizers(runner: Runner) -> None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    sanitizer = shutil.which("compute-sanitizer") or toolkit / "bin/compute-sanitizer"
    subset = {
        "GAT": program("sunstar", "train --device cuda --model gat --epochs 3"),
        "ablation": program("ablation", "--generate 500 8000 --widths 1,6,100 --layer-widths 48"),
    }
    with ThreadPoolExecutor() as pool:
        for tool in ("memcheck", "racecheck"):
            for name, command in subset.items():
                checker = [str(sanitizer), "--tool", tool, "--error-exitcode", "9"]
                pool.submit(runner.run, f"{tool}: {name}", 45, checker + command)


def our_rows(table: str) -> dict[str, tuple[float, float]]:
    """Sunstar's milliseconds and percentage of copy bandwidth, by task and width."""
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()]
    ours = [row for row in rows if row[2:3] == ["sunstar"]]
    return {f"{row[0]} {row[1]}": (float(row[3]), float(row[4][:-1])) for row in ours}


def goals(ablation: Stage, epochs: dict[str, Stage], peers: Stage) -> list[str]:
    lines = ["| goal | measured | verdict |", "|---|---|---|"]
    theirs = json.loads(peers.out.splitlines()[-1]) if peers.passed else {}

    def judge(goal: str, measured: str, is_met: bool) -> None:
        lines.append(f"| {goal} | {measured} | {'met' if is_met else 'MISSED'} |")

    for task, (ms, share) in our_rows(ablation.out).items():
        judge(f"{task} at 70% of copy bandwidth", f"{share:.0f}%", share >= 70)
        if task in theirs:
            measured = f"{ms:.3f} ms against {theirs[task]:.3f}"
            judge(f"{task} as fast as cuSPARSE", measured, ms <= theirs[task])
    for model, stage in epochs.items():
        if stage.passed and model in theirs:
            ms = statistics.median(json.loads(stage.out)["epoch_ms"][WARM_UP:])
            ratio = theirs[model] / ms
            measured = f"{ms:.2f} ms against {theirs[model]:.2f}: {ratio:.1f} times"
            if model == "gat":
                judge("GAT epoch 5 times as fast as PyG's", measured, ratio >= 5)
            else:
                lines.append(f"| GCN epoch beside PyG's | {measured} | no goal |")
    return lines


def run_benchmarks(runner: Runner, scratch: Path, is_simulated: bool) -> list[str]:
    """Returns the report's lines on speed."""
    graph, widths = scratch / "large.npz", list(map(str, SUM_WIDTHS))
    # A table of 64 features is then 256 MB, five times an H100's L2 cache.
    size = ["300", "3000"] if is_simulated else ["1000000", "16000000"]
    command = [sys.executable, str(KIT / "peers.py"), str(graph), "--size", *size]
    command += ["--widths", *widths, "--device", "cpu" if is_simulated else "cuda"]
    peers = runner.run("PyG and cuSPARSE", 90, command)

    epochs = {}
    for model, hidden in (("gcn", 64), ("gat", 8)):
        flags = f"train --device cuda --model {model} --hidden {hidden} --dropout 0"
        command = program("sunstar", f"{flags} --epochs {3 * WARM_UP} --json --data")
        epochs[model] = runner.run(f"epochs: {model}", 30, [*command, str(graph)])
    flags = f"--widths {','.join(widths)} --layer-widths 64,128"
    large = runner.run("ablation: large", 90, program("ablation", flags, graph))

    small = "--generate 300 3000" if is_simulated else "--generate 100000 3000000"
    given = sorted((KIT / "graphs").glob("*"))
    rest = runner.run("ablation: all widths", 150, program("ablation", small, *given))
    if is_simulated:
        verdicts = ["None is judged: nothing here is a time on a GPU."]
    else:
        verdicts = goals(large, epochs, peers)
    return ["## Goals", "", *verdicts, "", "## Ablation", "", large.out, rest.out]


def report(runner: Runner, heading: list[str], speed: list[str]) -> str:
    lines = [*heading, "", "| stage | outcome | seconds |", "|---|---|--:|"]
    lines += [f"| {s.name} | {s.outcome} | {s.seconds:.0f} |" for s in runner.stages]
    lines += ["", *speed, "## Logs"]
    for stage in runner.stages:
        lines += ["", f"### {stage.name}", "", "```", f"$ {shlex.join(stage.command)}"]
        is_shown = not stage.passed or stage.name.startswith(("tests", "doctor"))
        logs = (stage.out, stage.err) if is_shown else ()
        lines += [*(log[-6000:].strip() for log in logs if log), "```"]
    return "\n".join(lines) + "\n"


def main() -> int:
    tests = (KIT / "tests.txt").read_text().split()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("report.md"))
    parser.add_argument("--tests", nargs="*", choices=tests, default=tests)
    args = parser.parse_args()
    args.report.write_text("The run did not end.\n")
    with tempfile.TemporaryDirectory() as scratch:
        runner, speed = Runner(Path(scratch)), []
        doctor = runner.run("doctor", 30, program("sunstar", "doctor --json"))
        card = json.loads(doctor.out)["cuda"] if doctor.passed else {}
        version = (KIT / "version.txt").read_text().strip()
        heading = [f"# Sunstar {version}", "", card.get("detail", "It did not start.")]
        is_simulated = "simulated" in heading[-1]
        if is_simulated:
            heading += ["", "**A rehearsal**, on small graphs, with PyG on the CPU."]
        if card.get("works"):
            # A rehearsal's benchmarks are short, and its kernels slow.
            run_tests(runner, args.tests, 360 if is_simulated else 120)
            run_sanitizers(runner)
            speed = run_benchmarks(runner, Path(scratch), is_simulated)
        elif doctor.passed:
            doctor.outcome = "FAILED to use a GPU"
    args.report.write_text(report(runner, heading, speed))
    print(f"wrote {args.report}")
    return 0 if all(stage.passed for stage in runner.stages) else 1


if __name__ == "__main__":
    sys.exit(main())
