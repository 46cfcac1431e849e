"""Times the calls that people make without any flag, each beside its peer in the same run.

`images` needs OpenCV, `signal` and `series` need SciPy, and `headline` and `means` DIPlib.
The parts that start with `gpu` run only with `--device gpu`, and `gpu-arrays` needs CuPy.
The files lie in TMPDIR.
"""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import tifffile
from cases import Array, plane
from ours import timed
from turns import Bench, Call, clocked, require_close, row, run_parts, scan


def image(side: int, sample: str) -> Array:
    return plane("wide", sample, side, 0)


def images(bench: Bench) -> Iterator[str]:
    opencv = import_module("cv2")
    opencv.setNumThreads(bench.threads)
    blur = partial(opencv.GaussianBlur, ksize=(17, 17), sigmaX=2, borderType=opencv.BORDER_REFLECT)
    for words, sample, peer, tolerance in (
        ("gaussian --sigma 2,2,0", "f32", blur, 0.1),
        ("median --size 3,3,1 --border nearest", "u16", partial(opencv.medianBlur, ksize=3), 0),
        ("median --size 5,5,1 --border nearest", "u16", partial(opencv.medianBlur, ksize=5), 0),
    ):
        array = image(bench.side, sample)
        ours, theirs = bench.run(words, array), partial(peer, array)
        require_close(words, ours(), theirs(), tolerance)
        other, own = bench.seconds([clocked(theirs), clocked(ours)])
        yield row(f"Python, {bench.side}² {sample}, `{words}`", ("OpenCV", other), ("ours", own))


def signal(bench: Bench) -> Iterator[str]:
    samples = np.random.default_rng(0).random(bench.side, "f4")
    for name, size, tolerance in (("gaussian_filter", 2, 1e-6), ("median_filter", 11, 0)):
        theirs, ours = (
            partial(getattr(import_module(f"{package}.ndimage"), name), samples, size)
            for package in ("scipy", "volfilter")
        )
        require_close(name, ours()[None], theirs()[None], tolerance)
        other, own = bench.seconds([clocked(theirs), clocked(ours)])
        measure = f"Python, {bench.side:,} samples of f32, `{name}` of {size}"
        yield row(measure, ("SciPy", other), ("ours", own))


def series(bench: Bench) -> Iterator[str]:
    shape = (bench.side, bench.side, 36, 300)
    array = np.random.default_rng(0).random(shape, "f4")
    plain = array.reshape(-1, 4 * bench.side, 300)
    gaussian = import_module("volfilter.ndimage").gaussian_filter
    ours = partial(gaussian, array, (1, 1, 1, 0))
    expected = import_module("scipy.ndimage").gaussian_filter(array, (1, 1, 1, 0))
    require_close("the series", ours(), expected, 1e-6)
    last, whole = bench.seconds([clocked(ours), clocked(partial(gaussian, plain, 1))])
    measure = f"Python, a Gaussian of {'×'.join(map(str, shape))} over one of a plain volume"
    yield row(measure, ("series", last), ("plain", whole))


def beside_diplib(bench: Bench, words: str, array: Array, name: str, *arguments: Any) -> str:
    dip = import_module("diplib")
    dip.SetNumberOfThreads(bench.threads)
    tifffile.imwrite(bench.folder / "in.tif", array)
    peer = partial(getattr(dip, name), dip.Image(array), *arguments)
    command, start = bench.command(words, "out.tif"), time.perf_counter()
    expected, other = np.asarray(peer()), time.perf_counter() - start
    # A median takes DIPlib half a minute, so it runs only once.
    if name == "MedianFilter":
        (own,) = bench.seconds([command])
    else:
        other, own = bench.seconds([clocked(peer), command])
    inner = (slice(50, -50),) * 3
    tolerance = 0 if name == "MedianFilter" else 1e-4 * array.max()
    require_close(words, bench.read("out.tif")[inner], expected[inner], tolerance)
    measure = f"whole command, {bench.side}³ {array.dtype}, `{words}`"
    return row(measure, ("DIPlib", other), ("ours", own))


def cube(side: int, data: str, sample: str) -> Array:
    return np.stack([plane(data, sample, side, z) for z in range(side)])


def headline(bench: Bench) -> Iterator[str]:
    box = import_module("diplib").Kernel(7, "rectangular")
    floats, integers = (cube(bench.side, "noise", it) for it in ("f32", "u16"))
    for array in (floats, integers):
        yield beside_diplib(bench, "median --size 7", array, "MedianFilter", box)
    yield beside_diplib(bench, "gaussian --sigma 2", floats, "Gauss", [2], [0], "FIR", [], 4)


def means(bench: Bench) -> Iterator[str]:
    for width in (45, 63, 101):
        box = import_module("diplib").Kernel(width, "rectangular")
        yield beside_diplib(bench, f"mean --size {width}", scan(bench.side, "f4"), "Uniform", box)


def against_baseline(bench: Bench, words: str, data: str, sample: str) -> str:
    tifffile.imwrite(bench.folder / "in.tif", cube(bench.side, data, sample))
    calls = [bench.command(words, "old.tif", is_old=True), bench.command(words, "new.tif")]
    old, new = bench.seconds(calls)
    require_close(words, bench.read("new.tif"), bench.read("old.tif"), 1e-2 * ("gauss" in words))
    measure = f"whole command, {bench.side}³ {sample} ({data}), `{words}`"
    return row(measure, ("baseline", old), ("ours", new))


