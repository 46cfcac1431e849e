"""Holds the filters on objects, and their table, against SciPy and scikit-image.

Usage: against_objects.py BINARY DEVICE
"""

import csv
import io
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage, signal
from skimage import measure, morphology, segmentation

RNG = np.random.default_rng(8)
UNEQUAL = (1.3, 0.4, 0.5)


def thickness(mask, steps):
    radii, out = ndimage.distance_transform_edt(mask, steps), np.zeros(mask.shape)
    for radius in np.unique(radii[mask]):
        held = ndimage.distance_transform_edt(radii != radius, steps) < radius * (1 - 1e-9)
        out[held] = 2 * radius
    return out


def split(mask, steps, depth=0.3):
    least, cross = min(steps), ndimage.generate_binary_structure(mask.ndim, 1)
    distance = ndimage.distance_transform_edt(mask, steps)
    height = ndimage.gaussian_filter(distance, [least / step for step in steps]) / least
    height[~mask] = -1e3
    flattened = morphology.reconstruction(height - depth, height, footprint=cross)
    summits = morphology.local_maxima(flattened, connectivity=1)
    return segmentation.watershed(-height, ndimage.label(summits & mask)[0], mask=mask)


def agreement(found, expected):
    """The lesser share of voxels that lie in the commonest counterpart of their part."""
    inside = (found > 0) | (expected > 0)
    pairs, counts = np.unique([found[inside], expected[inside]], axis=1, return_counts=True)
    return min(ndimage.maximum(counts, it, np.unique(it)).sum() for it in pairs) / inside.sum()


def blobs(shape, sigma, share):
    smooth = ndimage.gaussian_filter(RNG.normal(0, 1, shape), sigma)
    return smooth > np.quantile(smooth, 1 - share)


def ball(shape, centre, radius, steps=(1, 1, 1)):
    offsets = [
        (at - c) * step for at, c, step in zip(np.indices(shape), centre, steps, strict=True)
    ]
    return np.sum(np.square(offsets), axis=0) <= radius**2


def spiral():
    """One thread that runs up and down through all slices, many times."""
    mask = np.zeros((40, 21, 21), bool)
    for turn, (y, x) in enumerate((y, x) for y in range(0, 21, 2) for x in range(0, 21, 2)):
        x = 20 - x if y % 4 else x
        mask[:, y, x] = True
        last = x == (0 if y % 4 else 20)
        mask[-(turn % 2), min(y + last, 20), x if last else x + (-1 if y % 4 else 1)] = True
    return mask


def masks():
    single = np.zeros((5, 6, 7), bool)
    single[2, 3, 4] = True
    yield from (spiral(), np.indices((7, 8, 9)).sum(0) % 2 == 0, single, ~single)
    yield from (np.zeros((5, 6, 7), bool), np.ones((5, 6, 7), bool), np.ones((1, 1), bool))
    yield from (blobs((37, 30, 70), 2, 0.4), blobs((20, 25, 30), 1, 0.8), blobs((90, 130), 3, 0.6))


class Runner:
    def __init__(self, binary, device, folder):
        self.start = [binary, "run"], ["-q", "--force", "--device", device]
        self.folder = folder

    def call(self, chain, volume, more, steps=None, **named):
        for name, it in {"in": volume, **named}.items():
            it = it.astype("u1") if it.dtype == bool else it
            axes = {"axes": "ZYX"[-it.ndim :]}
            tifffile.imwrite(
                self.folder / f"{name}.tif", it, photometric="minisblack", metadata=axes
            )
        words = [word for name in named for word in ("--with", f"{name}={name}.tif")]
        if steps:
            words += ["--voxel-size", ",".join(map(str, [*steps[::-1], 1][:3])) + "um"]
        arguments = [*self.start[0], chain, *self.start[1], *words, "in.tif", *shlex.split(more)]
        return subprocess.check_output(arguments, cwd=self.folder)

    def volume(self, chain, volume, steps=None, **named):
        """Runs a chain whole, and in thin slabs with little memory. Both must agree."""
        results = []
        for cut in ("", "--slab-depth 3 --threads 3 --memory 6M"):
            self.call(chain, volume, f"out.tif {cut}", steps, **named)
            results.append(tifffile.imread(self.folder / "out.tif").reshape(volume.shape))
        assert np.array_equal(*results), chain
        return results[0]

    def table(self, chain, volume, steps=None, **named):
        text = self.call(chain, volume, "--table -", steps, **named).decode()
        rows = list(csv.DictReader(io.StringIO(text)))
        return {
            name: np.array([float(row[name]) for row in rows]) for name in rows[0] if name != "unit"
        }


