"""Lets volfilter and a peer take turns, checks that they agree, and prints the rows of a table."""

import argparse
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from cases import Array
from ours import ROOT, median_seconds, timed

Call = Callable[[], Any]


@dataclass(frozen=True)
class Bench:
    binary: Path
    baseline: Path | None
    device: str
    threads: int
    side: int
    rounds: int
    folder: Path

    def arguments(self, words: str, source: str, output: str, is_old: bool = False) -> list[str]:
        where = f"-q --force --device {self.device} --threads {self.threads}"
        files = [str(self.folder / name) for name in (source, output)]
        program = self.baseline if is_old else self.binary
        return [str(program), *shlex.split(f"{words} {where}"), *files]

    def command(self, words: str, output: str, is_old: bool = False) -> Callable[[], float]:
        return timed(self.arguments(words, "in.tif", output, is_old), self.folder / output)

    def result(self, words: str, source: str) -> Array:
        subprocess.run(self.arguments(words, source, "check.tif"), check=True)
        return self.read("check.tif")

    def read(self, name: str) -> Array:
        return tifffile.imread(self.folder / name)

    def write_input(self, dtype: str) -> None:
        tifffile.imwrite(self.folder / "in.tif", scan(self.side, dtype))

    def seconds(self, calls: list[Callable[[], float]]) -> list[float]:
        """A first round, off the clock, fills the caches and builds the kernels."""
        median_seconds(calls, 1)
        return median_seconds(calls, self.rounds)

    def run(self, chain: str, array: Array, **more: Any) -> Call:
        run = import_module("volfilter").run
        return partial(run, chain, array, device=self.device, threads=self.threads, **more)


def scan(side: int, dtype: str) -> Array:
    """Bright and dark cubes, with noise."""
    stripes = (np.arange(side) // 24 % 2).astype("u2")
    cubes = stripes[:, None, None] ^ stripes[:, None] ^ stripes
    noise = np.random.default_rng(0).integers(800, 1400, cubes.shape, "u2")
    return np.asarray(1000 * cubes + noise, dtype)


def clocked(call: Call) -> Callable[[], float]:
    def seconds() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return seconds


def require_close(name: str, found: Array, expected: Array, tolerance: float) -> None:
    assert found.shape == expected.shape, f"{name}: {found.shape} is not {expected.shape}"
    error = max(np.abs(a.astype("f8") - b).max() for a, b in zip(found, expected, strict=True))
    assert error <= tolerance, f"{name}: the results differ by {error}"


def row(measure: str, over: tuple[str, float], under: tuple[str, float], *more: str) -> str:
    parts = [f"{name} {seconds * 1e3:.1f} ms" for name, seconds in (over, under)]
    return f"| {measure} | {over[1] / under[1]:.2f}× | {', '.join([*parts, *more])} |"


Part = Callable[[Bench], Iterator[str]]


def run_parts(description: str | None, parts: Mapping[str, tuple[Part, int, int]]) -> None:
    """Each part comes with its side and its rounds. Its name tells what else it needs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=parts, help="by default all")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/volfilter")
    parser.add_argument("--baseline", type=Path, help="an earlier build of the command")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--side", type=int, help="of the input cube; each part has a default")
    parser.add_argument("--rounds", type=int, help="of which the median time counts")
    options = parser.parse_args()
    at_hand = {"baseline": options.baseline, "gpu": options.device != "cpu"}
    possible = [it for it in parts if at_hand.get(it.split("-")[0], True)]
    names = options.parts or possible
    if lacking := set(names) - set(possible):
        parser.error(f"{', '.join(lacking)} needs --baseline, or a GPU as --device")
    print(f"{options.device}, {options.threads} threads")
    print("| measure | figure | from |\n| --- | --- | --- |")
    for part, side, rounds in (parts[name] for name in names):
        with tempfile.TemporaryDirectory() as folder:
            older = options.baseline and options.baseline.resolve()
            where = (options.binary.resolve(), older, options.device, options.threads)
            bench = Bench(*where, options.side or side, options.rounds or rounds, Path(folder))
            for line in part(bench):
                print(line, flush=True)