def baseline(bench: Bench) -> Iterator[str]:
    yield against_baseline(bench, "gaussian --sigma 2", "noise", "f32")
    yield against_baseline(bench, "median --size 7", "noise", "f32")
    for window in ("--size 3", "--size 7", "--size 9", "--size 11", "--shape ball --radius 15"):
        for data in ("noise", "wide"):
            yield against_baseline(bench, f"median {window}", data, "u16")


def baseline_start(bench: Bench) -> Iterator[str]:
    yield against_baseline(replace(bench, device="auto"), "median --size 3", "scan", "u16")


def first_runs(bench: Bench, words: str, count: int, before: str = "convert") -> list[float]:
    """Times the first runs of a command, for a user who has run only the one `before` it."""
    with tempfile.TemporaryDirectory() as cache:
        names = ("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "POCL_CACHE_DIR")
        environment = os.environ | dict.fromkeys(names, cache)
        subprocess.run(bench.arguments(before, "in.tif", "out.tif"), env=environment, check=True)
        arguments = bench.arguments(words, "in.tif", "out.tif")
        call = clocked(partial(subprocess.run, arguments, env=environment, check=True))
        seconds = []
        for _ in range(count):
            (bench.folder / "out.tif").unlink(missing_ok=True)
            seconds.append(call())
        return seconds


def gpu_commands(bench: Bench) -> Iterator[str]:
    bench.write_input("u2")
    for words, other_window in (
        ("median --size 7", "median --size 5"),
        ("median --size 21", "median --size 15"),
        ("median --shape ball --radius 10", "median --size 15"),
        ("min --shape ball --radius 35", "min --shape ball --radius 5"),
        ("gaussian --sigma 2", "gaussian --sigma 1"),
        ("gaussian --sigma 1 --repeat 30", "gaussian --sigma 2"),
        ("nlmeans", "median --size 3"),
    ):
        first, *later = first_runs(bench, words, 3)
        (new,) = first_runs(bench, words, 1, other_window)
        cpu = min(first_runs(replace(bench, device="cpu"), words, 2))
        auto = first_runs(replace(bench, device="auto"), words, 3)
        name = f"{bench.side}³ u16, `{words}`"
        ever = f"with no kernel cached {first * 1e3:.0f} ms"
        yield row(f"{name}, a new window on a GPU", ("first", new), ("later", min(later)), ever)
        yield row(f"{name}, the first run of `auto`", ("auto", auto[0]), ("CPU", cpu))
        yield row(f"{name}, its third run", ("auto", auto[2]), ("the better", min(cpu, *later)))


def gpu_arrays(bench: Bench) -> Iterator[str]:
    cupy, peer = import_module("cupy"), import_module("cupyx.scipy.ndimage")

    def through_cupy(name: str, size: int, array: Array) -> Any:
        return getattr(peer, name)(cupy.asarray(array), size).get()

    for array in (scan(bench.side // 2, "f4"), scan(bench.side, "f4")):
        for words, name, size in (
            ("gaussian --sigma 2", "gaussian_filter", 2),
            ("median --size 3", "median_filter", 3),
        ):
            theirs: Call = partial(through_cupy, name, size, array)
            ours = [replace(bench, device=it).run(words, array) for it in ("gpu", "cpu", "auto")]
            require_close(words, ours[0](), theirs(), 1e-2)
            other, gpu, cpu, auto = bench.seconds([clocked(it) for it in (theirs, *ours)])
            measure = f"Python, {len(array)}³ f32, `{words}`"
            yield row(f"{measure}, on an open GPU", ("CuPy", other), ("ours", gpu))
            yield row(f"{measure}, by default", ("default", auto), ("the better", min(gpu, cpu)))


def gpu_stores(bench: Bench) -> Iterator[str]:
    bench.write_input("u2")
    subprocess.run(bench.arguments("convert", "in.tif", "in.zarr"), check=True)
    arguments = bench.arguments("median --size 7", "in.zarr", "out.zarr")

    def filtered() -> float:
        shutil.rmtree(bench.folder / "out.zarr", ignore_errors=True)
        return clocked(partial(subprocess.run, arguments, check=True))()

    copy = bench.folder / "copy.tif"
    copied = timed(["cp", "--reflink=never", str(bench.folder / "in.tif"), str(copy)], copy)
    own, other = bench.seconds([filtered, copied])
    yield row(f"{bench.side}³ u16, median 7³, Zarr to Zarr", ("ours", own), ("`cp`", other))


PARTS = {
    "images": (images, 4096, 15),
    "signal": (signal, 10**7, 7),
    "series": (series, 64, 7),
    "headline": (headline, 256, 9),
    "means": (means, 256, 5),
    "baseline": (baseline, 256, 3),
    "baseline-start": (baseline_start, 32, 200),
    "gpu-commands": (gpu_commands, 512, 1),
    "gpu-arrays": (gpu_arrays, 512, 7),
    "gpu-stores": (gpu_stores, 1024, 3),
}


def main() -> None:
    run_parts(__doc__, PARTS)
