"""The single figures. A row is what was measured, its value, and the times behind that value."""

import filecmp
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from arena import Arena, Row
from cases import DATA, TINY, Case, plane, volume
from ours import Worker, median_seconds, peak_memory, timed

MEDIAN = Case("median", "7")


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def figure(measure: str, value: float, unit: str, *parts: str) -> Row:
    return {"measure": measure, "value": value, "unit": unit, "parts": parts}


def ratio(measure: str, over: tuple[str, float], under: tuple[str, float]) -> Row:
    parts = [f"{name} {duration(seconds)}" for name, seconds in (over, under)]
    return figure(measure, over[1] / under[1], "×", *parts)


def floor(case: Case, sample_bytes: int, side: int, ceilings: Row, method: str) -> float:
    """The seconds that moving the bytes, or the multiply-adds, must take."""
    moved = sample_bytes + (4 if case.name == "convolve" else sample_bytes)
    sums = 0 if method == "FFT" else case.multiply_adds()
    return float(side**3 * max(moved / ceilings["bytes"], sums / ceilings["multiply_adds"]))


def label(case: Case, data: str, sample: str) -> str:
    window = f"{case.window}³" if case.window.isdigit() else case.window
    if case.name == "gaussian":
        window = f"sigma {case.window}"
    elif case.is_ball:
        window = f"ball of radius {case.size[0] // 2}"
    return f"{case.name} {window} {sample}{DATA[data]}"


def rival_part(rival: Row, side: int) -> tuple[str, float]:
    if rival["equal"] is False:
        raise AssertionError(f"the result differs from that of {rival['peer']}")
    scaled = f" (scaled from {rival['side']}³)" if rival["side"] < side else ""
    return rival["peer"] + scaled, rival["seconds"]


def tiff(arena: Arena, disk: Path, data: str, sample: str, side: int, depth: int = 0) -> Path:
    """The volume as a TIFF, repeated along z if that is to be deeper."""
    depth = depth or side
    path = disk / f"{data}-{side}-{depth}-{sample}.tif"
    if not path.exists():
        words = f"convert --raw {side},{side},{depth}:{sample} --format raw - -q"
        process = subprocess.Popen(arena.programs.arguments(words, path), stdin=subprocess.PIPE)
        assert process.stdin is not None
        for z in range(0, depth, side):
            if depth == 1:
                process.stdin.write(plane(data, sample, side, z).data)
            else:
                process.stdin.write(
                    volume(arena.folder, data, sample, side).array()[: depth - z].data
                )
        process.communicate()
        assert process.returncode == 0
    return path


def command(arena: Arena, words: str, source: Path, device: str = "") -> Callable[[], float]:
    output = source.with_name("out.tif")
    options = f"--device {device or arena.device} --threads {arena.threads} -q"
    return timed(arena.programs.arguments(f"{words} {options}", source, output), output)


def copy(source: Path) -> Callable[[], float]:
    output = source.with_name("out.tif")
    return timed(["cp", str(source), str(output)], output)


def gpu_kernels(arena: Arena, _disk: Path) -> Iterator[Row]:
    ceilings = arena.ceilings()
    for case, sample in (
        (MEDIAN, "f32"),
        (MEDIAN, "u16"),
        (Case("median", "3"), "f32"),
        (Case("median", "5"), "f32"),
        (Case("median", "15"), "f32"),
        (Case("gaussian", "2"), "f32"),
        (Case("convolve", "7"), "f32"),
    ):
        ours, pair = (
            arena.alone(case, "noise", sample, 512, 3),
            arena.pair(case, "noise", sample, 512),
        )
        name = label(case, "noise", sample)
        rival = rival_part(arena.duel("CuPy", case, pair, 3.5), 512)
        row = ratio(f"kernels, 512³, {name}", rival, ("ours", ours["seconds"]))
        least = floor(case, pair[0].array().itemsize, 512, ceilings, ours["method"])
        yield row | {"parts": (*row["parts"], f"floor {duration(least)}")}


