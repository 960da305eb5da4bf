"""Tests and times Sunstar on this machine's GPU, in under 8 minutes.

Run it with the Python that has PyTorch and PyG. It fails if a step failed or could not run. A missed goal is reported,
and is not a failure.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from goals import summarise
from steps import Figures, Runner, Step
from work import EPOCHS, NETWORKS, SUM_GRAPH, SUM_WIDTHS, TIMED, WARM_UP, Epoch

KIT = Path(__file__).resolve().parent
SECONDS, REHEARSAL_SECONDS = 470, 3600
STAGES = ["tests", "sanitizers", "sweeps", "epochs", "peers", "networks", "pytorch"]
STAGES += ["kernels", "counters", "ablation", "compiled"]
# What Nsight Compute reads for each kernel.
COUNTERS = [
    "gpu__time_duration.sum",
    "dram__bytes.sum",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "lts__throughput.avg.pct_of_peak_sustained_elapsed",
    "lts__t_sector_hit_rate.pct",
    "smsp__issue_active.avg.pct",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    "launch__registers_per_thread",
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for report.md, figures.json and log.txt")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="choose steps by their names")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if not (KIT / "bin").exists():
        shutil.unpack_archive(KIT / "bin.tar.gz", KIT)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("SUNSTAR_CACHE", scratch)
        # Sunstar then uses PyTorch's own NVRTC and cuBLAS, wherever that Python is.
        os.environ.setdefault("VIRTUAL_ENV", sys.prefix)
        runner = Runner(args.out, SECONDS, partial(summarise, judges=True))
        doctor = Step("doctor", 60, program("sunstar", "doctor --json"), must_print='"cuda":{[^}]*"works":true')
        if runner.run(doctor).passed:
            card = json.loads(doctor.output.splitlines()[-1])["cuda"]["detail"]
            runner.heading = [f"# Sunstar {(KIT / 'version.txt').read_text().strip()}", "", card]
            kit = Kit(runner, Path(scratch), args.only, is_rehearsal="simulated" in card)
            for stage in STAGES:
                if stage in args.stages:
                    getattr(kit, stage)()
            if len(runner.steps) == 1:
                parser.error("no step of those stages has such a name")
        else:
            runner.heading = ["Sunstar cannot use a GPU here:", "", doctor.output.strip()]
        runner.tell("\n".join(["", *runner.summary()]))
    return 0 if all(step.passed for step in runner.steps) else 1


def program(name: str, flags: str, *paths: Path) -> list[str]:
    return [str(KIT / "bin" / name), *flags.split(), *map(str, paths)]


def python(script: str, *arguments: object) -> list[str]:
    return [sys.executable, "-W", "ignore", str(KIT / script), *map(str, arguments)]


class Kit:
    """Has a method for each stage."""

    def __init__(self, runner: Runner, scratch: Path, only: re.Pattern[str], is_rehearsal: bool) -> None:
        self.runner, self.scratch, self.only, self.is_rehearsal = runner, scratch, only, is_rehearsal
        if is_rehearsal:
            runner.deadline += REHEARSAL_SECONDS
            runner.summarise = partial(summarise, judges=False)
            runner.heading += [
                "",
                "**A rehearsal**: a tiny graph, PyG on the CPU, and no NVIDIA tool. No time is a GPU's.",
            ]

    def tests(self) -> None:
        # What is captured would be lost if the step ran out of time.
        flags, names = "cuda --ignored --skip simulated --nocapture", (KIT / "tests.txt").read_text().split()
        self.run_together([Step(f"tests: {n}", 150, program(n, flags), must_print="ok. [1-9]") for n in names])

    def sanitizers(self) -> None:
        train = "train --device cuda --epochs 3 --model"
        subjects = {
            "gat": program("sunstar", f"{train} gat"),
            "gatv2 3x47": program("sunstar", f"{train} gatv2 --heads 3 --hidden 47"),
            "sampled sage": program("sunstar", f"{train} sage --fanout 5,5"),
            "ablation": program("ablation", "--generate 500 8000 --widths 1,6,100 --layer-widths 48"),
        }
        self.run_together(
            [
                Step(f"{tool}: {name}", 60, self.under(f"compute-sanitizer --tool {tool} --error-exitcode 9", command))
                for tool in ("memcheck", "synccheck", "initcheck")
                for name, command in subjects.items()
            ]
        )

    def sweeps(self) -> None:
        flags = f"--widths {','.join(map(str, SUM_WIDTHS))} --layer-widths 64,128 --sunstar-only"
        if self.only.search("sweeps"):
            self.run(Step("sweeps", 90, program("ablation", flags, self.graph(SUM_GRAPH)), read_sweep))

    def epochs(self) -> None:
        for epoch in self.chosen("epoch"):
            # A sampled epoch is a hundred steps.
            skipped, count = (1, 3) if epoch.fanout or self.is_rehearsal else (WARM_UP, WARM_UP + TIMED)
            read = partial(read_times, f"{epoch.name}, Sunstar, ms", "epoch_ms", skipped)
            self.run(Step(f"epoch: {epoch.name}", 40, self.train(epoch, count), read, must_print="epoch_ms"))

    def peers(self) -> None:
        # PyG's sampler needs a compiled package that PyG does not bring.
        arguments = self.peer_arguments([epoch for epoch in self.chosen("peer") if not epoch.fanout])
        if self.only.search("peer: sweeps"):
            arguments += ["--sums", self.graph(SUM_GRAPH)]
        self.run_peers("peers", arguments)

    def networks(self) -> None:
        """PyTorch goes first, since it makes the data and the weights."""
        folders = [self.scratch / name for name in NETWORKS if self.only.search(f"network: {name}")]
        self.run_peers("peers' networks", ["--networks", *folders] if folders else [])
        skipped, count = (0, 1) if self.is_rehearsal else (WARM_UP, WARM_UP + TIMED)
        for folder in folders:
            command = program("networks", f"--steps {count} {folder.name}", folder)
            read = partial(read_times, f"{folder.name}, Sunstar, ms", "step_ms", skipped)
            self.run(Step(f"network: {folder.name}", 40, command, read, must_print='"device":"cuda'))

    def pytorch(self) -> None:
        """The Python package beside PyG, on unchanged models whose losses must agree."""
        site, graph = self.scratch / "site", self.graph("arxiv-like")
        shutil.unpack_archive(next(KIT.glob("sunstar-*.whl")), site, "zip")
        os.environ["PYTHONPATH"] = str(site)
        for name in ("gat", "gcn"):
            flags = [
                "--rounds",
                1,
                "--device",
                "cpu" if self.is_rehearsal else "cuda",
                "--only",
                f"{name} on {graph.stem}",
            ]
            if self.only.search(f"pytorch: {name}"):
                self.run(Step(f"pytorch: {name}", 40, python("pytorch.py", self.scratch, *flags), is_reported=True))

    def compiled(self) -> None:
        epochs = self.chosen("compiled", lambda epoch: epoch.name.startswith("gat 8x8 on") and epoch.graph != "hub")
        self.run_peers("compiled peers", self.peer_arguments(epochs), "--compile")

    def kernels(self) -> None:
        """Each kernel's time, by CUDA events."""
        for epoch in self.chosen("kernels", self.is_studied):
            command = [*self.train(epoch, 2 if self.is_rehearsal else 9), "--profile", str(self.scratch / "profile")]
            self.run(Step(f"kernels: {epoch.name}", 40, command, must_print="in all", is_reported=True))

    def counters(self) -> None:
        """Each kernel's hardware counters, in a step and an evaluation. The card's clocks are left alone."""
        ncu = f"ncu --clock-control none --csv --page raw --metrics {','.join(COUNTERS)}"
        for epoch in self.chosen("counters", lambda epoch: epoch.model == "gat" and self.is_studied(epoch)):
            self.run(Step(f"counters: {epoch.name}", 60, self.under(ncu, self.train(epoch, 1))))

    def ablation(self) -> None:
        size = "300 3000" if self.is_rehearsal else "100000 3000000"
        command = program("ablation", f"--generate {size}", *sorted((KIT / "graphs").glob("*")))
        if self.only.search("ablation"):
            self.run(Step("ablation", 90, command, is_reported=True))

    def run(self, step: Step) -> None:
        self.runner.run(self.allowed(step))

    def run_together(self, steps: list[Step]) -> None:
        self.runner.run_together(self.allowed(step) for step in steps if self.only.search(step.name))

    def allowed(self, step: Step) -> Step:
        """The simulator may take as long as it needs."""
        step.limit = REHEARSAL_SECONDS if self.is_rehearsal else step.limit
        return step

    def chosen(self, stage: str, suits: Callable[[Epoch], bool] = lambda _: True) -> list[Epoch]:
        epochs = [epoch for epoch in EPOCHS if suits(epoch) and self.only.search(f"{stage}: {epoch.name}")]
        self.make_graphs({epoch.graph for epoch in epochs})
        return epochs

    def is_studied(self, epoch: Epoch) -> bool:
        """Unless the caller chooses, the largest graph's models are the ones looked at kernel by kernel."""
        return bool(self.only.pattern) or epoch.graph == "million"

    def graph(self, name: str) -> Path:
        return self.make_graphs({name})[0]

    def make_graphs(self, names: set[str]) -> list[Path]:
        paths = [self.scratch / f"{name}.npz" for name in ({"tiny"} if self.is_rehearsal and names else names)]
        script = partial(python, "make_graphs.py", self.scratch, "--only")
        self.runner.run_together(Step(f"make {p.stem}", 90, script(p.stem)) for p in paths if not p.exists())
        return paths

    def under(self, tool: str, command: list[str]) -> list[str]:
        """NVIDIA's tools cannot attach to the simulator, which checks bounds, masks and unwritten bytes itself."""
        name, *flags = tool.split()
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
        return command if self.is_rehearsal else [shutil.which(name) or str(toolkit / "bin" / name), *flags, *command]

    def train(self, epoch: Epoch, count: int) -> list[str]:
        flags = f"train --device cuda --model {epoch.model} --hidden {epoch.hidden} --dropout {epoch.dropout}"
        flags += f" --heads {epoch.heads}" * (epoch.heads > 1) + f" --fanout {epoch.fanout}" * bool(epoch.fanout)
        return program("sunstar", f"{flags} --epochs {count} --json --data", self.graph(epoch.graph))

    def peer_arguments(self, epochs: list[Epoch]) -> list[object]:
        return [word for epoch in epochs for word in ("--epoch", epoch.name, self.graph(epoch.graph))]

    def run_peers(self, name: str, arguments: list[object], *flags: str) -> None:
        command = python("peers.py", "--device", "cpu" if self.is_rehearsal else "cuda", *arguments, *flags)
        if arguments:
            self.run(Step(name, 120, command, lambda line: json.loads(line) if line.startswith('{"') else {}))


def read_times(name: str, key: str, skipped: int, line: str) -> Figures:
    return {name: statistics.median(json.loads(line)[key][skipped:])} if line.startswith('{"') else {}


def read_sweep(line: str) -> Figures:
    """From a row of the ablation's table. The simulator's rows have counts, and so no figure."""
    row = re.fullmatch(r"\| (.*) \| (\d+) \| sunstar \| ([\d.]+) \| (\d+)% \|\n", line)
    if not row:
        return {}
    return {f"{row[1]} {row[2]}, Sunstar, ms": float(row[3]), f"{row[1]} {row[2]}, Sunstar, % of copy": float(row[4])}


if __name__ == "__main__":
    sys.exit(main())
