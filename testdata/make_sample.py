"""Writes sample.tif: a made-up confocal stack of nuclei, with shot noise and hot pixels.

Needs numpy, scipy and tifffile.
"""

from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from scipy import ndimage

SHAPE = (32, 80, 96)  # z, y, x
SPACING_UM = (0.6, 0.3, 0.3)
# Centre and half-axes of each nucleus, in micrometres and in z, y, x order.
NUCLEI = [
    ((9.6, 12.0, 14.4), (5.0, 4.4, 5.2)),
    ((8.0, 5.0, 5.5), (4.0, 3.4, 4.0)),
    ((11.0, 18.5, 5.5), (4.4, 4.0, 3.4)),
    ((9.0, 6.0, 23.5), (3.6, 4.2, 3.4)),
    ((11.5, 17.5, 24.0), (4.2, 4.6, 3.2)),
    ((3.5, 12.0, 24.0), (2.6, 3.0, 3.2)),
    ((16.0, 3.5, 14.0), (2.4, 2.8, 3.4)),
    ((3.5, 20.5, 13.5), (2.6, 2.6, 3.6)),
]


def radius_from(centre: tuple[float, ...], half_axes: tuple[float, ...]) -> NDArray[np.float64]:
    """Each voxel's distance from the centre, where 1 is the surface of the ellipsoid."""
    position = np.moveaxis(np.indices(SHAPE), 0, -1) * SPACING_UM
    return np.asarray(np.linalg.norm((position - centre) / half_axes, axis=-1))


def main() -> None:
    rng = np.random.default_rng(7)
    photons = np.full(SHAPE, 4.0)
    for centre, half_axes in NUCLEI:
        radius = radius_from(centre, half_axes)
        photons[radius < 1.0] = 30.0
        photons[radius < 0.82] = 16.0
        for side in (-1.0, 1.0):
            offset = side * np.array([0.05, 0.25, 0.3]) * half_axes + rng.normal(0, 0.2, 3)
            photons[radius_from(tuple(centre + offset), (1.3, 1.0, 1.0)) < 1.0] = 42.0
    blurred = ndimage.gaussian_filter(photons, (0.5, 0.6, 0.6))
    counts = 100 + 30 * rng.poisson(blurred) + rng.normal(0, 20, SHAPE)
    counts[rng.random(SHAPE) < 0.004] = 4095
    tifffile.imwrite(
        Path(__file__).with_name("sample.tif"),
        np.clip(counts, 0, 4095).astype(np.uint16),
        imagej=True,
        compression="zlib",
        resolution=(1 / SPACING_UM[2], 1 / SPACING_UM[1]),
        metadata={"axes": "ZYX", "spacing": SPACING_UM[0], "unit": "um"},
    )


if __name__ == "__main__":
    main()