def overlap(arena: Arena, _disk: Path) -> Iterator[Row]:
    roomy = Worker(arena.programs, arena.device, arena.threads, extra_staging=32)
    for worker, where in ((roomy, "pinned memory"), (arena.worker, "an ordinary array")):
        for sample in ("f32", "u16"):
            pair = arena.pair(MEDIAN, "noise", sample, 512)
            runs = worker.run(MEDIAN.words(arena.folder), *pair, 3)
            ours = sorted(runs, key=lambda run: run["first_to_last"])[1]
            larger = max(("kernels", "transfers"), key=ours.__getitem__)
            name = f"first upload to last download, median 7³ {sample}, data in {where}"
            span = ("first to last", ours["first_to_last"])
            yield ratio(name, span, (larger, ours[larger]))
    roomy.close()


def cpu_peers(arena: Arena, disk: Path) -> Iterator[Row]:
    ceilings = arena.ceilings()
    for case, data, sample in (
        (MEDIAN, "noise", "f32"),
        (MEDIAN, "noise", "u16"),
        (MEDIAN, "noise", "u8"),
        (MEDIAN, "scan", "u16"),
        (Case("median", "3"), "noise", "f32"),
        (Case("median", "3"), "noise", "u16"),
        (Case("gaussian", "2"), "noise", "f32"),
        (Case("mean", "7"), "noise", "f32"),
        (Case("convolve", "7"), "noise", "f32"),
        (Case("convolve", "31"), "noise", "f32"),
        (Case("min", "7"), "noise", "f32"),
        (Case("min", "7"), "noise", "u16"),
    ):
        cell, pair = (
            arena.contest(case, data, sample, 256, 7, 0.3),
            arena.pair(case, data, sample, 256),
        )
        fastest = next(rival["peer"] for rival in cell["rivals"] if rival["equal"])
        rival = rival_part(
            arena.duel("DIPlib" if case.name == "min" else fastest, case, pair, 60), 256
        )
        source = tiff(arena, disk, data, sample, 256)
        whole, copying = median_seconds(
            [command(arena, case.words(arena.folder), source), copy(source)], 9
        )
        name, ours = label(case, data, sample), cell["ours"]
        row = ratio(f"whole command, 256³, {name}", rival, ("ours", whole))
        yield row | {"parts": (*row["parts"], f"`cp` {duration(copying)}")}
        row = ratio(f"library call, 256³, {name}", rival, ("ours", ours["seconds"]))
        least = floor(case, pair[0].array().itemsize, 256, ceilings, ours["method"])
        yield row | {"parts": (row["parts"][1], f"floor {duration(least)}")}


def windows(arena: Arena, disk: Path) -> Iterator[Row]:
    side = 512 if arena.device == "gpu" else 256

    def compare(name: str, data: str, *cases: Case) -> Row:
        def cost(case: Case) -> float:
            return float(arena.alone(case, data, "u16", side, 0)["seconds"])

        for case in cases:
            arena.alone(case, data, "u16", TINY, 0)
        repeats = 15 if max(cases[0].size) < 15 else 1
        times = median_seconds([partial(cost, case) for case in cases], repeats)
        names = [f"{case.name} {case.window}" for case in cases]
        return ratio(name, *zip(names, times, strict=True))

    for data in ("noise", "scan"):
        name = f"median u16, {data}, 31³ over 15³"
        yield compare(name, data, Case("median", "31"), Case("median", "15"))
    for width in ("7", "31"):
        name, box = f"median u16, a ball over its box, {width}³", Case("median", width)
        yield compare(name, "noise", Case("median", f"ball {width}"), box)
    for width in ("3", "7"):
        name, median = f"outliers over median, u16, {width}³", Case("median", width)
        yield compare(name, "noise", Case("outliers", width), median)

    stages = ("median --size 5", "gaussian --sigma 1")
    source = tiff(arena, disk, "noise", "f32", side)
    calls = [command(arena, words, source) for words in (*stages, f"run '{' | '.join(stages)}'")]
    first, second, chain = median_seconds(calls, 3)
    name = "median 5³ then gaussian sigma 1, f32, a chain over two commands"
    yield ratio(name, ("chain", chain), ("commands", first + second))


