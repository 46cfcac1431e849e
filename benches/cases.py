"""The filters that are measured, and the volumes that they are measured on."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
TYPES = {"u8": "uint8", "u16": "uint16", "f32": "float32"}
WIDTHS = (3, 5, 7, 9, 11, 15, 21, 31, 33, 45, 63, 101)
SIGMAS = (1, 2, 3, 4, 6, 8, 12)
# The kinds of data, and what a figure calls them.
DATA = {
    "noise": "",
    "scan": ", values under 400",
    "wide": ", a scan over the full range",
    "holes": ", 10% NaN",
    "no data": ", half at -3.4e38",
}
PERCENTILE = 30
# The side of a cube on which kernels are built and first run.
TINY = 40


@dataclass(frozen=True)
class Volume:
    """A raw volume in a file. It is a cube, unless it has `lengths`."""

    path: Path
    sample: str
    side: int = 0
    lengths: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, 1, *self.lengths)[-3:] if self.lengths else (self.side,) * 3

    def array(self, writable: bool = False) -> Array:
        return np.memmap(self.path, TYPES[self.sample], "r+" if writable else "r", shape=self.shape)

    @staticmethod
    def create(path: Path, sample: str, side: int) -> "Volume":
        with path.open("wb") as file:
            file.truncate(side**3 * np.dtype(TYPES[sample]).itemsize)
        return Volume(path, sample, side)


@dataclass(frozen=True)
class Case:
    """A filter with its window, or for a Gaussian its sigma."""

    name: str
    window: str

    @property
    def numbers(self) -> tuple[int, ...]:
        """The window's numbers in z, y, x order."""
        given = [int(number) for number in self.window.removeprefix("ball ").split(",")]
        return tuple(reversed(given * 3 if len(given) == 1 else given))

    @property
    def size(self) -> tuple[int, ...]:
        is_sigma = self.name == "gaussian"
        return tuple(8 * number + 1 if is_sigma else number for number in self.numbers)

    @property
    def is_ball(self) -> bool:
        return self.window.startswith("ball")

    @property
    def is_linear(self) -> bool:
        return self.name in ("mean", "gaussian", "convolve")

    def footprint(self) -> Array:
        radius = self.size[0] // 2
        z, y, x = ((np.arange(width) - radius) ** 2 for width in self.size)
        distances = z[:, None, None] + y[:, None] + x
        inside: Array = distances <= (radius**2 if self.is_ball else np.inf)
        return inside

    def kernel(self) -> Array:
        """Random weights with a sum of one, which are no outer product."""
        weights = (0.1 + np.random.default_rng(3).random(self.size)) * self.footprint()
        kernel: Array = (weights / weights.sum()).astype(np.float32)
        return kernel

    def multiply_adds(self) -> int:
        """The fewest for one voxel by a direct method."""
        if not self.is_linear:
            return 0
        is_dense = self.name == "convolve" or self.is_ball
        return int(self.footprint().sum()) if is_dense else sum(self.size)

    def output_sample(self, sample: str) -> str:
        return "f32" if self.name == "convolve" else sample

    def words(self, folder: Path) -> str:
        if self.name == "gaussian":
            return f"gaussian --sigma {self.window}"
        if self.name == "convolve":
            path = folder / f"kernel-{self.window.replace(' ', '-')}.json"
            if not path.exists():
                path.write_text(str(self.kernel().tolist()))
            return f"convolve --kernel {path}"
        shape = " --shape ball" if self.is_ball else ""
        own = {"percentile": f" --percentile {PERCENTILE}", "outliers": " --threshold 100"}
        size = self.window.removeprefix("ball ")
        return f"{self.name} --size {size}{shape}{own.get(self.name, '')}"


def curves() -> dict[tuple[str, str], list[Case]]:
    """The cases of the sweep, by filter and shape."""
    shapes = {"box": "{0}", "flat": "{0},{0},1", "ball": "ball {0}"}
    found = {
        (name, shape): [Case(name, window.format(width)) for width in WIDTHS]
        for name in ("min", "mean", "convolve", "median")
        for shape, window in shapes.items()
    }
    for shape, sigmas in (("box", "{0}"), ("flat", "{0},{0},0")):
        found["gaussian", shape] = [Case("gaussian", sigmas.format(it)) for it in SIGMAS]
    return found


def noise(rng: np.random.Generator, sample: str, side: int) -> Array:
    """A plane that is uniform over the whole range of an integer, or from 0 to 1."""
    if sample == "f32":
        return rng.random((side, side), np.float32)
    return rng.integers(0, np.iinfo(TYPES[sample]).max, (side, side), TYPES[sample], True)


def scan(rng: np.random.Generator, side: int, z: int) -> Array:
    """A plane of grains in a matrix, with soft edges and shot noise, and values under 400."""
    y, x = np.ogrid[:side, :side]
    waves = np.sin(x / 11 + np.sin(z / 17)) + np.sin(y / 13 + z / 29) + np.sin(z / 9 + x / 31)
    mean = (60 + 110 * (1 + np.tanh(4 * waves))).astype(np.float32)
    noisy = mean + np.sqrt(mean) * rng.standard_normal(mean.shape, np.float32)
    values: Array = np.clip(noisy, 0, 399)
    return values


def plane(data: str, sample: str, side: int, z: int) -> Array:
    """A seeded plane of one of the kinds of data in DATA."""
    rng = np.random.default_rng(z)
    if data in ("scan", "wide"):
        gain = 164 if data == "wide" else 0.6 if sample == "u8" else 1
        return (scan(rng, side, z) * gain).astype(TYPES[sample])
    values = noise(rng, sample, side)
    if data == "holes":
        values[rng.random(values.shape) < 0.1] = np.nan
    if data == "no data":
        values[:, : side // 2] = -3.4e38
    return values


def volume(folder: Path, data: str, sample: str, side: int) -> Volume:
    """A seeded cube, made once."""
    path = folder / f"{data}-{side}.{sample}"
    if path.exists():
        return Volume(path, sample, side)
    made = Volume.create(path, sample, side)
    array = made.array(writable=True)

    def fill(z: int) -> None:
        array[z] = plane(data, sample, side, z)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(side)))
    return made
