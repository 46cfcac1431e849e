"""Times our whole commands on objects beside the calls of their peers, in the same run.

It needs numpy, scipy, scikit-image and tifffile, and takes whichever of connected-components-3d,
diplib, edt, bioimage-cpp and porespy are installed. The files lie in TMPDIR.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import tifffile
from cases import Array
from ours import ROOT, median_seconds, timed
from scipy import ndimage
from turns import Bench, Call, clocked, require_close, row

UNEQUAL = (2.5, 1.0, 1.0)


def grains(side: int) -> Array:
    """Half of the volume in blobs of about 20 voxels across, with rough surfaces and specks."""
    noise = np.random.default_rng(0).standard_normal((side,) * 3, "f4")
    smooth = ndimage.gaussian_filter(noise, 4)
    return np.asarray(smooth / smooth.std() + ndimage.gaussian_filter(noise, 0.7) > 0, "u1")


def compare(bench: Bench, title: str, words: str, output: str, peers: dict[str, Call]) -> str:
    """The fastest peer decides. An output that is a table is the command's only one."""
    arguments = bench.arguments(words, "in.tif", output)
    if output.endswith(".csv"):
        arguments.insert(-1, "--table")
    ours = timed(arguments, bench.folder / output)
    own, *times = median_seconds([ours, *map(clocked, peers.values())], bench.rounds)
    best, *others = sorted(zip(peers, times, strict=True), key=lambda peer: peer[1])
    return row(title, best, ("ours", own), *(f"{it} {s * 1e3:.1f} ms" for it, s in others))


def label(bench: Bench, mask: Array) -> Iterator[str]:
    cc3d = import_module("cc3d")
    components = partial(cc3d.connected_components, mask, connectivity=6)
    require_close("label", bench.result("label", "in.tif"), components(), 0)
    peers: dict[str, Call] = {"cc3d": lambda: cc3d.statistics(components())}
    yield compare(bench, "`label --table`", "label", "table.csv", peers)
    words = f"label --table {bench.folder / 'table.csv'}"
    yield compare(bench, "`label --table`, writing the labels too", words, "out.tif", peers)


def keep(bench: Bench, mask: Array) -> Iterator[str]:
    dip = import_module("diplib")
    dip.SetNumberOfThreads(bench.threads)
    image = dip.Image(mask.astype(bool))
    for words, call in (
        ("keep --min-size 100", partial(dip.BinaryAreaOpening, image, 100, 1)),
        ("fill-holes", partial(dip.FillHoles, image, 1)),
    ):
        require_close(words, bench.result(words, "in.tif"), np.asarray(call()), 0)
        yield compare(bench, f"`{words}`", words, "out.tif", {"DIPlib": call})


def distance(bench: Bench, mask: Array) -> Iterator[str]:
    offsets = np.arange(-204, 205) ** 2
    ball = (offsets[:, None, None] + offsets[:, None] + offsets <= 200**2).astype("u1")
    for title, volume, steps in (
        ("`distance`", mask, (1.0,) * 3),
        ("`distance`, steps of 1, 1 and 2.5", mask, UNEQUAL),
        ("`distance` in a ball of radius 200", ball, (1.0,) * 3),
    ):
        tifffile.imwrite(bench.folder / "in.tif", volume)
        peers: dict[str, Call] = {}
        if find_spec("edt"):
            peers["edt"] = partial(import_module("edt").edt, volume, steps, parallel=bench.threads)
        if find_spec("bioimage_cpp"):
            transform = import_module("bioimage_cpp").distance.distance_transform
            peers["bioimage-cpp"] = partial(
                transform, volume, steps, number_of_threads=bench.threads
            )
        words = f"distance --voxel-size {','.join(map(str, steps[::-1]))}um"
        for name, call in peers.items():
            require_close(name, bench.result(words, "in.tif"), call(), 1e-3)
        yield compare(bench, title, words, "out.tif", peers)


def thickness(bench: Bench, mask: Array) -> Iterator[str]:
    porespy = import_module("porespy")
    porespy.settings.ncores = bench.threads
    call = partial(porespy.filters.local_thickness, mask.astype(bool))
    # The first call compiles.
    porespy.filters.local_thickness(mask[:40, :40, :40].astype(bool))
    yield compare(bench, "`thickness`", "thickness", "out.tif", {"PoreSpy": call})


def by_scikit_image(mask: Array) -> Array:
    morphology, segmentation = map(import_module, ("skimage.morphology", "skimage.segmentation"))
    height = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
    height[~mask] = -1e3
    cross = ndimage.generate_binary_structure(3, 1)
    flattened = morphology.reconstruction(height - 0.3, height, footprint=cross)
    seeds = ndimage.label(morphology.local_maxima(flattened, connectivity=1) & mask)[0]
    return np.asarray(segmentation.watershed(-height, seeds, mask=mask))


def split(bench: Bench, mask: Array) -> Iterator[str]:
    peers: dict[str, Call] = {"SciPy and scikit-image": partial(by_scikit_image, mask > 0)}
    yield compare(bench, "`split`", "split", "out.tif", peers)
    if find_spec("porespy"):
        snow = import_module("porespy").filters.snow_partitioning
        snow(mask[:40, :40, :40] > 0)
        yield compare(bench, "`split`", "split", "out.tif", {"PoreSpy": partial(snow, mask > 0)})


# Each part with its side and its rounds.
PARTS = {
    "label": (label, 400, 5),
    "keep": (keep, 400, 5),
    "distance": (distance, 400, 3),
    "thickness": (thickness, 200, 1),
    "split": (split, 200, 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="by default all")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/volfilter")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--mask", type=Path, help="a TIFF, in place of the made-up grains")
    options = parser.parse_args()
    print(f"{options.threads} threads\n| measure | figure | from |\n| --- | --- | --- |")
    made: dict[int, Array] = {}
    for part, side, rounds in (PARTS[name] for name in options.parts):
        if side not in made:
            made[side] = (
                tifffile.imread(options.mask).astype("u1") if options.mask else grains(side)
            )
        with tempfile.TemporaryDirectory() as folder:
            where = (options.binary.resolve(), None, "cpu", options.threads)
            bench = Bench(*where, side, rounds, Path(folder))
            tifffile.imwrite(bench.folder / "in.tif", made[side])
            for line in part(bench, made[side]):
                print(line, flush=True)
