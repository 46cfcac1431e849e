"""Draws docs/images/denoisers.png: a made-up micro-CT of cracked grains, after each denoiser.

Needs matplotlib and scipy.
"""

import argparse
import subprocess

import numpy as np
from cases import Array
from ours import ROOT
from peers import module

SHAPE = (25, 128, 128)  # z, y, x
NOISE = 14
FILTERS = ("median --size 3", "gaussian --sigma 1", "bilateral --sigma 2 --range 28", "nlmeans")


def grains(rng: np.random.Generator) -> Array:
    """Grains of three densities, with thin gaps between them and small pores inside."""
    positions = np.indices(SHAPE).reshape(3, -1).T
    centres = rng.uniform((-10, 0, 0), (35, 128, 128), (26, 3))
    distances, nearest = module("scipy.spatial").KDTree(centres).query(positions, 2)
    values = rng.choice([110.0, 140.0, 190.0], len(centres))[nearest[:, 0]]
    values[distances[:, 1] - distances[:, 0] < 1.3] = 50
    for centre in rng.uniform(0, SHAPE, (200, 3)):
        values[np.linalg.norm(positions - centre, axis=1) < rng.uniform(1.2, 3)] = 50
    return np.asarray(module("scipy.ndimage").gaussian_filter(values.reshape(SHAPE), 0.5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", default="volfilter")
    binary = parser.parse_args().binary
    rng = np.random.default_rng(4)
    clean = grains(rng)
    results = {"noisy": rng.normal(clean, NOISE).astype(np.float32)}
    for words in FILTERS:
        options = f"{words} --raw {','.join(map(str, SHAPE[::-1]))}:f32 --format raw -q - -"
        raw = subprocess.check_output([binary, *options.split()], input=results["noisy"].tobytes())
        results[words] = np.frombuffer(raw, np.float32).reshape(SHAPE)

    figure, panels = module("matplotlib.pyplot").subplots(1, 5, figsize=(14, 3.25), layout="tight")
    for panel, (words, result) in zip(panels, results.items(), strict=True):
        panel.imshow(result[SHAPE[0] // 2], "gray", vmin=30, vmax=220, interpolation="nearest")
        error = np.sqrt(np.mean((result - clean) ** 2))
        panel.set_title(f"{words}\nRMS error {error:.1f}", fontsize=11)
        panel.set_axis_off()
    path = ROOT / "docs" / "images" / "denoisers.png"
    figure.savefig(path, dpi=100, bbox_inches="tight")
    module("PIL.Image").open(path).convert("L").save(path, optimize=True)
