"""Adds noise to a CT and an MRI, and prints how far each denoiser ends from the clean scan.

Needs nibabel and scikit-image, which takes a few minutes.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from cases import Array
from peers import module

# The noise, as a share of the scan's 99.9th percentile.
SHARES = (0.03, 0.09)
# Those that scikit-image's manual advises, as a share of the noise. The better one counts.
STRENGTHS = (0.6, 0.8)


def spoilt(path: Path, share: float, is_rician: bool) -> tuple[Array, Array, float]:
    """The clean scan, the noisy one, and the noise."""
    clean = np.squeeze(module("nibabel").load(path).get_fdata()).T.copy()
    noise = share * float(np.percentile(clean, 99.9))
    real, imaginary = np.random.default_rng(1).normal(0, noise, (2, *clean.shape))
    noisy = np.hypot(clean + real, imaginary) if is_rician else clean + real
    return clean, noisy.astype(np.float32), noise


def error(output: Array, clean: Array, noise: float) -> float:
    return float(np.sqrt(np.mean((output - clean) ** 2)) / noise)


def scikit_image(scan: tuple[Path, float, bool], strength: float) -> float:
    clean, noisy, noise = spoilt(*scan)
    nlmeans = module("skimage.restoration").denoise_nl_means
    return error(nlmeans(noisy, 3, 5, strength * noise, fast_mode=True, sigma=noise), clean, noise)


def ours(scan: tuple[Path, float, bool], binary: str) -> list[float]:
    """The estimate of the noise, and the errors of non-local means and the two medians."""
    (clean, noisy, noise), errors = spoilt(*scan), []
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.raw"), Path(folder, "out.raw")
        noisy.tofile(source)
        shape = ",".join(map(str, reversed(noisy.shape)))
        for words in ("nlmeans" + " --rician" * scan[2], "median --size 3", "median --size 5"):
            options = f"{words} --raw {shape}:f32 --report - -q -f".split()
            report = json.loads(subprocess.check_output([binary, *options, source, target]))
            errors += [level["values"][0] / noise for level in report["levels"]]
            errors.append(error(np.fromfile(target, np.float32).reshape(clean.shape), clean, noise))
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ct", type=Path, help="a NIfTI file; it gets Gaussian noise")
    parser.add_argument("mri", type=Path, help="a NIfTI file; it gets Rician noise")
    parser.add_argument("--binary", default="volfilter")
    options = parser.parse_args()
    scans = [(options.ct, it, False) for it in SHARES] + [(options.mri, it, True) for it in SHARES]
    print("| scan | noise | our estimate | `nlmeans` | median 3³ | median 5³ | scikit-image |")
    print("| --- " * 7 + "|")
    with ProcessPoolExecutor() as pool:
        pending = [[pool.submit(scikit_image, scan, it) for it in STRENGTHS] for scan in scans]
        for scan, theirs in zip(scans, pending, strict=True):
            numbers = [*ours(scan, options.binary), min(it.result() for it in theirs)]
            cells = ["MRI" if scan[2] else "CT", f"{scan[1]:.0%}", *(f"{it:.2f}" for it in numbers)]
            print(f"| {' | '.join(cells)} |", flush=True)
