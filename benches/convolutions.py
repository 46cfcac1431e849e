"""Times `deconvolve` and `vesselness` beside their peers, in the same run.

On the CPU it needs scipy, scikit-image and tifffile, and takes bioimage-cpp if that is installed.
On a GPU it needs CuPy, and gives the time of the kernels. The files lie in TMPDIR.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from cases import Array
from ours import ROOT
from turns import Bench, Call, clocked, require_close, row, scan

# Without momentum, Richardson-Lucy takes up to this many iterations to fit as well as 15 with it.
PLAIN_ITERATIONS = 40


def widefield_psf() -> Array:
    """Two cones that meet at the focus."""
    z, y, x = np.indices((31, 31, 31)) - 15.0
    variance = 1.5**2 + (0.35 * z) ** 2
    psf = np.exp(-(x**2 + y**2) / (2 * variance) - z**2 / 72) / variance
    return np.asarray(psf / psf.sum(), "f4")


class Peer:
    """Plain Richardson-Lucy on an FFT library, with the PSF transformed once. It wraps around."""

    def __init__(self, arrays: Any, fft: Any, data: Array, psf: Array) -> None:
        padded = np.pad(psf, [(0, length - len(psf)) for length in data.shape])
        self.arrays, self.fft, self.data = arrays, fft, arrays.asarray(data, "f4")
        self.spectrum = fft.rfftn(arrays.asarray(np.roll(padded, -(len(psf) // 2), (0, 1, 2))))
        self.mirrored = self.spectrum.conj()

    def convolve(self, volume: Any, spectrum: Any) -> Any:
        transformed = self.fft.rfftn(volume)
        transformed *= spectrum
        return self.fft.irfftn(transformed, volume.shape, overwrite_x=True)

    def run(self, iterations: int) -> Any:
        estimate = self.convolve(self.data, self.mirrored)
        for _ in range(iterations):
            blurred = self.convolve(estimate, self.spectrum)
            self.arrays.maximum(blurred, 1e-3, out=blurred)
            estimate *= self.convolve(
                self.arrays.divide(self.data, blurred, blurred), self.mirrored
            )
        # Reading a voxel waits for a GPU.
        float(estimate[0, 0, 0])
        return estimate

    def misfit(self, estimate: Any) -> float:
        """Csiszár's divergence for each voxel, away from the faces."""
        inner = (slice(32, -32),) * 3
        model = self.convolve(self.arrays.asarray(estimate), self.spectrum)[inner]
        data = self.data[inner]
        return float((data * self.arrays.log(data / model) - data + model).mean(dtype="f8"))


