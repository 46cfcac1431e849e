"""Measures how time and memory grow with the size of planes and of metadata.

Each case runs at its size and at ten times that size, under its budget and with ample memory. Time
per voxel should not grow, the budget should cost at most half as much time again, and the peak
should be at most 40 MB over the budget. One case is on disk at a time, in TMPDIR, and takes under
10 GB. Needs numpy and tifffile, and Linux or macOS.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

Array = NDArray[Any]
# Writes the input into a folder at a multiple of its size; gives its arguments and its voxels.
Maker = Callable[[Path, float], tuple[list[str], int]]

AMPLE = f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') // 2 >> 20}M"
# A child inherits the peak of the process that starts it, so a small one does.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, peak)
"""


@dataclass(frozen=True)
class Case:
    name: str
    make: Maker
    command: str
    budget: str
    output: str = "out.tif"


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float
    error: str


def noise(shape: tuple[int, ...], dtype: str) -> Array:
    return np.random.default_rng(0).integers(0, 64, shape, "u1").astype(dtype)


def widened(side: int, factor: float) -> int:
    return max(16, round(side * math.sqrt(factor)))


def counted(count: int, factor: float) -> int:
    return max(2, round(count * factor))


def write_sparse(path: Path, shape: tuple[int, ...], dtype: str) -> None:
    """An uncompressed TIFF with one row of noise in 32, and holes between them."""
    photometric = "rgb" if len(shape) == 4 else "minisblack"
    tifffile.imwrite(path, shape=shape, dtype=dtype, photometric=photometric)
    row = noise(shape[2:], dtype).tobytes()
    with tifffile.TiffFile(path) as tiff:
        start = tiff.pages.first.dataoffsets[0]
    with path.open("r+b") as file:
        for index in range(0, shape[0] * shape[1], 32):
            os.pwrite(file.fileno(), row, start + index * len(row))


def write_repeated(path: Path, chunk: Array, shape: tuple[int, ...], **layout: Any) -> None:
    """A deflate TIFF all of whose strips or tiles are the same."""
    data, count = zlib.compress(chunk.data, 1), math.prod(shape) // chunk.size
    chunks: Any = repeat(data, count)
    tifffile.imwrite(
        path, chunks, shape=shape, dtype=chunk.dtype, compression="zlib", bigtiff=True, **layout
    )


def wide(folder: Path, factor: float) -> tuple[list[str], int]:
    side = widened(8000, factor)
    write_sparse(folder / "in.tif", (6, side, side), "u2")
    return ["in.tif"], 6 * side**2


def huge(folder: Path, factor: float) -> tuple[list[str], int]:
    shape = (max(1, round(factor)), *[widened(30000, min(factor, 1))] * 2)
    write_sparse(folder / "in.tif", shape, "u1")
    return ["in.tif"], math.prod(shape)


def one_strip(folder: Path, factor: float) -> tuple[list[str], int]:
    side = widened(9487, factor)
    plane = np.zeros((side, side), "u1")
    plane[::32] = noise((side,), "u1")
    write_repeated(folder / "in.tif", plane, (2, side, side), rowsperstrip=side)
    return ["in.tif"], 2 * side**2


