"""Times every filter at four sizes, through the command, Python and Rust, and lists the worst.

The command is compared with `cp` of its input, and the calls with a copy of the array. Rust writes
to an array that exists. A heavy filter gets no input that would take it longer than `--seconds`.
The files lie in TMPDIR.
"""

import argparse
import os
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from cases import Array, Volume
from ours import Programs, Worker, median_seconds, timed
from scipy.ndimage import gaussian_filter
from turns import Bench, clocked

SHAPES = {"32³": (32,) * 3, "256³": (256,) * 3, "4096²": (4096,) * 2, "2 GiB": (1024,) * 3}
OF_SCANS = """
median --size 3; median --size 7; percentile --percentile 20 --size 5; outliers --threshold 500
mean --size 7; gaussian --sigma 2; bilateral --sigma 1 --range 500; nlmeans; std --size 5
tophat --shape ball --radius 10; dog --sigma 2; laplace --sigma 2; gradient --sigma 2
unsharp --sigma 2; vesselness --sigma 2; deconvolve --sigma 2; peaks --size 5
threshold --above otsu; rescale; calc "v * 2 + 1"; min --size 7; open --shape ball --radius 3
bin --factor 2,2,1; resample --factor 0.5; project; convert
"""
OF_MASKS = """
close --shape ball --radius 15; mode --size 3; label; keep --min-size 100; fill-holes; split
distance; thickness
"""


def foam(shape: tuple[int, ...]) -> Array:
    """Smooth random pores in a bright solid, with noise. Large volumes repeat a part."""
    rng = np.random.default_rng(1)
    part = tuple(min(length, 256 if len(shape) == 3 else length) for length in shape)
    field = gaussian_filter(rng.standard_normal(part, "f4"), 4, mode="wrap")
    values = 12000 + 6000 * np.tanh(4 * field / field.std()) + 600 * rng.standard_normal(part, "f4")
    return np.tile(values.astype("u2"), [a // b for a, b in zip(shape, part, strict=True)])


def raw_volume(path: Path, array: Array) -> Volume:
    if not path.exists():
        array.tofile(path)
    sample = f"{'f' if array.dtype.kind == 'f' else 'u'}{8 * array.itemsize}"
    return Volume(path, sample, lengths=array.shape)


def measure(bench: Bench, programs: Programs, words: str, array: Array) -> list[float]:
    """The seconds of the command, of `cp`, of Python's call, of a copy, and of Rust's call."""
    source, copy = bench.folder / "in.tif", bench.folder / "copy.tif"
    copied = timed(["cp", "--reflink=never", str(source), str(copy)], copy)
    call = bench.run(words, array)
    calls = [bench.command(words, "out.tif"), copied, clocked(call), clocked(array.copy)]
    seconds = median_seconds(calls, bench.rounds)
    result = raw_volume(bench.folder / "out.raw", bench.read("out.tif"))
    worker = Worker(programs, bench.device, bench.threads)
    chain = '{"stages": []}' if words == "convert" else words
    runs = worker.run(chain, raw_volume(bench.folder / "in.raw", array), result, bench.rounds)
    worker.close()
    result.path.unlink()
    return [*seconds, statistics.median(run["call"] for run in runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--programs", type=Path, help="a folder with volfilter and worker, built")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    programs = Programs.build(options.programs)
    per_voxel: dict[str, float] = {}
    rows = []
    print("| input | filter | command, ms | over `cp` | Python, ms | over a copy | Rust, ms |")
    print("| --- " * 7 + "|")
    for size in options.sizes:
        scan = foam(SHAPES[size])
        for filters, array in ((OF_SCANS, scan), (OF_MASKS, scan > 12000)):
            with tempfile.TemporaryDirectory() as folder:
                where = (programs.command, None, options.device, options.threads)
                bench = Bench(*where, 0, 1, Path(folder))
                tifffile.imwrite(
                    bench.folder / "in.tif", array.view("u1") if array.dtype == bool else array
                )
                for words in filters.strip().replace("\n", "; ").split("; "):
                    expected = per_voxel.get(words, 0) * array.size
                    if expected > options.seconds:
                        continue
                    rounds = 3 if expected < 0.3 else 1
                    own, copied, call, copy, rust = measure(
                        replace(bench, rounds=rounds), programs, words, array
                    )
                    # A small input shows mostly the start of the command.
                    if array.size > 1 << 20:
                        per_voxel.setdefault(words, own / array.size)
                    rows.append((own / copied, size, words))
                    cells = (
                        f"{a * 1e3:.1f} | {a / b:.1f}×" for a, b in ((own, copied), (call, copy))
                    )
                    print(
                        f"| {size} | `{words}` | {' | '.join(cells)} | {rust * 1e3:.1f} |",
                        flush=True,
                    )
    print("\nThe worst ratios to `cp`:")
    for ratio, size, words in sorted(rows, reverse=True)[:10]:
        print(f"- {ratio:.0f}×: `{words}` of {size}")
