"""The figures of the Python package, which must be installed."""

import json
import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from arena import Arena, Row, agreement
from cases import Array, Case, Volume, plane, volume
from figures import duration, figure, label, ratio
from jobs import clocked
from ours import median_seconds, peak_memory
from peers import module

IMPORT = """
import time, numpy
start = time.perf_counter()
from volfilter import ndimage, run
print(time.perf_counter() - start)
"""
# Zarr imports CuPy wherever that is installed, which would count as the job's memory.
STREAM_IMPORTS = """
import sys
sys.modules["cupy"] = None
import h5py, volfilter, zarr
"""
STREAM = f"""{STREAM_IMPORTS}
data = h5py.File(sys.argv[1])["data"]
out = zarr.create_array(sys.argv[2], shape=data.shape, chunks=(64, 128, 128), dtype=data.dtype)
volfilter.run("median", data, out, device="cpu")
"""


def seconds_of(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Callable[[], float]:
    return lambda: clocked(partial(call, *arguments, **keywords))[0]


def scipy_call(ndimage: Any, case: Case) -> Callable[..., Any]:
    if case.name == "gaussian":
        return partial(ndimage.gaussian_filter, sigma=case.numbers)
    if case.name == "convolve":
        return partial(ndimage.convolve, weights=case.kernel())
    name = {"min": "minimum_filter", "median": "median_filter"}[case.name]
    window = {"footprint": case.footprint()} if case.is_ball else {"size": case.size}
    return partial(getattr(ndimage, name), **window)


def package() -> Any:
    os.environ["VOLFILTER_DEVICE"] = "cpu"
    return module("volfilter")


def seconds_to_stop(words: str, array: Array, delay: float) -> float:
    """From Ctrl-C to the exception. On one thread, a call lasts longer than the delay."""
    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.perf_counter()
    try:
        while True:
            package().run(words, array, threads=1)
    except KeyboardInterrupt:
        return time.perf_counter() - start - delay


def in_rust(arena: Arena, case: Case, source: Volume, target: Volume) -> float:
    return float(arena.worker.run(case.words(arena.folder), source, target, 1)[0]["call"])


def python_costs(arena: Arena, disk: Path) -> Iterator[Row]:
    """What the package adds to the Rust library's call on the same memory."""
    volfilter = package()
    for case, sample in (
        (Case("median", "7"), "u16"),
        (Case("median", "7"), "f32"),
        (Case("gaussian", "2"), "f32"),
    ):
        source, target = arena.pair(case, "noise", sample, 256)
        array, out = source.array(), np.asarray(target.array(writable=True))
        call = scipy_call(volfilter.ndimage, case)
        calls = [seconds_of(call, array, output=out), seconds_of(call, array)]
        *ours, rust = median_seconds([*calls, partial(in_rust, arena, case, source, target)], 31)
        for kind, seconds in zip(("a given", "a new"), ours, strict=True):
            name = f"Python over Rust, 256³, {label(case, 'noise', sample)}, into {kind} array"
            yield ratio(name, ("Python", seconds), ("Rust", rust))

    tiny = np.arange(512, dtype="u2").reshape(8, 8, 8)
    calls = [
        seconds_of(volfilter.ndimage.median_filter, tiny, 3),
        seconds_of(volfilter.run, "median", tiny),
    ]
    for name, seconds in zip(("median_filter", "run"), median_seconds(calls, 501), strict=True):
        yield figure(f"Python, `{name}` on 8³", seconds * 1e3, " ms")

    imports = [
        json.loads(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(9)
    ]
    yield figure("Python, the import after NumPy's", statistics.median(imports) * 1e3, " ms")

    array = volume(arena.folder, "noise", "f32", 256).array()
    chains = ("median --size 31", "median --shape ball --radius 30", "gaussian --sigma 100")
    stops = {it: max(seconds_to_stop(it, array, delay) for delay in (0.3, 0.7)) for it in chains}
    parts = [f"`{words}` {duration(seconds)}" for words, seconds in stops.items()]
    yield figure("Python, Ctrl-C to the exception", max(stops.values()) * 1e3, " ms", *parts)


def python_scipy(arena: Arena, disk: Path) -> Iterator[Row]:
    """The same call of both modules, on the same array."""
    for case, sample in (
        (Case("median", "7"), "u16"),
        (Case("median", "7"), "f32"),
        (Case("median", "3"), "u16"),
        (Case("min", "ball 11"), "u16"),
        (Case("gaussian", "2"), "f32"),
        (Case("convolve", "7"), "f32"),
    ):
        array = np.array(volume(arena.folder, "noise", sample, 256).array())
        ours, theirs = (scipy_call(it, case) for it in (package().ndimage, module("scipy.ndimage")))
        seconds, expected = clocked(partial(theirs, array))
        if not agreement(case, expected, ours(array)):
            raise AssertionError(f"{case} differs from SciPy")
        name = f"Python, 256³, {label(case, 'noise', sample)}"
        [our_seconds] = median_seconds([seconds_of(ours, array)], 7)
        yield ratio(name, ("SciPy", seconds), ("ours", our_seconds))


def python_stream(arena: Arena, disk: Path) -> Iterator[Row]:
    """The whole process's memory, with no budget given."""
    source, target, shape = disk / "scan.h5", disk / "scan.zarr", (2048, 1024, 1024)
    layer = np.stack([plane("scan", "u16", shape[1], z) for z in range(64)])
    with module("h5py").File(source, "w") as file:
        data = file.create_dataset("data", shape, layer.dtype, chunks=(32, 128, 128))
        for z in range(0, shape[0], len(layer)):
            data[z : z + len(layer)] = layer
    _, peak = peak_memory([sys.executable, "-c", STREAM, str(source), str(target)])
    # Away from the ends, the volume repeats the layer.
    expected = package().run("median --border wrap", layer)[:, 1:-1, 1:-1]
    if not np.array_equal(module("zarr").open_array(target)[-128:-64, 1:-1, 1:-1], expected):
        raise AssertionError("the store differs from the result in memory")
    source.unlink()
    _, idle = peak_memory([sys.executable, "-c", STREAM_IMPORTS])
    name = "Python, peak memory, a median of 4 GiB from h5py to Zarr"
    yield figure(name, peak / 1e6, " MB", f"the imports alone {idle / 1e6:.0f} MB")
