"""A volume as a reference reader gives it, SciPy's median of it, and the comparison."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import generic_filter, median_filter

Array = NDArray[Any]
# Along x, y and z in µm. None is an unknown step.
Spacing = Sequence[float | None]
MICROMETRES = {"A": 1e-4, "nm": 1e-3, "um": 1.0, "mm": 1e3, "m": 1e6}


class Mismatch(Exception):
    """volfilter and the reference disagree."""


@dataclass
class Volume:
    data: Array
    axes: str
    # What an output must keep.
    facts: dict[str, Any] = field(default_factory=dict)
    # None where the reader has no opinion.
    spacing: Spacing | None = None
    # How far another decoder's voxels may lie.
    tolerance: int = 0
    # Whether docs/files.md lists its compression as refused.
    is_unsupported: bool = False

    def along(self, axes: str) -> "Volume":
        """The same volume with its axes in this order, if it has just these."""
        if sorted(axes) != sorted(self.axes):
            raise Mismatch(f"the axes are {self.axes} {self.data.shape}, not {axes}")
        return Volume(self.data.transpose([self.axes.index(it) for it in axes]), axes)


@dataclass
class Format:
    takes: Callable[[Path], bool]
    read: Callable[[Path], Volume]
    # For an input, the names of its outputs, each with its options.
    outputs: Callable[[Path], dict[str, list[str]]] = lambda path: {path.name: []}
    # Raises a Mismatch for an output that breaks the format's rules.
    validate: Callable[[Path], None] = lambda _: None


def ending_in(*endings: str) -> Callable[[Path], bool]:
    return lambda path: path.name.lower().endswith(endings)


def median(volume: Volume) -> Array:
    axes, data = volume.axes, volume.data
    unnamed = [axis for axis, letter in enumerate(axes) if letter in "QI" and data.shape[axis] > 1]
    z = axes.find("Z") if "Z" in axes else max(unnamed, default=None)
    size = [3 if letter in "YX" or axis == z else 1 for axis, letter in enumerate(axes)]
    if data.dtype.kind == "f" and np.isnan(data).any():

        def upper_median(window: Array) -> float:
            valid = np.sort(window[~np.isnan(window)])
            return float(valid[valid.size // 2]) if valid.size else np.nan

        return np.asarray(generic_filter(data, upper_median, size))
    if data.dtype.itemsize < 8:
        return np.asarray(median_filter(data, size))
    # SciPy goes through doubles, which cannot hold every 64-bit integer, but their ranks.
    values, ranks = np.unique(data, return_inverse=True)
    return np.asarray(values[median_filter(ranks.reshape(data.shape), size)])


def compare(expected: Volume, found: Volume) -> None:
    # tifffile has several letters for an axis that a file does not name.
    def described(volume: Volume) -> tuple[Any, ...]:
        return re.sub("[QI]", "Q", volume.axes), volume.data.shape, volume.data.dtype.str[1:]

    if described(found) != described(expected):
        raise Mismatch(f"{described(found)} in place of {described(expected)}")
    if expected.tolerance:
        is_equal = np.abs(found.data.astype(int) - expected.data).max() <= expected.tolerance
    else:
        is_equal = np.array_equal(found.data, expected.data, equal_nan=found.data.dtype.kind == "f")
    if not is_equal:
        raise Mismatch(f"{np.count_nonzero(found.data != expected.data)} voxels differ")
    for key, value in expected.facts.items():
        try:
            np.testing.assert_equal(found.facts.get(key), value)
        except AssertionError:
            raise Mismatch(f"{key} is {found.facts.get(key)!r:.200}, not {value!r:.200}") from None


def compare_description(expected: Volume, found: dict[str, Any]) -> None:
    """Holds what `info --json` prints against the sizes and the spacing."""
    sizes = dict(zip(found["axes"].upper(), found["shape"], strict=True))
    for letter, size in zip(expected.axes, expected.data.shape, strict=True):
        if letter in "TZCYX" and sizes.get(letter, 1) != size:
            raise Mismatch(f"info has {sizes}, not {size} along {letter}")
    if expected.spacing is not None:
        factor = MICROMETRES.get(found["unit"], np.nan)
        steps, right = np.array(found["spacing"], float) * factor, np.array(expected.spacing, float)
        if not np.allclose(steps[: len(right)], right, rtol=1e-4, atol=0, equal_nan=True):
            raise Mismatch(f"info has a spacing of {steps} µm, not {right}")
