"""The figures for whole jobs and for looking at a volume, beside the same in SciPy or CuPy."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from arena import Arena, Row
from cases import Array, Case, Volume, volume
from figures import command, copy, figure, ratio, tiff
from ours import median_seconds, timed
from peers import module

# The three whole jobs. The second is told a spacing of 2 µm.
MICRO_CT = (
    "run 'outliers --threshold 800 | median --size 5 | bin --factor 2"
    " | rescale --from 0.1%:99.9%' --type u8"
)
SPOTS = (
    "run 'median | tophat --shape ball --radius 10um | dog --sigma 2um | peaks --size 5 --above 40'"
    " --voxel-size 2um"
)
BONE = "run 'gaussian --sigma 1 | threshold --above otsu | close --shape ball --radius 35'"


def micro_ct(scan: Array) -> Any:
    ndimage = module("scipy.ndimage")
    median = ndimage.median_filter(scan, 3)
    clean = ndimage.median_filter(np.where(abs(scan.astype("i4") - median) >= 800, median, scan), 5)
    small = module("skimage.transform").downscale_local_mean(clean, 2)
    ends = tuple(np.percentile(small, [0.1, 99.9], method="higher"))
    return np.floor(module("skimage.exposure").rescale_intensity(small, ends, (0, 255)) + 0.5)


def spots(scan: Array) -> Any:
    ndimage, ball = module("scipy.ndimage"), Case("min", "ball 11").footprint()
    flat = ndimage.white_tophat(ndimage.median_filter(scan, 3), footprint=ball).astype("f4")
    blobs = ndimage.gaussian_filter(flat, 1) - ndimage.gaussian_filter(flat, 1.6)
    return (ndimage.maximum_filter(blobs, 5) == blobs) & (blobs > 40)


def bone(scan: Array) -> Any:
    smooth = module("scipy.ndimage").gaussian_filter(scan, 1, output="f4")
    # By distance transforms. SciPy's own closing would need 500 GB for this ball.
    solid = smooth > module("skimage.filters").threshold_otsu(smooth)
    return module("skimage.morphology").isotropic_closing(solid, 35)


def clocked(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def whole_jobs(arena: Arena, disk: Path) -> Iterator[Row]:
    tifffile, theirs = module("tifffile"), disk / "theirs.tif"
    # A sample in the middle of dark noise, so that a closing leaves something to compare.
    scan = np.array(volume(arena.folder, "wide", "u16", 256).array())
    scan[((np.indices(scan.shape, "i4") - 128) ** 2).sum(axis=0) > 80**2] //= 8
    source = disk / "sample.tif"
    tifffile.imwrite(source, scan)
    for name, words, job in (
        ("micro-CT to 8 bits", MICRO_CT, micro_ct),
        ("spots", SPOTS, spots),
        ("bone mask", BONE, bone),
    ):
        start = time.perf_counter()
        tifffile.imwrite(theirs, job(tifffile.imread(source)).astype("u1"))
        rival = ("SciPy and scikit-image", time.perf_counter() - start)
        ours = ("ours", median_seconds([command(arena, words, source)], 5)[0])
        answer, output = tifffile.imread(theirs), tifffile.imread(disk / "out.tif")
        # Floats round differently, which may move a voxel past a level.
        if (answer != output).sum() > 1e-3 * np.count_nonzero(answer):
            raise AssertionError(f"{name} differs from SciPy in {(answer != output).sum()} voxels")
        yield ratio(f"whole job, 256³ u16, {name}", rival, ours)


def composites(arena: Arena, disk: Path) -> Iterator[Row]:
    source = tiff(arena, disk, "wide", "u16", 256)
    pairs = [(f"tophat {it}", f"open {it}") for it in ("--shape ball --radius 15", "--size 15")]
    for size in (3, 5, 7):
        median = f"median --size {size}"
        for last in ("rescale --from 5000:50000", "threshold --above 25000"):
            pairs.append((f"run '{median} | {last}'", median))
    for both, base in pairs:
        times = median_seconds([command(arena, words, source) for words in (both, base)], 21)
        name = f"{both} over {base.split()[0]}".replace("|", "\\|")
        yield ratio(name, ("both", times[0]), ("alone", times[1]))

    # Sixteen labels, with speckle along their edges.
    scan = volume(arena.folder, "scan", "u16", 256).array()
    z, y, x = np.indices(scan.shape, "u1") // 128
    labels = (scan > 170) + 2 * x + 4 * y + 8 * z
    module("tifffile").imwrite(source := disk / "labels.tif", labels)
    majority = module("skimage.filters.rank").majority
    seconds, _ = clocked(lambda: majority(labels, np.ones((5, 5, 5))))
    ours = ("ours", median_seconds([command(arena, "mode --size 5", source)], 9)[0])
    yield ratio("whole command, 256³, mode 5³ u8", ("scikit-image", seconds), ours)


def looking(arena: Arena, disk: Path) -> Iterator[Row]:
    arguments, threads = arena.programs.arguments, f"--threads {arena.threads} -q"
    source = tiff(arena, disk, "wide", "u16", 512, 4096)
    ours, copying = median_seconds([timed(arguments(f"stats {threads}", source)), copy(source)], 3)
    yield ratio("whole command, 2 GiB u16, `stats`, over `cp`", ("ours", ours), ("`cp`", copying))
    source.unlink()
    source = tiff(arena, disk, "wide", "u16", 1024, 4096)
    preview = arguments(f"median --size 7 {threads} --preview", disk / "look.png", source)
    seconds = median_seconds([timed(preview)], 3)[0]
    yield figure("whole command, 8 GiB u16, a preview of median 7³ with no output", seconds, " s")
    source.unlink()


def gpu_composites(arena: Arena, _disk: Path) -> Iterator[Row]:
    cupy, ndimage = module("cupy"), module("cupyx.scipy.ndimage")
    ball, smooth = cupy.asarray(Case("min", "ball 31").footprint()), ndimage.gaussian_filter
    rivals: dict[str, tuple[str, Callable[[Any], Any]]] = {
        "tophat --shape ball --radius 15": (
            "u16",
            lambda it: ndimage.white_tophat(it, footprint=ball),
        ),
        "dog --sigma 2": ("f32", lambda it: smooth(it, 2) - smooth(it, 3.2)),
        "gradient --sigma 2": ("f32", lambda it: ndimage.gaussian_gradient_magnitude(it, 2)),
    }
    for words, (sample, rival) in rivals.items():
        source = volume(arena.folder, "noise", sample, 512)
        target = Volume.create(arena.folder / f"{words.split()[0]}.{sample}", sample, 512)
        ours = arena.worker.measure(words, source, target, 3)["seconds"]
        data, times = cupy.asarray(source.array()), []
        # The first call compiles.
        for _ in range(2 if sample == "u16" else 5):
            cupy.cuda.Device().synchronize()
            start = time.perf_counter()
            result = rival(data)
            cupy.cuda.Device().synchronize()
            times.append(time.perf_counter() - start)
        if not np.allclose(result.get(), target.array(), 0, 1e-5):
            raise AssertionError(f"{words} differs from CuPy")
        target.path.unlink()
        yield ratio(f"kernels, 512³, `{words}` {sample}", ("CuPy", min(times)), ("ours", ours))
