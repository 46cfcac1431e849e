"""Holds `deconvolve` and `vesselness` against their formulas in float64, with SciPy and NumPy.

Usage: against_convolutions.py BINARY DEVICE
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from against_objects import Runner
from scipy import ndimage, signal

RNG = np.random.default_rng(9)


def blur(volume, psf):
    margins = [(length // 2, length // 2) for length in psf.shape]
    return signal.convolve(np.pad(volume, margins, "symmetric"), psf / psf.sum(), "valid", "fft")


def richardson_lucy(volume, psf, iterations, background=0.0):
    data = np.clip(volume.astype(float) - background, 0, None)
    floor = data.max() / 1e6
    estimates = [np.clip(blur(data, np.flip(psf)), floor, None)] * 2
    for step in range(iterations):
        before, now = estimates
        guess = np.clip(now + (now - before) * max(step - 1, 0) / (step + 2), now / 2, None)
        ratio = data / np.clip(blur(guess, psf), floor, None)
        estimates = [now, np.clip(guess * blur(ratio, np.flip(psf)), 0, None)]
    return estimates[1]


def frangi(volume, sigmas, contrast=None):
    """Each of the sigmas has a number for each axis. An image has the measure of two dimensions."""
    spectra = []
    for sigma in sigmas:
        hessian = np.empty((*volume.shape, volume.ndim, volume.ndim))
        for i, j in itertools.product(range(volume.ndim), repeat=2):
            orders = np.bincount([i, j], minlength=volume.ndim)
            derivative = ndimage.gaussian_filter(volume.astype(float), sigma, orders)
            hessian[..., i, j] = derivative * sigma[i] * sigma[j]
        values = np.linalg.eigvalsh(hessian)
        spectra.append(np.take_along_axis(values, np.argsort(abs(values)), -1))
    spectra = np.array(spectra)
    norms, (l1, l2, l3) = np.linalg.norm(spectra, axis=-1), (spectra[..., it] for it in (0, 1, -1))
    measure = 1 - np.exp(-0.5 * (norms / (contrast or norms.max() / 2)) ** 2)
    measure *= np.exp(-2 * l1**2 / abs(l2 * l3))
    if volume.ndim == 3:
        measure *= 1 - np.exp(-2 * (l2 / l3) ** 2)
    return np.max(measure * (l2 < 0) * (l3 < 0), axis=0)


def bead(shape, centre=None, steps=(1, 1, 1), skew=0.0):
    """A spot with a halo, which is no product of rows."""
    centre = centre or [(length - 1) / 2 for length in shape]
    z, y, x = (
        (at - c) * step for at, c, step in zip(np.indices(shape), centre, steps, strict=True)
    )
    square = z**2 / 3 + y**2 + x**2
    side = np.exp(-(z**2 + (y - 2) ** 2 + (x - 3) ** 2) / 2)
    return np.exp(-square / 3) + 0.1 * np.exp(-square / 7) + skew * side


def beads(shape, psf):
    """Points and a box over a black background, as the PSF shows them."""
    truth = np.where(RNG.random(shape) < 2e-4, 3e5, 0.0)
    truth[shape[0] // 2 :, 5:15, 8:30] += 400
    return RNG.poisson(np.clip(blur(truth, psf), 0, None)).astype("u2")


def result(run, chain, volume, more="", steps=None, psf=None, **tags):
    if psf is not None:
        tags = tags or {"photometric": "minisblack", "metadata": {"axes": "ZYX"}}
        tifffile.imwrite(run.folder / "psf.tif", psf, **tags)
        chain += " --psf psf.tif"
    run.call(chain, volume, f"out.tif {more}", steps)
    return tifffile.imread(run.folder / "out.tif").reshape(volume.shape)


def assert_near(found, expected, share, what):
    error = abs(found - expected).max() / expected.max()
    assert error <= share, f"{what}: off by {error:.2g} of the greatest value"


def check_deconvolve(run):
    skewed = bead((15, 13, 17), skew=0.4)
    data = beads((30, 70, 90), skewed)
    lopsided = np.concatenate([bead((15, 9, 9))[:7], bead((15, 9, 9), steps=(0.3, 1, 1))[7:]])
    for words, volume, psf, iterations, background in (
        ("", data, skewed, 15, 0),
        ("--iterations 3 --background 100", data + 100, bead((5, 3, 5)), 3, 100),
        ("--iterations 4 --background min", data * np.float32(1e-9) + 1e-7, skewed, 4, 1e-7),
        ("--iterations 4", data, lopsided, 4, 0),
        ("--iterations 4", data, 1 / (4 + ((np.indices((21,) * 3) - 10) ** 2).sum(0)), 4, 0),
        ("--iterations 4", data[15:18], skewed, 4, 0),
        ("--iterations 4", data[16:17], skewed, 4, 0),
    ):
        found = result(run, f"deconvolve {words}", volume, psf=psf)
        assert_near(found, richardson_lucy(volume, psf, iterations, background), 1e-4, words)
    point = np.pad([[[1.0]]], [(6, 6), (4, 4), (4, 4)])
    expected = richardson_lucy(
        data, ndimage.gaussian_filter(point, (1.5, 1, 1), mode="constant"), 15
    )
    assert_near(result(run, "deconvolve --sigma 1,1,1.5", data), expected, 1e-4, "a Gaussian")


def check_psfs(run):
    """A PSF as people have it gives what the clean one gives. A shift of half a voxel costs 0.3."""
    clean = bead((25, 17, 17))
    data, chain = beads((24, 40, 50), clean), "deconvolve --iterations 5"
    expected = richardson_lucy(data, clean, 5)
    camera = 4000 * bead((31, 31, 31), (13, 17, 14)) + RNG.normal(100, 2, (31, 31, 31))
    finer = {"imagej": True, "resolution": (10, 10)}
    finer["metadata"] = {"axes": "ZYX", "unit": "um", "spacing": 0.4}
    for what, psf, share, tags in (
        ("an offset", np.round(5e4 * clean + 100).astype("u2"), 2e-3, {}),
        ("a camera", np.round(camera).astype("u2"), 0.03, {}),
        ("padding", np.pad(np.round(camera), 2).astype("u2"), 0.03, {}),
        ("photon counts", RNG.poisson(4e4 * bead((31, 31, 31)) + 3).astype("u2"), 0.03, {}),
        ("a peak beside the middle", bead((25, 17, 17), (12.45, 8.45, 7.55)) + 1, 0.03, {}),
        ("noise around 0", camera - 100, 0.03, {}),
        ("an even size", bead((26, 18, 18), (13, 9, 9)), 1e-3, {}),
        ("a peak between voxels", bead((26, 18, 18)), 0.03, {}),
        ("a peak off the centre", bead((31, 31, 300), (12, 20, 40)), 1e-3, {}),
        ("another spacing", bead((19, 33, 33), steps=(4 / 3, 0.5, 0.5)).astype("f4"), 0.03, finer),
    ):
        found = result(run, chain, data, steps=(0.3, 0.2, 0.2), psf=psf, **tags)
        assert_near(found, expected, share, what)


def check_vesselness(run):
    noise = ndimage.gaussian_filter(RNG.normal(0, 1, (2, 30, 40, 50)), (0, 4, 4, 4))
    # Tubes lie where both fields of noise are 0.
    tubes = 900 * np.exp(-(noise**2).sum(0) / 2e-5) + RNG.normal(200, 10, noise.shape[1:])
    tubes, ratios = tubes.astype("u2"), np.geomspace(1, 2.5, 4)
    for words, volume, bright, sigmas, contrast in (
        ("--sigma 1.5", tubes, tubes, [(1.5,) * 3], None),
        ("--sigma 1 --sigma2 2.5", tubes, tubes, [(it,) * 3 for it in ratios], None),
        ("--sigma 2,1.5,1 --contrast 20 --which dark", -1.0 * tubes, tubes, [(1, 1.5, 2)], 20),
        ("--sigma 1.5 --contrast 1e-12", tubes, tubes, [(1.5,) * 3], 1e-12),
        ("--sigma 1.5", tubes[7], tubes[7], [(1.5, 1.5)], None),
    ):
        expected = frangi(bright, sigmas, contrast)
        found = result(run, f"vesselness {words}", volume)
        assert found.dtype == "f4"
        assert expected.max() > 0.3
        assert np.mean(abs(found - expected) <= 1e-3) >= 0.999, words


def check_directions(run):
    """A tube gives the same measure in each direction, even where sigma is half a step along z."""
    for step, spread in ((1.0, 0.01), (3.0, 0.05)):
        steps, found = (step, 0.5, 0.75), []
        places = np.moveaxis(np.indices((21, 61, 41)), 0, -1) - (10, 30, 20)
        places = places * steps
        for direction in (*np.eye(3), np.ones(3) / 3**0.5):
            squares = (places**2).sum(-1) - (places @ direction) ** 2
            tube = (1000 + 500 * np.exp(-squares / 18)).astype("f4")
            found.append(result(run, "vesselness --sigma 1.5um --contrast 60", tube, "", steps))
        centres = [it[10, 30, 20] for it in found]
        assert min(centres) > 0.5
        assert np.ptp(centres) <= spread * max(centres), centres
        assert max(it[1, 2, 39] for it in found) < 1e-3


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(str(Path(sys.argv[1]).resolve()), sys.argv[2], Path(scratch))
        for check in (check_deconvolve, check_psfs, check_vesselness, check_directions):
            check(runner)
        print(f"deconvolve and vesselness agree on {sys.argv[2]}")