def deep_tiles(folder: Path, factor: float) -> tuple[list[str], int]:
    side, tile = max(64, widened(2048, factor) // 64 * 64), noise((64, 64, 64), "u2")
    write_repeated(folder / "in.tif", tile, (64, side, side), tile=tile.shape, volumetric=True)
    return ["in.tif"], 64 * side**2


def rgb(is_compressed: bool, folder: Path, factor: float) -> tuple[list[str], int]:
    side = widened(4000, factor) // 16 * 16
    shape = (5, side, side, 3)
    if is_compressed:
        strip = noise((16, side, 3), "u1")
        write_repeated(folder / "in.tif", strip, shape, rowsperstrip=16, photometric="rgb")
    else:
        write_sparse(folder / "in.tif", shape, "u1")
    return ["in.tif"], math.prod(shape)


def masked(folder: Path, factor: float) -> tuple[list[str], int]:
    shape = (5, *[widened(4000, factor)] * 2)
    write_sparse(folder / "in.tif", shape, "u2")
    write_sparse(folder / "mask.tif", shape, "f8")
    return ["--mask", "mask.tif", "in.tif"], math.prod(shape)


def batch(folder: Path, factor: float) -> tuple[list[str], int]:
    shape = (8, *[widened(3000, factor)] * 2)
    for name in ["a.tif", "b.tif"]:
        write_sparse(folder / name, shape, "u2")
    return ["a.tif", "b.tif", "--out-dir"], 2 * math.prod(shape)


def described(is_ome: bool, folder: Path, factor: float) -> tuple[list[str], int]:
    depth = counted(1000, factor)
    data, labels = noise((depth, 16, 16), "u1"), [f"slice {z}" for z in range(depth)]
    each = {"Plane": {"PositionZ": list(range(depth))}} if is_ome else {"Labels": labels}
    metadata = {"axes": "ZYX", **each}
    tifffile.imwrite(folder / "in.tif", data, ome=is_ome, imagej=not is_ome, metadata=metadata)
    return ["in.tif"], data.size


def channels(folder: Path, factor: float) -> tuple[list[str], int]:
    data = noise((counted(200, factor), 32, 32), "u1")
    (folder / "in").mkdir()
    for z in range(8):
        tifffile.imwrite(folder / f"in/{z}.tif", data, imagej=True, metadata={"axes": "CYX"})
    return ["in"], 8 * data.size


def samples(layout: Any, folder: Path, factor: float) -> tuple[list[str], int]:
    count = counted(500, factor)
    data = noise((8, 32, 32, count) if layout == "contig" else (8, count, 32, 32), "u1")
    tifffile.imwrite(folder / "in.tif", data, photometric="minisblack", planarconfig=layout)
    return ["in.tif"], data.size


def claimed(_folder: Path, factor: float) -> tuple[list[str], int]:
    return ["--raw", f"1,1,{round(200_000_000_000 * max(factor, 1))}:u8", "-"], 0


def endless(_folder: Path, _factor: float) -> tuple[list[str], int]:
    return ["--raw", "1,1,1:u8", "-"], 0


CASES = [
    Case("8000² u16, median 7", wide, "median --size 7", "1G"),
    Case("8000² u16, gaussian 3", wide, "gaussian --sigma 3", "1G"),
    Case("30000² u8", huge, "median", "1G"),
    Case("one strip a page, to zstd", one_strip, "median --compress zstd", "200M"),
    Case("one strip a page, to a folder", one_strip, "median", "200M", "out/"),
    Case("volumetric tiles", deep_tiles, "median", "100M"),
    Case("RGB", partial(rgb, False), "median", "250M"),
    Case("compressed RGB", partial(rgb, True), "median", "250M"),
    Case("f64 mask", masked, "median", "350M"),
    Case("batch of two", batch, "median", "300M", "out"),
    Case("OME planes to a folder", partial(described, True), "convert", "100M", "out/"),
    Case("ImageJ labels to a folder", partial(described, False), "convert", "100M", "out/"),
    Case("folder of many channels", channels, "convert", "100M"),
    Case("interleaved samples", partial(samples, "contig"), "convert", "100M"),
    Case("planar samples", partial(samples, "separate"), "convert", "100M"),
    Case("refusal: endless depth", claimed, "median", "100M", "out/"),
    Case("refusal: endless spec", endless, "run --spec /dev/zero", "100M"),
    Case("refusal: endless kernel", endless, "convolve --kernel /dev/zero", "100M"),
]


def run(binary: Path, folder: Path, words: list[str], budget: str) -> Run:
    command = [str(binary), words[0], "-q", "--device", "cpu", "--memory", budget, *words[1:]]
    done = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCHER, *command],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    )
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out.tif").unlink(missing_ok=True)
    status, seconds, peak = done.stdout.split()
    error = "" if status == "0" else f"status {status}: {' '.join(done.stderr.split())}"
    return Run(float(seconds), int(peak) / 2**20, error)


def measure(binary: Path, case: Case, factor: float) -> str:
    with tempfile.TemporaryDirectory() as name:
        inputs, voxels = case.make(Path(name), factor)
        words = [*case.command.split(), *inputs, case.output]
        tight = run(binary, Path(name), words, case.budget)
        if tight.error or not voxels:
            speed = f"{tight.error or 'not refused'} | "
        else:
            ample = run(binary, Path(name), words, AMPLE)
            ratio = ample.error or f"{tight.seconds / ample.seconds:.2f}×"
            speed = f"{tight.seconds / voxels * 1e9:.2f} | {ratio}"
    return (
        f"| {case.name} | {factor:g}× | {tight.seconds:.2f} | {speed} "
        f"| {tight.peak_mib:.0f}M | {case.budget} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).parents[1] / "target/release/volfilter"
    parser.add_argument("--binary", type=Path, default=built)
    parser.add_argument("--cases", default="", help="only those with this in their name")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores; ample memory is {AMPLE}")
    print("| case | size | s | ns a voxel | against ample memory | peak | budget |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for case in CASES:
        for factor in [1, 10] if arguments.cases in case.name else []:
            print(measure(arguments.binary.resolve(), case, factor * arguments.scale), flush=True)
