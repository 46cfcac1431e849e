"""The figures for non-local means and the bilateral filter.

The peers weigh their neighbours a little differently, so our output is held against a plain sum.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from arena import Arena, Row
from cases import Array, Volume, volume
from figures import command, duration, figure, ratio, tiff
from jobs import clocked
from ours import median_seconds
from peers import module

# About that of the scan. With much less, most weights would vanish, and some peers skip those.
NOISE = 13
NLMEANS = f"nlmeans --noise {NOISE}"
BILATERAL = f"bilateral --sigma 2 --range {2 * NOISE}"


def check(words: str, source: Array, output: Array) -> None:
    """Compares voxels along the diagonal with a sum in float64."""
    is_bilateral = words == BILATERAL
    reach, half = (4, 0) if is_bilateral else (5, 1)
    offsets = np.array(list(itertools.product(range(-reach, reach + 1), repeat=3)))
    for at in range(reach + half, len(source) - reach - half, 5):
        window = source[(slice(at - reach - half, at + reach + half + 1),) * 3].astype(float)
        patches = np.lib.stride_tricks.sliding_window_view(window, (2 * half + 1,) * 3)
        patches = patches.reshape(len(offsets), -1)
        distances = ((patches - patches[len(offsets) // 2]) ** 2).mean(axis=1)
        if is_bilateral:
            exponents = (offsets**2).sum(axis=1) / 8 + distances / (8 * NOISE**2)
        else:
            exponents = (distances - 2 * NOISE**2).clip(0) / (0.6 * NOISE) ** 2
        mean = np.average(patches[:, patches.shape[1] // 2], weights=np.exp(-exponents))
        if not abs(output[at, at, at] - mean) <= 1e-4 * np.ptp(window):
            raise AssertionError(f"{words} gives {output[at, at, at]} at {at}, not {mean}")


def peer_seconds(name: str, source: Volume, threads: int) -> float:
    data = np.array(source.array())
    call: Callable[[], Any]
    match name:
        case "scikit-image":
            nlmeans = module("skimage.restoration").denoise_nl_means
            call = partial(nlmeans, data, 3, 5, 0.6 * NOISE, fast_mode=True, sigma=NOISE)
        case "DIPY classic" | "DIPY blockwise":
            # The classic method has our patch and search box. The other's default box is 5³.
            nlmeans, method = module("dipy.denoise.nlmeans").nlmeans, name.split()[1]
            call = partial(nlmeans, data, NOISE, method=method, rician=False, num_threads=threads)
        case "SimpleITK":
            itk = module("SimpleITK")
            itk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
            call = partial(itk.Bilateral, itk.GetImageFromArray(data), 2.0, 2 * NOISE)
        case _:
            dip, method = module("diplib"), "full" if name == "DIPlib" else "xysep"
            dip.SetNumberOfThreads(threads)
            image = dip.Image(data, None)
            call = partial(dip.BilateralFilter, image, tonalSigma=2 * NOISE, method=method)
    # A quick peer gets further tries, and its best one counts.
    times = [clocked(call)[0]]
    while len(times) < 3 and sum(times) < 10:
        times.append(clocked(call)[0])
    return min(times)


def rival(arena: Arena, name: str, side: int) -> tuple[str, float]:
    source = volume(arena.folder, "scan", "f32", side)
    return name, arena.pool(name.split()[0]).apply(peer_seconds, (name, source, arena.threads))


def measured(arena: Arena, words: str, side: int) -> float:
    """The seconds of the kernels, or of a library call, after a check of the result."""
    source = volume(arena.folder, "scan", "f32", side)
    target = Volume.create(arena.folder / f"{words.split()[0]}-{side}.f32", "f32", side)
    seconds = float(arena.worker.measure(words, source, target, 3)["seconds"])
    check(words, source.array(), target.array())
    target.path.unlink()
    return seconds


def contest(arena: Arena, disk: Path, words: str, side: int, *peers: list[str]) -> Row:
    """Our command against the fastest of the first peers. The others' times are only listed."""
    source = tiff(arena, disk, "scan", "f32", side)
    ours = ("ours", median_seconds([command(arena, words, source)], 5)[0])
    rivals, others = ([rival(arena, name, side) for name in names] for names in peers)
    best, *rest = sorted(rivals, key=lambda it: it[1]) + others
    row = ratio(f"whole command, {side}³, `{words}` f32, values under 400", best, ours)
    return row | {"parts": (*row["parts"], *(f"{who} {duration(it)}" for who, it in rest))}


def cpu_denoisers(arena: Arena, disk: Path) -> Iterator[Row]:
    measured(arena, BILATERAL, 256)
    yield contest(arena, disk, BILATERAL, 256, ["DIPlib", "SimpleITK"], ["DIPlib separable"])
    # These peers would take minutes on a larger cube.
    measured(arena, NLMEANS, 128)
    yield contest(arena, disk, "nlmeans", 128, ["scikit-image"], ["DIPY classic", "DIPY blockwise"])


def gpu_denoisers(arena: Arena, disk: Path) -> Iterator[Row]:
    for words in (NLMEANS, BILATERAL):
        yield figure(f"kernels, 512³, `{words}` f32", measured(arena, words, 512) * 1e3, " ms")
    source = tiff(arena, disk, "scan", "f32", 512)
    (gpu,) = median_seconds([command(arena, "nlmeans", source)], 3)
    cpu = (f"our CPU on {arena.threads} threads", command(arena, "nlmeans", source, "cpu")())
    yield ratio("whole command, 512³, `nlmeans` f32", cpu, ("ours", gpu))
