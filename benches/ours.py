"""Runs volfilter: on data in memory through the worker, and as a whole command."""

import json
import shlex
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cases import Volume

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Programs:
    command: Path
    worker: Path
    # An earlier release of the command, to compare with.
    baseline: Path | None = None

    @staticmethod
    def build(folder: Path | None) -> "Programs":
        """Builds them, unless a folder has them already."""
        if folder:
            return Programs(folder.resolve() / "volfilter", folder.resolve() / "worker")
        targets = ["--bin", "volfilter", "--bench", "worker", "--message-format=json"]
        cargo = ["cargo", "build", "--release", *targets]
        built = subprocess.run(cargo, cwd=ROOT, check=True, stdout=subprocess.PIPE)
        messages = [json.loads(line) for line in built.stdout.splitlines()]
        found = {it["target"]["name"]: it["executable"] for it in messages if it.get("executable")}
        return Programs(Path(found["volfilter"]), Path(found["worker"]))

    def arguments(self, words: str, *files: Path) -> list[str]:
        return [str(self.command), *shlex.split(words), *map(str, files)]


class Worker:
    def __init__(
        self, programs: Programs, device: str, threads: int, extra_staging: int = 1
    ) -> None:
        self.where = {"device": device, "threads": threads, "extra_staging": extra_staging}
        command = [str(programs.worker), "serve"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def run(self, words: str, source: Volume, target: Volume, repeats: int) -> list[dict[str, Any]]:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        request = {
            "words": words,
            "input": [str(source.path), source.sample, source.shape],
            "output": [str(target.path), target.sample, target.shape],
            "repeats": repeats,
        }
        self.process.stdin.write(json.dumps(request | self.where).encode() + b"\n")
        self.process.stdin.flush()
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise RuntimeError(f"{words}: {answer['error']}")
        runs: list[dict[str, Any]] = answer["runs"]
        return runs

    def measure(self, words: str, source: Volume, target: Volume, repeats: int) -> dict[str, Any]:
        """The median of the repeats of a first run. On a GPU `seconds` is the kernels' time."""
        key = "call" if self.where["device"] == "cpu" else "kernels"
        first, *others = self.run(words, source, target, repeats + 1)
        runs = sorted(others or [first], key=lambda run: run[key])
        middle = runs[len(runs) // 2]
        return middle | {"seconds": middle[key]}

    def close(self) -> None:
        self.process.communicate()


def median_seconds(calls: list[Callable[[], float]], repeats: int) -> list[float]:
    """The median time of each call. They take turns, so that they share the machine's moods."""
    rounds = [[call() for call in calls] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def timed(arguments: list[str], output: Path | None = None) -> Callable[[], float]:
    """A command to time. Its output is removed beforehand, off the clock."""

    def call() -> float:
        if output is not None:
            output.unlink(missing_ok=True)
        start = time.perf_counter()
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    return call


def peak_memory(arguments: list[str]) -> tuple[float, int]:
    """The seconds and the most resident bytes of a command, as Linux counts them."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(arguments)
    # The count that `wait4` gives would start from this script's own, which is far larger.
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak] + [int(it.split()[1]) * 1024 for it in status if it.startswith("VmHWM")])
        time.sleep(0.002)
    if process.returncode != 0:
        raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - start, peak
