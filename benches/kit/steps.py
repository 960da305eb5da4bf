"""Runs the kit's commands, and saves all that is known after each line, so that a run that is cut short loses nothing."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

Figures = dict[str, float]


@dataclass
class Step:
    name: str
    limit: float
    command: list[str]
    # Finds the figures in a line of output.
    read: Callable[[str], Figures] = lambda _: {}
    # What the output of a run that did its job holds.
    must_print: str = ""
    is_reported: bool = False
    outcome: str = "did not end"
    seconds: float = 0.0
    output: str = ""

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


class Runner:
    """Runs steps, each within its own limit and all within `seconds`."""

    def __init__(self, folder: Path, seconds: float, summarise: Callable[[Figures], list[str]]) -> None:
        self.folder, self.deadline, self.summarise = folder, time.monotonic() + seconds, summarise
        self.heading: list[str] = []
        self.steps: list[Step] = []
        self.figures: Figures = {}
        self.lock = threading.Lock()
        self.groups: set[int] = set()

    def run(self, step: Step) -> Step:
        began = time.monotonic()
        self.steps.append(step)
        if not shutil.which(step.command[0]):
            step.outcome = f"not run: there is no {Path(step.command[0]).name}"
        elif began >= self.deadline:
            step.outcome = "not run: out of time"
        else:
            step.outcome = self.follow(step, min(step.limit, self.deadline - began))
        step.seconds = time.monotonic() - began
        self.tell(f"{step.name}: {step.outcome}, {step.seconds:.0f} s")
        return step

    def run_together(self, steps: Iterable[Step]) -> None:
        """For steps that time nothing."""
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            try:
                list(pool.map(self.run, steps))
            except KeyboardInterrupt:
                self.deadline = 0
                for group in list(self.groups):
                    kill(group)
                raise

    def follow(self, step: Step, limit: float) -> str:
        pipe, both = subprocess.PIPE, subprocess.STDOUT
        with subprocess.Popen(
            step.command, stdout=pipe, stderr=both, errors="replace", start_new_session=True
        ) as child:
            timer, end = threading.Timer(limit, kill, [child.pid]), time.monotonic() + limit
            self.groups.add(child.pid)
            timer.start()
            try:
                for line in child.stdout or []:
                    step.output += line
                    for name, figure in step.read(line).items():
                        self.figures[name] = figure
                        self.tell(f"  {name}: {figure:.4g}")
                child.wait()
            finally:
                timer.cancel()
                self.groups.remove(child.pid)
                if child.returncode is None:
                    kill(child.pid)
        if child.returncode:
            return "FAILED to end in time" if time.monotonic() >= end else f"FAILED with status {child.returncode}"
        return "passed" if re.search(step.must_print, step.output) else f"FAILED to print `{step.must_print}`"

    def tell(self, line: str) -> None:
        with self.lock:
            print(line, flush=True)
            self.save("figures.json", [json.dumps(dict(self.figures), indent=1)])
            self.save("report.md", self.report())
            self.save("log.txt", [f"== {s.name}\n$ {shlex.join(s.command)}\n{s.output}" for s in self.steps])

    def save(self, name: str, lines: list[str]) -> None:
        partial = self.folder / f".{name}"
        partial.write_text("\n".join(lines) + "\n")
        partial.replace(self.folder / name)

    def summary(self) -> list[str]:
        failures = [f"- {step.name}: {step.outcome}" for step in self.steps if not step.passed]
        count = f"{len(self.steps) - len(failures)} of {len(self.steps)} steps passed."
        return [*self.heading, "", *self.summarise(dict(self.figures)), count, *failures]

    def report(self) -> list[str]:
        lines = [*self.summary(), "", "| step | outcome | seconds |", "|---|---|--:|"]
        lines += [f"| {step.name} | {step.outcome} | {step.seconds:.0f} |" for step in self.steps]
        for step in self.steps:
            if step.is_reported or not step.passed:
                lines += ["", f"## {step.name}", "", "```", step.output[-20_000:].strip(), "```"]
        return lines


def kill(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