def depth(arena: Arena, disk: Path) -> Iterator[Row]:
    def run(depth: int, sample: str, options: str = "") -> tuple[float, int]:
        source, output = tiff(arena, disk, "noise", sample, 512, depth), disk / "out.tif"
        words = f"median --size 7 --device {arena.device} --threads {arena.threads} -q {options}"
        runs = []
        for _ in range(1 if options else 3):
            output.unlink(missing_ok=True)
            runs.append(peak_memory(arena.programs.arguments(words, source, output)))
        source.unlink()
        return sorted(runs)[len(runs) // 2]

    (shallow, little), (deep, much) = run(400, "u16"), run(4000, "u16")
    name = "ten times the depth, median 7³ u16"
    yield ratio(f"{name}: time", ("4000 planes", deep), ("400", shallow))
    yield figure(
        f"{name}: memory",
        much / little,
        "×",
        f"{much / 1e6:.0f} MB",
        f"{little / 1e6:.0f} MB",
    )
    if arena.device == "cpu":
        _, peak = run(2048, "f32", "--memory 200M")
        yield figure("peak memory, 2 GiB of 512² planes, `--memory 200M`", peak / 1e6, " MB")


def start_up(arena: Arena, disk: Path) -> Iterator[Row]:
    source, output = tiff(arena, disk, "noise", "u16", 32), disk / "out.tif"
    (seconds,) = median_seconds(
        [timed(arena.programs.arguments("median --size 3", source, output), output)], 31
    )
    yield figure("start-up: `median --size 3` on 32³, no device named", seconds * 1e3, " ms")


def gpu_commands(arena: Arena, disk: Path) -> Iterator[Row]:
    words = "median --size 7"
    opening = command(arena, f"{words} --dry-run", tiff(arena, disk, "noise", "u16", 32))
    source = tiff(arena, disk, "noise", "f32", 512)
    ours, context, copying = median_seconds(
        [command(arena, words, source), opening, copy(source)], 5
    )
    name = "whole command, 512³ f32, median 7³, over opening a context plus `cp`"
    row = ratio(name, ("ours", ours), ("both", context + copying))
    yield row | {
        "parts": (row["parts"][0], f"context {duration(context)}", f"`cp` {duration(copying)}")
    }

    source = tiff(arena, disk, "noise", "u16", 1024, 4096)
    # A first copy readies the page cache, so that one round will do.
    copy(source)()
    gpu, copying = median_seconds([command(arena, words, source), copy(source)], 1)
    yield ratio("whole command, 8 GiB u16, median 7³, over `cp`", ("ours", gpu), ("`cp`", copying))
    (disk / "out.tif").unlink()
    _, peak = peak_memory(
        arena.programs.arguments(f"{words} --device gpu", source, disk / "out.tif")
    )
    yield figure("the same: peak host memory", peak / 2**30, " GiB")
    source.unlink()


def batch(arena: Arena, disk: Path) -> Iterator[Row]:
    scans, looped = 200, 5
    folders = [disk / name for name in ("scans", "batch", "loop")]
    for folder in folders:
        folder.mkdir()
    names = [f"scan{number}.tif" for number in range(scans)]
    for name in names:
        shutil.copy(tiff(arena, disk, "scan", "u16", 96), folders[0] / name)
    words, arguments = f"median --size 5 --device {arena.device} -q", arena.programs.arguments
    loop = [timed(arguments(words, folders[0] / it, folders[2] / it))() for it in names[:looped]]
    together = timed(
        arguments(f"{words} --out-dir", folders[1], *(folders[0] / it for it in names))
    )()
    assert all(filecmp.cmp(folders[1] / it, folders[2] / names[0], shallow=False) for it in names)
    scaled = (f"shell loop (scaled from {looped})", float(np.median(loop)) * scans)
    yield ratio(f"{scans} scans of 96³, a shell loop over one batch", scaled, ("batch", together))
