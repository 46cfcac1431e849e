"""Times `volfilter convert` against tifffile, nibabel and cp doing the same read and write.

volfilter is timed as a whole command, the libraries by their calls alone. tifffile gets every core.
Each figure is the best of several runs on a warm cache. Needs numpy, scipy, tifffile, imagecodecs
and nibabel.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import tifffile
from numpy.typing import NDArray
from scipy.ndimage import zoom

Array = NDArray[Any]
CORES = os.cpu_count()


def scan_like(depth: int) -> Array:
    """Smooth structures on a dark background, with shot noise."""
    random = np.random.default_rng(0)
    coarse = random.normal(size=(depth // 16 + 1, 16, 16)).astype("f4")
    shapes = zoom(coarse, (16, 32, 32), order=1)[:depth]
    return np.asarray(random.poisson(100 + 1500 * np.clip(shapes, 0, None)), "u2")


def read(path: Path) -> Array:
    if path.suffix == ".tif":
        return tifffile.imread(path, maxworkers=CORES)
    image: Any = nib.load(path)
    return np.asarray(image.dataobj).T


def write(path: Path, data: Array, compression: str | None) -> None:
    if path.suffix == ".tif":
        tifffile.imwrite(path, data, compression=compression, maxworkers=CORES)
    else:
        image_of: Any = nib.Nifti1Image
        nib.save(image_of(data.T, np.eye(4)), path)


def rewrite(source: Path, output: Path, compression: str | None) -> None:
    write(output, read(source), compression)


def best_seconds(job: Callable[[], object], output: Path, runs: int) -> float:
    def once() -> float:
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return min(once() for _ in range(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=Path(__file__).parents[1] / "target/release/volfilter")
    parser.add_argument("--depth", type=int, default=256, help="planes of 512x512 u16")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    data = scan_like(arguments.depth)
    print(f"{data.nbytes >> 20} MiB of u16, {CORES} cores")
    print("| file | volfilter | peer | peer's time | ratio | our size | peer's size |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    cases = [
        ("deflate TIFF", ".tif", "deflate", "tifffile"),
        ("LZW TIFF", ".tif", "lzw", "tifffile"),
        ("zstd TIFF", ".tif", "zstd", "tifffile"),
        (".nii.gz", ".nii.gz", None, "nibabel"),
        ("plain TIFF", ".tif", None, "cp"),
        (".nii", ".nii", None, "cp"),
    ]
    for title, ending, compression, peer in cases:
        with tempfile.TemporaryDirectory() as folder:
            source, ours, theirs = (
                Path(folder, stem + ending) for stem in ["in", "ours", "theirs"]
            )
            write(source, data, compression)
            options = ["--compress", compression] if compression else []
            command = [arguments.binary, "convert", "-q", *options, source, ours]
            our_job = partial(subprocess.run, command, check=True)
            their_job: Callable[[], object] = partial(rewrite, source, theirs, compression)
            if peer == "cp":
                their_job = partial(subprocess.run, ["cp", source, theirs], check=True)
            our_time = best_seconds(our_job, ours, arguments.runs)
            their_time = best_seconds(their_job, theirs, arguments.runs)
            if not np.array_equal(read(ours), data):
                raise SystemExit(f"{title}: the voxels differ")
            our_size, their_size = (path.stat().st_size / 2**20 for path in [ours, theirs])
            print(
                f"| {title} | {our_time:.3f} s | {peer} | {their_time:.3f} s "
                f"| {their_time / our_time:.2f}× | {our_size:.1f} MiB | {their_size:.1f} MiB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
