"""Times whole commands on Zarr stores, beside dask-image and zarr-python on the same cores.

Needs numpy, scipy, tifffile, zarr and dask-image. Every tool uses zstd at level 1 with a checksum,
and chunks of 128x128x64. The peers' times leave out their imports.
"""

import argparse
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr
from cases import Array, plane
from peers import module
from zarr.codecs import ZstdCodec

LAYOUT: dict[str, Any] = {
    "chunks": (64, 128, 128),
    "compressors": ZstdCodec(level=1, checksum=True),
}


def scan(side: int, depth: int) -> Array:
    return np.stack([plane("scan", "u16", side, z) for z in range(depth)])


def create(path: Path, like: Any) -> Any:
    return zarr.create_array(path, shape=like.shape, dtype=like.dtype, **LAYOUT)


def load(path: Path) -> Array:
    if path.suffix == ".tif":
        return tifffile.imread(path)
    return np.asarray(zarr.open_array(path / "0" if (path / "0").exists() else path))


def seconds(write: Callable[[Path, Path], None], source: Path, output: Path, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
        start = time.perf_counter()
        write(source, output)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def volfilter(binary: Path, words: str, source: Path, output: Path) -> None:
    command = [str(binary), *shlex.split(f"{words} --device cpu -q"), str(source), str(output)]
    subprocess.run(command, check=True)


def dask_median(source: Path, output: Path) -> None:
    voxels = module("dask.array").from_zarr(source)
    filtered = module("dask_image.ndfilters").median_filter(voxels, size=7)
    filtered.store(create(output, voxels), lock=False)


def tiff_to_zarr(source: Path, output: Path) -> None:
    voxels = tifffile.memmap(source, mode="r")
    create(output, voxels)[...] = voxels


def zarr_to_tiff(source: Path, output: Path) -> None:
    tifffile.imwrite(output, load(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of volfilter")
    parser.add_argument("--side", type=int, default=512, help="of the cube; convert takes 4 cubes")
    options = parser.parse_args()
    module("dask_image.ndfilters")
    with tempfile.TemporaryDirectory() as scratch:
        small, large, tiff = (Path(scratch, it) for it in ("small.zarr", "large.zarr", "large.tif"))
        cube = scan(options.side, options.side)
        create(small, cube)[...] = cube
        tifffile.imwrite(tiff, np.tile(cube, (1, 2, 2)))
        tiff_to_zarr(tiff, large)
        for words, source, ending, name, peer, repeats in (
            ("median --size 7", small, "zarr", "dask-image", dask_median, 1),
            ("convert --levels 1", tiff, "zarr", "zarr-python", tiff_to_zarr, 5),
            ("convert", tiff, "zarr", "zarr-python", tiff_to_zarr, 5),
            ("convert", large, "tif", "zarr-python", zarr_to_tiff, 5),
        ):
            ours, theirs = (Path(scratch, f"{it}.{ending}") for it in ("ours", "theirs"))
            own = seconds(partial(volfilter, options.binary, words), source, ours, 5)
            other = seconds(peer, source, theirs, repeats)
            if not np.array_equal(load(ours), load(theirs)):
                raise AssertionError(f"{words} differs from {name}")
            job = f"{words}, {source.suffix} to .{ending}"
            print(f"{job}: {other / own:.3g}× ({name} {other:.3g} s, ours {own:.3g} s)", flush=True)
