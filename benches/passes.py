"""Times jobs of several passes, `calc` and `resample`, each beside its peer in the same run.

The parts `level` and `repeats` run the command, and need numpy and tifffile. `calc` and
`resample` call the Python package. `calc` needs numexpr, and `resample` takes whichever of
bioimage-cpp, SimpleITK and DIPlib are installed. The files lie in TMPDIR.
"""

import json
import shlex
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from cases import Array
from turns import Bench, Call, clocked, require_close, row, run_parts, scan


def level(bench: Bench) -> Iterator[str]:
    bench.write_input("f4")
    chain = bench.command("run 'nlmeans | threshold --above otsu'", "mask.tif")
    both, alone = bench.seconds([chain, bench.command("nlmeans", "clean.tif")])
    expected = bench.result("threshold --above otsu", "clean.tif")
    require_close("the mask", bench.read("mask.tif"), expected, 0)
    measure = f"{bench.side}³ f32, `nlmeans \\| threshold --above otsu` over `nlmeans`"
    yield row(measure, ("both", both), ("alone", alone))


def repeats(bench: Bench) -> Iterator[str]:
    bench.write_input("f4")
    words, trace = "gaussian --sigma 1 --repeat", bench.folder / "timeline.json"
    many, one = bench.seconds([bench.command(f"{words} {it}", f"{it}.tif") for it in (30, 1)])
    expected = bench.result(f"{words} 29", "1.tif")
    require_close("30 repeats", bench.read("30.tif"), expected, 0)

    def uploads(count: int) -> str:
        bench.result(f"{words} {count} --timeline {shlex.quote(str(trace))}", "in.tif")
        events = json.loads(trace.read_text())["traceEvents"]
        times = [event["dur"] for event in events if event["name"] == "upload"]
        return f"{len(times)} in {sum(times) / 1e3:.1f} ms"

    measure = f"{bench.side}³ f32, `gaussian --sigma 1`, 30 repeats over one"
    yield row(measure, ("30", many), ("one", one), f"uploads {uploads(30)} over {uploads(1)}")


def calc(bench: Bench) -> Iterator[str]:
    numexpr, expression = import_module("numexpr"), "(v - dark) / (flat - dark)"
    numexpr.set_num_threads(bench.threads)
    for dtype in ("u2", "f4"):
        v = scan(bench.side, dtype)
        # With f32 images numexpr computes in f32 too.
        images = {"dark": v[0].astype("f4") / 16, "flat": v[-1].astype("f4") + 2000}
        ours = bench.run(f"calc '{expression}'", v, volumes=images)
        theirs = partial(numexpr.evaluate, expression, {"v": v, **images})
        require_close("calc", ours(), theirs(), 1e-6)
        peer, own = bench.seconds([clocked(theirs), clocked(ours)])
        measure = f"Python, {bench.side}³ {v.dtype}, `calc` of a flat field"
        yield row(measure, ("numexpr", peer), ("ours", own))


def by_bioimage(array: Array, factor: float, threads: int) -> Call:
    matrix = np.column_stack([np.eye(3) / factor, np.full(3, 0.5 / factor - 0.5)])
    box = tuple(slice(0, round(length * factor)) for length in array.shape)
    transform = import_module("bioimage_cpp").transformation.affine_transform
    return partial(transform, array, matrix, bounding_box=box, order=1)


def by_itk(array: Array, factor: float, threads: int) -> Call:
    itk = import_module("SimpleITK")
    image, resampler = itk.GetImageFromArray(array), itk.ResampleImageFilter()
    resampler.SetNumberOfThreads(threads)
    resampler.SetInterpolator(itk.sitkLinear)
    resampler.SetSize([round(length * factor) for length in image.GetSize()])
    resampler.SetOutputSpacing([1 / factor] * 3)
    resampler.SetOutputOrigin([0.5 / factor - 0.5] * 3)
    return partial(resampler.Execute, image)


def by_diplib(array: Array, factor: float, threads: int) -> Call:
    dip = import_module("diplib")
    dip.SetNumberOfThreads(threads)
    return partial(dip.Resampling, dip.Image(array), [factor], [0.5 - 0.5 / factor], "linear")


RESAMPLERS = {"bioimage_cpp": by_bioimage, "SimpleITK": by_itk, "diplib": by_diplib}


def as_array(image: Any) -> Array:
    is_itk = type(image).__module__.startswith("SimpleITK")
    return np.asarray(import_module("SimpleITK").GetArrayFromImage(image) if is_itk else image)


def resample(bench: Bench) -> Iterator[str]:
    """It enlarges, as the peers do not widen their kernels when they shrink a volume."""
    factor, inner = 2, (slice(2, -2),) * 3
    installed = {name: it for name, it in RESAMPLERS.items() if find_spec(name)}
    assert installed, f"install one of {', '.join(RESAMPLERS)}"
    # A peer may round an integer down, and after each axis.
    for dtype, tolerance in (("u2", 3), ("f4", 1e-2)):
        array = scan(bench.side, dtype)
        ours = bench.run(f"resample --factor {factor} --by linear", array)
        peers = {name: it(array, factor, bench.threads) for name, it in installed.items()}
        for name, call in peers.items():
            require_close(name, ours()[inner], as_array(call())[inner], tolerance)
        own, *times = bench.seconds([clocked(it) for it in (ours, *peers.values())])
        best, *others = sorted(zip(peers, times, strict=True), key=lambda peer: peer[1])
        measure = f"Python, {bench.side}³ {array.dtype}, linear `resample --factor {factor}`"
        yield row(measure, best, ("ours", own), *(f"{it} {s * 1e3:.1f} ms" for it, s in others))


# Each part with its side and its rounds, for under half a minute on two cores.
PARTS = {
    "level": (level, 160, 5),
    "repeats": (repeats, 256, 3),
    "calc": (calc, 384, 9),
    "resample": (resample, 128, 5),
}


def main() -> None:
    run_parts(__doc__, PARTS)