def write_scene(bench: Bench, arrays: Any, fft: Any) -> Peer:
    """Beads and balls over a dim background, blurred, with shot noise."""
    rng, psf = np.random.default_rng(0), widefield_psf()
    offsets = ((np.arange(bench.side) % 64 - 32) ** 2).astype("u2")
    truth = (offsets[:, None, None] + offsets[:, None] + offsets < 150) * np.float32(2000) + 100
    truth[tuple(rng.integers(0, bench.side, (3, bench.side**3 // 20_000)))] = 2e5
    peer = Peer(arrays, fft, truth, psf)
    arrays.random.seed(0)
    peer.data = arrays.random.poisson(peer.convolve(peer.data, peer.spectrum)).astype("f4")
    tifffile.imwrite(bench.folder / "in.tif", getattr(peer.data, "get", peer.data.view)())
    tifffile.imwrite(bench.folder / "psf.tif", psf)
    return peer


def equal_fit(peer: Peer, ours: Array) -> tuple[int, str]:
    """The most plain iterations, in steps of five, that still fit worse than ours."""
    goal, count = peer.misfit(ours), PLAIN_ITERATIONS
    while (misfit := peer.misfit(peer.run(count))) < goal:
        count -= 5
    return count, f"misfit {goal:.3f}, and {misfit:.3f} for the peer"


def kernels(bench: Bench, words: str, output: str) -> Callable[[], float]:
    trace = bench.folder / "timeline.json"
    command = bench.command(f"{words} --timeline {trace}", output)

    def seconds() -> float:
        command()
        events = json.loads(trace.read_text())["traceEvents"]
        return float(sum(it["dur"] for it in events if it.get("cat", "").endswith("kernels"))) / 1e6

    return seconds


def deconvolve_on_gpu(bench: Bench) -> Iterator[str]:
    peer = write_scene(bench, import_module("cupy"), import_module("cupyx.scipy.fft"))
    words = f"deconvolve --psf {bench.folder / 'psf.tif'}"
    count, fit = equal_fit(peer, bench.result(words, "in.tif"))
    calls = [kernels(bench, words, "out.tif"), clocked(partial(peer.run, count))]
    ours, theirs = bench.seconds(calls)
    title = f"kernels, {bench.side}³ f32, `deconvolve` with a PSF of 31³"
    yield row(title, (f"CuPy, {count} iterations", theirs), ("ours", ours), fit)
    yield row("one iteration", ("CuPy", theirs / (count + 0.5)), ("ours", ours / 15.5))

    tight = bench.command(f"{words} --device-memory {bench.side**3}", "tight.tif")()
    ample = bench.command(words, "out.tif")()
    require_close("a quarter", bench.read("tight.tif"), bench.read("out.tif"), 0)
    title = "whole command, `--device-memory` a quarter of the volume, over ample memory"
    yield row(title, ("a quarter", tight), ("ample", ample), "the same bytes")


def vesselness_on_gpu(bench: Bench) -> Iterator[str]:
    bench.write_input("f4")
    for more in ("", " --contrast 100"):
        words = f"vesselness --sigma 1 --sigma2 4{more}"
        [seconds] = bench.seconds([kernels(bench, words, "out.tif")])
        yield f"| kernels, {bench.side}³ f32, `{words}` | {seconds * 1e3:.1f} ms | |"


def deconvolve_on_cpu(bench: Bench) -> Iterator[str]:
    fft, side = import_module("scipy.fft"), bench.side
    with fft.set_workers(bench.threads):
        peer = write_scene(bench, np, fft)
        words = f"deconvolve --psf {bench.folder / 'psf.tif'}"
        count, fit = equal_fit(peer, bench.result(words, "in.tif"))
        calls = [bench.command(words, "out.tif"), clocked(partial(peer.run, count))]
        ours, theirs = bench.seconds(calls)
        restore = import_module("skimage.restoration").richardson_lucy
        slow = clocked(partial(restore, peer.data, widefield_psf(), 2, clip=False))() * count / 2
    title = f"whole command, {side}³ f32, `deconvolve` with a PSF of 31³"
    other = f"scikit-image (scaled from 2 iterations) {slow:.1f} s"
    yield row(title, (f"`scipy.fft`, {count} iterations", theirs), ("ours", ours), other, fit)


def vesselness_on_cpu(bench: Bench) -> Iterator[str]:
    volume = scan(min(bench.side, 256), "f4")
    tifffile.imwrite(bench.folder / "in.tif", volume)
    frangi = import_module("skimage.filters").frangi
    start = time.perf_counter()
    frangi(volume, [2], black_ridges=False)
    rivals = {"scikit-image": time.perf_counter() - start}
    calls = [bench.command("vesselness --sigma 2", "out.tif")]
    if find_spec("bioimage_cpp"):
        eigenvalues: Call = partial(
            import_module("bioimage_cpp").filters.hessian_of_gaussian_eigenvalues, volume, 2.0
        )
        calls.append(clocked(eigenvalues))
    ours, *others = bench.seconds(calls)
    rivals |= zip(["bioimage-cpp's eigenvalues"], others, strict=False)
    for rival in rivals.items():
        yield row(
            f"whole command, {len(volume)}³ f32, `vesselness --sigma 2`", rival, ("ours", ours)
        )


PARTS = {
    "deconvolve": {"cpu": deconvolve_on_cpu, "gpu": deconvolve_on_gpu},
    "vesselness": {"cpu": vesselness_on_cpu, "gpu": vesselness_on_gpu},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="by default all")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/volfilter")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.threads} threads\n| measure | figure | from |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        where = (options.binary.resolve(), None, options.device, options.threads)
        bench = Bench(*where, options.side, options.rounds, Path(folder))
        for part in options.parts:
            for line in PARTS[part][options.device](bench):
                print(line, flush=True)
