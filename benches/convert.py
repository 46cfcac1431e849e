"""Times compressed files against an older volfilter and against tifffile, and compares sizes.

volfilter is timed as a whole `convert` from or to a plain NIfTI, and tifffile by its write from
memory alone, with every core. Each time is the best of several runs on a warm cache. Needs numpy,
scipy, tifffile and imagecodecs, and room for five times the volume in TMPDIR.
"""

import argparse
import filecmp
import gzip
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, zoom

Array = NDArray[Any]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
SIDE = 2048
OUTPUTS = {
    ".nii.gz": ["out.nii.gz"],
    "LZW TIFF": ["--compress", "lzw", "out.tif"],
    "deflate TIFF": ["--compress", "deflate", "out.tif"],
    "zstd TIFF": ["--compress", "zstd", "out.tif"],
}


def scan_like(depth: int) -> Array:
    """Smooth structures on a dark background, with shot noise."""
    shapes = zoom(np.random.default_rng(0).normal(size=(64, 64)), SIDE // 64, order=1)
    light = 100 + 1500 * np.clip(shapes, 0, None)
    data = np.empty((depth, SIDE, SIDE), "u2")

    def expose(z: int) -> None:
        data[z] = np.random.default_rng(z).poisson(np.roll(light, 5 * z, axis=0))

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(expose, range(depth)))
    return data


def small_volumes(scan: Array) -> dict[str, Array]:
    field = gaussian_filter(np.random.default_rng(1).normal(size=(16, 512, 512)), (2, 12, 12))
    field /= field.std()
    return {
        "noisy u16": scan[:1],
        "smooth u16": (10000 + 300 * field).astype("u2"),
        "smooth u8": (128 + 20 * field).astype("u1"),
        "smooth f32": field.astype("f4"),
        "labels u16": np.clip(2 * field, 0, None).astype("u2"),
        "mask u8": (field > 0).astype("u1"),
    }


def convert(binary: Path, *words: str) -> None:
    subprocess.run([binary, "convert", "--quiet", "--force", *words], check=True)


def save(binary: Path, data: Array, name: str) -> None:
    data.tofile("voxels.raw")
    shape = ",".join(map(str, data.shape[::-1]))
    convert(binary, "--raw", f"{shape}:{data.dtype.kind}{8 * data.itemsize}", "voxels.raw", name)
    os.remove("voxels.raw")


def gzip_as_nibabel(source: str, output: str) -> None:
    with open(source, "rb") as plain, gzip.open(output, "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed, 16 << 20)


def require(is_right: bool, what: str) -> None:
    if not is_right:
        raise SystemExit(f"{what}: the voxels differ")


def compare_sizes(ours: Path, baseline: Path, volumes: dict[str, Array]) -> None:
    print("| size against the baseline's | " + " | ".join(OUTPUTS) + " |")
    print("| --- " * (1 + len(OUTPUTS)) + "|")
    for title, data in volumes.items():
        save(ours, data, "small.nii")
        cells = []
        for *options, name in OUTPUTS.values():
            sizes = []
            for binary in [baseline, ours]:
                convert(binary, *options, "small.nii", name)
                sizes.append(os.path.getsize(name))
            if options:
                require(tifffile.imread(name).tobytes() == data.tobytes(), title)
            else:
                require(gzip.decompress(Path(name).read_bytes()).endswith(data.tobytes()), title)
            cells.append(f"{sizes[1] / sizes[0] - 1:+.1%}")
        print(f"| {title} | " + " | ".join(cells) + " |", flush=True)


def best_seconds(job: Callable[[], object], output: str, runs: int) -> float:
    def once() -> float:
        Path(output).unlink(missing_ok=True)
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return min(once() for _ in range(runs))


def compare_times(ours: Path, baseline: Path, data: Array, runs: int) -> None:
    def seconds(binary: Path, *words: str) -> float:
        return best_seconds(partial(convert, binary, *words), words[-1], runs)

    def row(job: str, peer: str, theirs: float, own: float, target: str = "") -> None:
        cells = [job, f"{own:.2f} s", peer, f"{theirs:.2f} s", f"{theirs / own:.2f}", target]
        print("| " + " | ".join(cells) + " |", flush=True)

    def against_baseline(job: str, target: str, *words: str) -> None:
        row(job, "baseline", seconds(baseline, *words), seconds(ours, *words), target)

    print("\n| job | our time | peer | its time | our speed, as a multiple | target |")
    print("| --- " * 6 + "|")
    against_baseline("copy `.nii`", "", "in.nii", "out.nii")
    against_baseline("write `.nii.gz`", "0.67", "in.nii", "out.nii.gz")
    for job, target, name in [("our", "1", "out.nii.gz"), ("zlib's", "", "other.nii.gz")]:
        against_baseline(f"read {job} `.nii.gz`", target, name, "out.nii")
        require(filecmp.cmp("in.nii", "out.nii", shallow=False), name)
        os.remove(name)
    write = partial(tifffile.imwrite, "out.tif", data, compression="lzw", maxworkers=CORES)
    theirs = best_seconds(partial(write, photometric="minisblack"), "out.tif", runs)
    row("write LZW TIFF", "tifffile", theirs, seconds(ours, "in.nii", *OUTPUTS["LZW TIFF"]))
    require(np.array_equal(tifffile.imread("out.tif", maxworkers=CORES), data), "LZW TIFF")
    for title in ["deflate TIFF", "zstd TIFF"]:
        against_baseline(f"write {title}", "", "in.nii", *OUTPUTS[title])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).parents[1] / "target/release/volfilter"
    parser.add_argument("--volfilter", type=Path, default=built)
    parser.add_argument("--baseline", type=Path, required=True, help="the older volfilter")
    parser.add_argument("--depth", type=int, default=96, help=f"planes of {SIDE}x{SIDE} u16")
    parser.add_argument("--runs", type=int, default=2)
    arguments = parser.parse_args()
    ours, baseline = arguments.volfilter.resolve(), arguments.baseline.resolve()
    data = scan_like(arguments.depth)
    print(f"{data.nbytes >> 20} MiB of u16, {CORES} cores, tifffile {tifffile.__version__}\n")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        save(ours, data, "in.nii")
        # One core takes long over this, and nothing is timed meanwhile.
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(gzip_as_nibabel, "in.nii", "other.nii.gz")
            compare_sizes(ours, baseline, small_volumes(data))
            other.result()
        compare_times(ours, baseline, data, arguments.runs)
