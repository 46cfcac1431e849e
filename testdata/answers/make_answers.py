"""Records what other tools compute, beside the volfilter options that must give the same.

Writes cases.jsonl, with one case a line, and voxels.bin, into which the cases point.
Needs numpy, scipy, tifffile, nibabel, SimpleITK, diplib, scikit-image, pyclesperanto and niimath
from PyPI, and Debian's libij-java, default-jdk-headless and mrtrix3.
"""

# mypy: allow-untyped-calls

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import diplib
import nibabel
import numpy as np
import pyclesperanto
import SimpleITK
import skimage.filters
import tifffile
from numpy.typing import NDArray
from scipy import ndimage

Volume = NDArray[Any]
# The tool, volfilter's words, the input and the tool's answer.
Case = tuple[str, str, Volume, Volume]

HERE = Path(__file__).parent
SHAPE = (5, 7, 11)  # z, y, x: three different primes, so that swapped axes show
BORDERS = ("reflect", "mirror", "nearest", "wrap", "constant")
TYPE_NAMES = {"uint16": "u16", "float32": "f32", "float64": "f64"}

RNG = np.random.default_rng(11)
INTEGERS = RNG.integers(0, 65536, SHAPE).astype(np.uint16)
FLOATS = RNG.normal(0, 100, SHAPE).astype(np.float32)


def inline(grid: Volume) -> str:
    return json.dumps(grid.tolist(), separators=(",", ":"))


def scipy_ranks() -> Iterator[Case]:
    def case(words: str, answer: Volume, volume: Volume = INTEGERS) -> Case:
        return "SciPy", words, volume, answer

    for mode in BORDERS:
        border = f"--border {mode}" + (" --fill 30000" if mode == "constant" else "")
        answer = ndimage.median_filter(INTEGERS, 5, mode=mode, cval=30000)
        yield case(f"median --size 5 {border}", answer)
    yield case("median", ndimage.median_filter(FLOATS, 3), FLOATS)
    even = (2, 3, 4)
    yield case("median --size 4,3,2", ndimage.median_filter(INTEGERS, even))
    yield case("min --size 4,3,2", ndimage.minimum_filter(INTEGERS, even))
    yield case("max --size 4,3,2", ndimage.maximum_filter(INTEGERS, even))
    yield case("percentile --size 5 --percentile 30", ndimage.percentile_filter(INTEGERS, 30, 5))
    yield case("percentile --size 5 --rank 100", ndimage.rank_filter(INTEGERS, 100, 5))
    lopsided = (RNG.random(even) < 0.6).astype(int)
    window = f"--footprint {inline(lopsided)}"
    yield case(f"median {window}", ndimage.median_filter(INTEGERS, footprint=lopsided))
    yield case(f"max {window}", ndimage.maximum_filter(INTEGERS, footprint=lopsided))
    median = ndimage.median_filter(INTEGERS, 5)
    excess = INTEGERS.astype(int) - median
    for which, distance in (("bright", excess), ("dark", -excess), ("both", abs(excess))):
        answer = np.where(distance >= 20000, median, INTEGERS)
        yield case(f"outliers --size 5 --threshold 20000 --which {which}", answer)


def scipy_linear() -> Iterator[Case]:
    def case(words: str, answer: Volume) -> Case:
        return "SciPy", words, FLOATS, answer

    exact = FLOATS.astype(np.float64)
    kernel = RNG.integers(-4, 9, (2, 3, 4))
    convolve = f"convolve --kernel {inline(kernel)}"
    for mode in BORDERS:
        border = f"--border {mode}" + (" --fill -50" if mode == "constant" else "")
        edges = {"mode": mode, "cval": -50}
        answer = ndimage.gaussian_filter(exact, (0.6, 1, 1.5), **edges)
        yield case(f"gaussian --sigma 1.5,1,0.6 {border}", answer)
        yield case(f"mean --size 4,3,2 {border}", ndimage.uniform_filter(exact, (2, 3, 4), **edges))
        yield case(f"{convolve} {border}", ndimage.convolve(exact, kernel, **edges))
    yield case(f"{convolve} --correlate", ndimage.correlate(exact, kernel))
    yield case(f"{convolve} --normalize", ndimage.convolve(exact, kernel / kernel.sum()))
    product = np.einsum("z,y,x", [1, -2], [3, 1, 0], [1, 2, 4, -1]).transpose()
    yield case(f"convolve --kernel {inline(product)}", ndimage.convolve(exact, product))
    answer = ndimage.gaussian_filter(exact, (0, 1.25, 1.25), truncate=2)
    yield case("gaussian --sigma 1.25,1.25,0 --truncate 2", answer)
    sigma = 2 / np.sqrt(8 * np.log(2))
    yield case("gaussian --fwhm 2", ndimage.gaussian_filter(exact, sigma))
    ball = ndimage.generate_binary_structure(3, 2)
    yield case("mean --shape ball --radius 1.5", ndimage.correlate(exact, ball / ball.sum()))


