"""Draws the pictures of `deconvolve` and `vesselness` in the recipes, from made-up volumes.

Needs matplotlib, scipy and tifffile.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from cases import Array
from convolutions import widefield_psf
from ours import ROOT
from peers import module

SHAPE = (64, 128, 128)  # z, y, x


def fibres(rng: np.random.Generator, count: int) -> Array:
    """Curves that are one voxel thick, and bend at random."""
    volume = np.zeros(SHAPE)
    for _ in range(count):
        headings = rng.normal(0, (0.3, 1, 1)) + rng.normal(0, 0.05, (600, 3)).cumsum(0)
        steps = 0.3 * headings / np.linalg.norm(headings, axis=1, keepdims=True)
        path = steps.cumsum(0)
        places = (path - path[300] + rng.uniform(0.2, 0.8, 3) * SHAPE).astype(int)
        np.add.at(volume, tuple(places[((places >= 0) & (places < SHAPE)).all(1)].T), 1)
    return volume


def draw(binary: str, words: str, volume: Array, psf: Array) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, array in (("in.tif", volume), ("psf.tif", psf)):
            tifffile.imwrite(Path(folder, name), np.round(array).astype("u2"))
        subprocess.run([binary, *words.split(), "in.tif", "out.tif"], cwd=folder, check=True)
        result = tifffile.imread(Path(folder, "out.tif"))
    figure, panels = module("matplotlib.pyplot").subplots(
        2, 2, figsize=(7, 5.5), layout="tight", height_ratios=(2, 1)
    )
    for column, (title, shown) in enumerate((("before", volume), ("after", result))):
        panels[0, column].set_title(title)
        for axis, panel in enumerate(panels[:, column]):
            low, high = np.percentile(shown.max(axis), (1, 99.7))
            panel.imshow(shown.max(axis), "gray", vmin=low, vmax=high, interpolation="nearest")
            panel.set_axis_off()
    path = ROOT / "docs" / "images" / f"{words.split(maxsplit=1)[0]}.png"
    figure.savefig(path, dpi=90, bbox_inches="tight")
    module("PIL.Image").open(path).convert("L").save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", default="volfilter")
    binary, rng, psf = parser.parse_args().binary, np.random.default_rng(2), widefield_psf()
    blurred = module("scipy.signal").fftconvolve(fibres(rng, 25), psf, "same")
    stack = rng.poisson(5000 * abs(blurred) + 5) + 100
    bead = rng.poisson(8000 * psf / psf.max()) + rng.normal(100, 2, psf.shape)
    draw(binary, "deconvolve --psf psf.tif --background 100", stack, bead)

    blur = module("scipy.ndimage").gaussian_filter
    vessels = sum(700 * it**2 * blur(fibres(rng, 5), it) for it in (1, 1.6, 2.5))
    tissue = 25_000 * blur(rng.normal(0, 1, SHAPE), 9)
    scan = rng.normal(2000 + vessels + tissue, 60)
    draw(binary, "vesselness --sigma 1 --sigma2 3", scan, psf)
