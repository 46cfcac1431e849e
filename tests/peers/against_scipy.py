"""Holds the composite filters, `calc`, new grids, levels and `stats` against their Python peers.

Usage: against_scipy.py BINARY DEVICE
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from scipy.interpolate import CubicHermiteSpline
from skimage.filters import (
    rank,
    threshold_li,
    threshold_multiotsu,
    threshold_otsu,
    threshold_triangle,
)

RNG = np.random.default_rng(5)
SHAPE = (9, 13, 70)
SMOOTH = ndimage.gaussian_filter(RNG.normal(0, 1, SHAPE), 1.5)
SCAN = (2000 + 900 * np.tanh(30 * SMOOTH) + RNG.normal(0, 150, SHAPE)).astype(np.uint16)
FLOATS = RNG.normal(0, 100, SHAPE).astype(np.float32)
LABELS = np.digitize(SMOOTH + RNG.normal(0, 0.05, SHAPE), [-0.1, 0, 0.05, 0.1]).astype(np.uint8)
LOPSIDED = np.array([[[1, 0, 0, 1], [0, 0, 1, 1], [1, 0, 0, 0]], [[0, 1, 0, 0]] * 3])
MASK = SMOOTH > -0.05


def percentile(values, percent):
    ordered = np.sort(values[np.isfinite(values)])
    return ordered[min(int(ordered.size * percent / 100), ordered.size - 1)]


def rounded(values):
    return np.floor(values + 0.5)


def rescaled(values, low, high, top):
    return np.clip((values.astype(float) - float(low)) * top / (float(high) - float(low)), 0, top)


def mode(window):
    values, counts = np.unique(window, return_counts=True)
    winners, own = values[counts == counts.max()], window[window.size // 2]
    return own if own in winners else winners[0]


def morphology():
    """Each case is the words, the input, the answer, the output's type and the tolerance."""
    listed = json.dumps(LOPSIDED.tolist(), separators=(",", ":"))
    windows = {
        "--size 4,3,2": {"size": (2, 3, 4)},
        f"--footprint {listed}": {"footprint": LOPSIDED},
    }
    tools = {"erode": "erosion", "dilate": "dilation", "open": "opening", "close": "closing"}
    for name, tool in tools.items():
        for (words, window), border in zip(windows.items(), ("reflect", "wrap"), strict=True):
            answer = getattr(ndimage, f"grey_{tool}")(SCAN, mode=border, **window)
            yield f"{name} {words} --border {border}", SCAN, answer, "uint16", 0
    twice = ndimage.grey_dilation(ndimage.grey_dilation(SCAN, 2), 2)
    yield "dilate --size 2 --repeat 2", SCAN, twice, "uint16", 0
    for volume in (LABELS, SCAN // 64, FLOATS):
        yield (
            "mode --size 5,3,3",
            volume,
            ndimage.generic_filter(volume, mode, (3, 3, 5)),
            volume.dtype,
            0,
        )
    # Of two labels in an odd window none can tie.
    binary = LABELS // 2 % 2
    majority = rank.majority(np.pad(binary, 2, "symmetric"), np.ones((5, 5, 5)))[2:-2, 2:-2, 2:-2]
    yield "mode --size 5", binary, majority, "uint8", 0


def linear():
    exact, scan = FLOATS.astype(float), SCAN.astype(float)
    gaussian = ndimage.gaussian_filter
    yield (
        "gaussian --sigma 1.5,1,0.8 --order 1,0,2",
        FLOATS,
        gaussian(exact, (0.8, 1, 1.5), (2, 0, 1)),
        "float32",
        1e-3,
    )
    yield "dog --sigma 1", SCAN, gaussian(scan, 1) - gaussian(scan, 1.6), "float32", 0.03
    yield "dog --sigma 0 --sigma2 2,1,0", SCAN, scan - gaussian(scan, (0, 1, 2)), "float32", 0.03
    yield "laplace --border mirror", SCAN, ndimage.laplace(scan, mode="mirror"), "float32", 0
    yield "laplace --sigma 1.2", FLOATS, ndimage.gaussian_laplace(exact, 1.2), "float32", 1e-3
    gradient = ndimage.gaussian_gradient_magnitude
    yield "gradient --sigma 1", SCAN, gradient(scan, 1), "float32", 0.03
    yield (
        "gradient --sigma 1,0,0",
        FLOATS,
        abs(gaussian(exact, (0, 0, 1), (0, 0, 1))),
        "float32",
        1e-3,
    )
    per_unit = [
        gaussian(exact, (0.5, 2, 2), order) / step
        for order, step in zip(np.eye(3, dtype=int), (2, 0.5, 0.5), strict=True)
    ]
    yield (
        "gradient --sigma 1um --voxel-size 0.5,0.5,2um",
        FLOATS,
        np.linalg.norm(per_unit, axis=0),
        "float32",
        1e-3,
    )
    yield (
        "unsharp --sigma 1 --amount 0.7",
        SCAN,
        (scan + 0.7 * (scan - gaussian(scan, 1))).clip(0),
        "uint16",
        0.52,
    )
    yield (
        "gaussian --sigma 40 --subtract --type u16",
        SCAN,
        (scan - gaussian(scan, 40)).clip(0),
        "uint16",
        0.55,
    )
    yield "median --subtract", SCAN, scan - ndimage.median_filter(scan, 3), "float32", 0
    smooth = ndimage.median_filter(LABELS, 3)
    yield (
        "median --divide",
        LABELS,
        np.where(smooth > 0, LABELS / smooth.clip(1), 0),
        "float32",
        1e-6,
    )
    # The deviation is about 1, and 0 in the constant part.
    offset = np.where(SMOOTH > 0, FLOATS / 100 + 1000, 1000.1).astype(np.float32)
    for border in ("reflect", "constant --fill 999"):
        answer = ndimage.generic_filter(
            offset.astype(float), lambda it: (it - it[0]).std(), 3, mode=border.split()[0], cval=999
        )
        # Far below the offset only the documented floor holds.
        tolerance = np.where(answer > 0.01, 1e-4 * answer, 3.2e-4 * (answer > 0))
        yield f"std --border {border}", offset, answer, "float32", tolerance


def levels():
    for volume in (SCAN, FLOATS, FLOATS.astype(float), (SCAN - 2000).astype(np.int16)):
        yield "threshold --above otsu", volume, volume > threshold_otsu(volume), "uint8", 0
    inside = (threshold_otsu(SCAN[MASK]) < SCAN) & MASK
    yield "threshold --above otsu --mask MASK", SCAN, inside, "uint8", 0
    between = (FLOATS > -20.5) & (percentile(FLOATS, 90) > FLOATS)
    yield (
        "threshold --above -20.5 --below 90% --value 1000 --type u16",
        FLOATS,
        1000 * between,
        "uint16",
        0,
    )
    # These floats have no plateaus. against_objects.py checks those.
    peaks = (ndimage.maximum_filter(FLOATS, 5) == FLOATS) & (percentile(FLOATS, 50) < FLOATS)
    yield "peaks --size 5 --above 50%", FLOATS, peaks, "uint8", 0
    low, high = (percentile(SCAN[MASK], it) for it in (1, 99))
    words = "rescale --from 1%:99% --type u8 --mask MASK"
    yield words, SCAN, rounded(rescaled(SCAN, low, high, 255)), "uint8", 0
    yield "rescale", FLOATS, rescaled(FLOATS, FLOATS.min(), FLOATS.max(), 1), "float32", 1e-6
    answer = 5 - rescaled(SCAN, 1000, 3000, 10)
    yield "rescale --from 1000:3000 --to 5:-5 --type f64", SCAN, answer, "float64", 1e-12
    median = ndimage.median_filter(SCAN, 3)
    # A mask is closed as if empty space lay around it.
    closed = ndimage.binary_closing(np.pad(median > threshold_otsu(median), 1), np.ones((3, 3, 3)))
    closed = closed[1:-1, 1:-1, 1:-1]
    yield "run 'median | threshold --above otsu | close'", SCAN, closed, "uint8", 0


def expressions():
    v, (z, y, x) = FLOATS.astype(float), np.indices(SHAPE)
    for expression, answer in {
        "-v^2 / 1e4 + 2^-1 - 3 * -x": -(v**2) / 1e4 + 2**-1 - 3 * -x,
        "sqrt(abs(v)) + log(1 + abs(v)) * exp(-z / 4)": (
            np.sqrt(abs(v)) + np.log(1 + abs(v)) * np.exp(-z / 4)
        ),
        "min(v, y) - max(v, -x) + clamp(v, -5, 20)": (
            np.minimum(v, y) - np.maximum(v, -x) + v.clip(-5, 20)
        ),
        "where((x-30)^2 + (y-6)^2 < 6^2, v, 0)": np.where((x - 30) ** 2 + (y - 6) ** 2 < 36, v, 0),
        "v / (x - 3)": np.divide(v, x - 3, out=np.zeros(SHAPE), where=x != 3),
        "(v > 0) + (z == 2) * 2": (v > 0) + (z == 2) * 2,
        "where(isnan(sqrt(v)), -1, v)": np.where(v < 0, -1, v),
    }.items():
        yield f"calc '({expression})'", FLOATS, answer, "float32", 1e-3
        yield f"calc '({expression})'", v, answer, "float64", 1e-10
    truth = (SCAN <= 1500) | (SCAN >= 2500) & ~(y == 4)
    yield "calc 'v <= 1500 or v >= 2500 and not y == 4'", SCAN, truth, "uint8", 0
    yield "calc v/3 --type u8", SCAN // 8, rounded(SCAN // 8 / 3), "uint8", 0
    rest = SCAN.astype(float) - ndimage.median_filter(SCAN, 3)
    yield "run 'median | calc input-v'", SCAN, rest, "float32", 0


def resampled(volume, factors, by):
    """Applies a matrix along each axis, in which a tap past an edge counts for the edge voxel."""
    catmull_rom = CubicHermiteSpline([0, 1, 2], [1, 0, 0], [0, -0.5, 0])
    kernel = {"linear": lambda t: np.interp(t, [0, 1], [1, 0]), "cubic": catmull_rom}[by]
    matrices = []
    for length, factor in zip(volume.shape, factors, strict=True):
        matrix = np.zeros((max(1, int(rounded(length * factor))), length))
        taps = np.arange(-length, 2 * length)
        for index, row in enumerate(matrix):
            distances = abs(taps + 0.5 - (index + 0.5) / factor) * min(factor, 1)
            np.add.at(row, taps.clip(0, length - 1), kernel(distances.clip(max=2)))
        matrices.append(matrix / matrix.sum(axis=1, keepdims=True))
    return np.einsum("kz,jy,ix,zyx->kji", *matrices, volume.astype(float), optimize=True)


def grids():
    for by in ("linear", "cubic"):
        for factors in ((2, 2, 2), (0.6, 1, 0.37), (1.7, 0.45, 1.3)):
            words = "resample --factor {2},{1},{0} --by ".format(*factors) + by
            yield words, FLOATS, resampled(FLOATS, factors, by), "float32", 1e-3
            yield words, SCAN, resampled(SCAN, factors, by), "uint16", 0.51
    for by, order in (("nearest", 0), ("linear", 1)):
        answer = ndimage.zoom(FLOATS, (3, 1, 2), order=order, mode="nearest", grid_mode=True)
        yield f"resample --factor 2,1,3 --by {by}", FLOATS, answer, "float32", 1e-3 * order
    words = "resample --spacing finest --voxel-size 0.5,0.5,2um"
    yield words, FLOATS, resampled(FLOATS, (4, 1, 1), "linear"), "float32", 1e-3
    holes = np.where(np.indices(SHAPE).sum(axis=0) % 4 == 0, np.nan, FLOATS)
    for axis, name in enumerate("zyx"):
        for by, tolerance in (("max", 0), ("min", 0), ("mean", 1e-4), ("sum", 1e-3)):
            answer = getattr(np, f"nan{by}")(holes.astype(float), axis, keepdims=True)
            yield f"project --axis {name} --by {by}", holes, answer, "float32", tolerance


def check_stats(run, volume, mask):
    found = json.loads(run("stats --json" + " --mask MASK" * (mask is MASK), volume))["channels"][0]
    values = volume[mask & np.isfinite(volume)]
    assert (found["count"], found["nan"]) == (values.size, np.isnan(volume[mask]).sum()), found
    assert (found["min"], found["max"]) == (float(values.min()), float(values.max())), found
    for name, value in found["percentiles"].items():
        assert value == float(percentile(values, float(name))), (name, found)
    wide = values.astype(float)
    assert np.allclose([found["mean"], found["std"]], [wide.mean(), wide.std()], 1e-11), found
    is_wide_integer = volume.dtype.kind != "f" and volume.itemsize > 2
    assert found["otsu"] == float(threshold_otsu(wide if is_wide_integer else values)), found


def three_classes(values):
    """Tries every pair of splits in f64. scikit-image's f32 cannot tell 16-bit bins apart."""
    held, counts = np.unique(values, return_counts=True)
    weight, moment = np.cumsum(counts), np.cumsum(counts * (held - values.mean()))
    low, high = np.triu_indices(held.size - 1, 1)
    merit = moment[low] ** 2 / weight[low] + moment[high] ** 2 / (values.size - weight[high])
    best = np.argmax(merit + (moment[high] - moment[low]) ** 2 / (weight[high] - weight[low]))
    return held[low[best]], held[high[best]]


def check_levels(measure, volume, mask):
    values = volume[mask & np.isfinite(volume)]
    wide, is_narrow = values.astype(float), volume.itemsize <= 2
    peer = values.astype(int) if is_narrow else values if volume.dtype.kind == "f" else wide
    one_bin = 1 if is_narrow else 1.001 * np.ptp(wide) / 256
    rounding = wide.std() * (1e-6 if volume.dtype == np.float32 else 1e-10)
    low, high = three_classes(wide) if volume.itemsize == 2 else threshold_multiotsu(peer)
    for level, answer, tolerance in [
        ("li", threshold_li(peer), one_bin / 4),
        ("triangle", threshold_triangle(peer), one_bin / 4),
        ("otsu-low", low, one_bin),
        ("otsu-high", high, one_bin),
        ("mean", wide.mean(), rounding),
        ("mean+2.5sd", wide.mean() + 2.5 * wide.std(), rounding),
        ("mean-1sd", wide.mean() - wide.std(), rounding),
    ]:
        found = measure(f"threshold --above {level}" + " --mask MASK" * (mask is MASK), volume)
        assert abs(found - answer) <= tolerance, (level, volume.dtype, found, answer)


def main(binary, device, folder):
    source, target, mask = (folder / name for name in ("in.tif", "out.tif", "mask.tif"))
    tifffile.imwrite(mask, MASK.astype(np.uint8))

    def run(words, volume, *more):
        tifffile.imwrite(source, volume)
        words = [mask if word == "MASK" else word for word in shlex.split(words)]
        return subprocess.check_output([binary, *words, "-q", source, *more])

    def measure(words, volume):
        report = run(f"{words} --force --device {device} --report -", volume, target)
        return json.loads(report)["levels"][0]["values"][0]

    cases = [*morphology(), *linear(), *levels(), *expressions(), *grids()]
    for words, volume, answer, sample, tolerance in cases:
        run(f"{words} --force --device {device}", volume, target)
        output = tifffile.imread(target)
        assert output.dtype == sample, (words, output.dtype)
        assert output.squeeze().shape == answer.squeeze().shape, (words, output.shape)
        excess = abs(output.reshape(answer.shape).astype(float) - answer) - tolerance
        assert (excess <= 0).all(), (words, excess.max())

    holes = np.where(LABELS == 0, np.nan, np.where(LABELS == 4, np.inf, FLOATS))
    for volume in (
        SCAN,
        LABELS,
        (LABELS - 2).astype(np.int8),
        holes,
        holes / np.float64(7),
        (FLOATS * 1e4).astype(np.int32),
        (FLOATS * 1e9).astype(np.int64),
    ):
        check_stats(run, volume, MASK)
        check_stats(run, volume, np.ones(SHAPE, bool))
    skewed = np.exp(FLOATS / 70)
    wide = (FLOATS * 1e4).astype(np.int32)
    for volume in (
        SCAN,
        (SCAN // 16).astype(np.uint8),
        -SCAN.astype(np.int16),
        holes,
        skewed,
        wide,
    ):
        check_levels(measure, volume, np.ones(SHAPE, bool))
    for volume in (SCAN, 1000 - skewed.astype(float)):
        check_levels(measure, volume, MASK)
    print(f"{len(cases)} filters, the levels and the statistics agree on {device}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2], Path(scratch))