def check_masks(run):
    for mask in masks():
        for axes, count in enumerate((6, 18, 26), 1):
            structure = ndimage.generate_binary_structure(mask.ndim, axes)
            found = run.volume(f"label --connectivity {count}", mask)
            assert found.dtype == "u4" and np.array_equal(found, ndimage.label(mask, structure)[0])
        labels = ndimage.label(mask)[0]
        large = mask & (np.bincount(labels.ravel())[labels] >= 9)
        assert np.array_equal(run.volume("keep --min-size 9", mask), large)
        assert np.array_equal(
            run.volume("label | keep --clear-border", mask),
            segmentation.clear_border(labels) if mask.size > 1 else 0 * labels,
        )
        assert np.array_equal(run.volume("fill-holes", mask), ndimage.binary_fill_holes(mask))
        if mask.ndim == 3:
            filled = [ndimage.binary_fill_holes(it) for it in mask]
            assert np.array_equal(run.volume("fill-holes --per-slice", mask), filled)
        if not mask.all():
            exact = ndimage.distance_transform_edt(mask).astype("f4")
            assert np.array_equal(run.volume("distance", mask), exact)
            for steps in ((1, 1, 1)[-mask.ndim :], UNEQUAL[-mask.ndim :]):
                exact = ndimage.distance_transform_edt(mask, steps)
                np.testing.assert_allclose(run.volume("distance", mask, steps), exact, 3e-7)
                np.testing.assert_allclose(
                    run.volume("thickness", mask, steps), thickness(mask, steps), 2e-7
                )
    assert ndimage.label(spiral())[1] == 1


def check_split(run):
    for mask in (blobs((50, 60, 70), 3, 0.35), blobs((200, 230), 5, 0.5)):
        for steps in ((1, 1, 1)[-mask.ndim :], UNEQUAL[-mask.ndim :]):
            found, expected = run.volume("split", mask, steps), split(mask, steps)
            assert agreement(found, expected) >= 0.99, agreement(found, expected)
            assert (np.diff(np.unique(found, return_index=True)[1][1:]) > 0).all()
        height = ndimage.gaussian_filter(RNG.normal(0, 1, mask.shape), 4).astype("f4")
        summits = (ndimage.maximum_filter(height, 9) == height) & mask
        seeds = ndimage.label(summits)[0].astype("u2")
        found = run.volume(
            "calc s | label --as l | calc input | split --seeds l --height h",
            mask,
            s=seeds,
            h=height,
        )
        assert (found == segmentation.watershed(-height, seeds, mask=mask))[mask].mean() >= 0.99
    shape = (24, 24, 80)
    pair = ball(shape, (12, 12, 12), 9) | ball(shape, (12, 12, 27), 9)
    rod = ball(shape, (12, 12, 0), 6, (1, 1, 0)) & (np.indices(shape)[2] > 4)
    assert (run.volume("split", pair).max(), run.volume("split", rod).max()) == (2, 1)


def check_table(run):
    for mask in (blobs((37, 30, 70), 2, 0.15), blobs((90, 130), 2, 0.3)):
        steps, flat = UNEQUAL[-mask.ndim :], mask.ndim == 2
        image = RNG.normal(100, 30, mask.shape).astype("f4")
        table = run.table("calc m | keep --min-size 30 | label", image, steps, m=mask)
        labels = ndimage.label(mask)[0]
        labels = ndimage.label(mask & (np.bincount(labels.ravel())[labels] >= 30))[0]
        regions = measure.regionprops(labels, image.astype("f8"), spacing=steps)
        for name, of in {
            "label": lambda it: it.label,
            "voxels": lambda it: it.num_pixels,
            "volume": lambda it: it.area,
            "x": lambda it: it.coords[:, -1].mean(),
            "world_y": lambda it: it.centroid[-2],
            "x0": lambda it: it.slice[-1].start,
            "y1": lambda it: it.slice[-2].stop,
            "diameter": lambda it: it.equivalent_diameter_area,
            "major": lambda it: it.axis_major_length,
            "middle" if flat else "minor": lambda it: it.axis_minor_length,
            "input_mean": lambda it: it.intensity_mean,
            "input_min": lambda it: it.intensity_min,
            "input_max": lambda it: it.intensity_max,
            "m_mean": lambda it: 1,
        }.items():
            np.testing.assert_allclose(table[name], [of(it) for it in regions], 1e-7, err_msg=name)
    for steps in ((1, 1, 1), (2, 1, 1), (3, 0.5, 0.5), UNEQUAL):
        shape = [int(44 / step) for step in steps]
        table = run.table("label", ball(shape, [it / 2 + 0.2 for it in shape], 20, steps), steps)
        np.testing.assert_allclose(table["surface"], 4 * np.pi * 400, 0.03)
        np.testing.assert_allclose(table["sphericity"], 1, 0.03)
        np.testing.assert_allclose([table[it] for it in ("major", "middle", "minor")], 40, 0.02)
    disc = ball((1, 50, 90), (0, 25, 45), 20, (1, 1, 0.5))[0]
    np.testing.assert_allclose(run.table("label", disc, (1, 0.5))["surface"], 2 * np.pi * 20, 0.03)


def check_balls(run):
    def dilated(mask):
        return signal.fftconvolve(mask, morphology.ball(12).astype(float), "same") > 0.5

    mask = blobs((40, 50, 60), 3, 0.01)
    closed = ~dilated(~dilated(np.pad(mask, 12)))[12:-12, 12:-12, 12:-12]
    for name, expected in (("dilate", dilated(mask)), ("close", closed)):
        assert mask.sum() < expected.sum() < mask.size
        assert np.array_equal(
            run.volume(f"calc v>0 | {name} --shape ball --radius 12", mask), expected
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(str(Path(sys.argv[1]).resolve()), sys.argv[2], Path(scratch))
        for check in (check_masks, check_split, check_table, check_balls):
            check(runner)
        print(f"the objects and their table agree on {sys.argv[2]}")