def library_medians() -> Iterator[Case]:
    nearest = "median --radius 2 --border nearest"
    itk = SimpleITK.Median(SimpleITK.GetImageFromArray(INTEGERS), [2, 2, 2])
    yield "SimpleITK", nearest, INTEGERS, SimpleITK.GetArrayFromImage(itk)
    yield "scikit-image", nearest, INTEGERS, skimage.filters.median(INTEGERS, np.ones((5, 5, 5)))
    clesperanto = pyclesperanto.median(INTEGERS, radius_x=2, radius_y=2, radius_z=2)
    yield "pyclesperanto", nearest, INTEGERS, np.asarray(clesperanto)
    default = np.asarray(diplib.MedianFilter(diplib.Image(INTEGERS, None)))
    yield "DIPlib", "median --shape ball --radius 3.5 --border mirror", INTEGERS, default


def program_medians(scratch: Path) -> Iterator[Case]:
    before, after = scratch / "before.tif", scratch / "after.tif"
    for volume, radii in ((INTEGERS, "2,2,2"), (FLOATS, "3,2,1")):
        tifffile.imwrite(before, volume, imagej=True, metadata={"axes": "ZYX"})
        java = ["java", "-Djava.awt.headless=true", "-cp", "/usr/share/java/ij.jar"]
        arguments = [str(path) for path in (HERE / "Median3D.java", before, after)]
        subprocess.run(java + arguments + radii.split(","), check=True)
        words = f"median --shape ball --radius {radii} --border shrink --even mean"
        yield "ImageJ", words, volume, tifffile.imread(after)

    before, after = scratch / "before.nii", scratch / "after.nii.gz"
    nibabel.Nifti1Image(INTEGERS.transpose(), np.eye(4)).to_filename(before)
    for tool, options, command in (
        ("niimath", "", f"niimath {before} -fmedian {after}"),
        ("MRtrix", " --even mean", f"mrfilter -quiet -force {before} median {after}"),
    ):
        subprocess.run(command.split(), check=True)
        answer = nibabel.Nifti1Image.from_filename(after).get_fdata(dtype=np.float32).transpose()
        yield tool, f"median --border shrink{options} --type f32", INTEGERS, answer


def scipy_tophats() -> Iterator[Case]:
    lopsided = np.array([[[1, 0, 0, 1], [0, 0, 1, 1], [1, 0, 0, 0]], [[0, 1, 0, 0]] * 3])
    windows: list[tuple[str, dict[str, Any], Volume]] = [
        ("--size 4,3,2", {"size": (2, 3, 4)}, INTEGERS),
        (f"--footprint {inline(lopsided)}", {"footprint": lopsided}, INTEGERS),
        ("--shape ball --radius 1", {"footprint": ndimage.generate_binary_structure(3, 1)}, FLOATS),
    ]
    for mode in BORDERS:
        border = f"--border {mode}" + (" --fill 30000" if mode == "constant" else "")
        for window, keywords, volume in windows:
            for which, tophat in (("bright", ndimage.white_tophat), ("dark", ndimage.black_tophat)):
                # SciPy wraps a negative difference of unsigned integers, where we saturate.
                answer = tophat(volume.astype(np.float32), mode=mode, cval=30000, **keywords)
                answer = answer if volume is FLOATS else answer.clip(0).astype(volume.dtype)
                yield "SciPy", f"tophat {window} --which {which} {border}", volume, answer


def main() -> None:
    voxels = bytearray()

    def stored(volume: Volume) -> dict[str, object]:
        data = volume.astype(volume.dtype.newbyteorder("<")).tobytes()
        if data not in voxels:
            voxels.extend(data)
        return {"type": TYPE_NAMES[volume.dtype.name], "offset": voxels.index(data)}

    with tempfile.TemporaryDirectory() as scratch:
        medians = (library_medians(), program_medians(Path(scratch)))
        groups = (scipy_ranks(), scipy_linear(), *medians, scipy_tophats())
        lines = [
            json.dumps({"tool": tool, "words": words, "input": stored(a), "answer": stored(b)})
            for group in groups
            for tool, words, a, b in group
        ]
    (HERE / "cases.jsonl").write_text("\n".join(lines) + "\n")
    (HERE / "voxels.bin").write_bytes(voxels)


if __name__ == "__main__":
    main()
