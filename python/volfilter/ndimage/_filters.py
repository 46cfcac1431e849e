"""The rank filters, sums and grey morphology, which follow volfilter's rules for every call.

Unlike SciPy, they round once and to the nearest integer, saturate, and leave NaN out of ranks and
averages. What they cannot do raises `NotImplementedError`.
"""

import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Array
from . import _arguments, _chains
from ._arguments import Floats, Ints, Modes, Output


def median_filter(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The median of each window; of an even count, the greater of the middle two."""
    return _chains.ranked(
        {"filter": "median"}, input, size, footprint, output, mode, cval, origin, axes
    )


def percentile_filter(
    input: ArrayLike,
    percentile: float,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """A percentile of each window. A negative one counts from 100."""
    percent = float(percentile) + (100 if percentile < 0 else 0)
    if not 0 <= percent <= 100:
        raise RuntimeError(f"percentile must be from -100 to 100, not {percentile}")
    stage = {"filter": "percentile", "percentile": percent}
    return _chains.ranked(stage, input, size, footprint, output, mode, cval, origin, axes)


def rank_filter(
    input: ArrayLike,
    rank: int,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """A place among the sorted values of each window. A negative one counts from the end."""
    stage = {"filter": "percentile", "rank": operator.index(rank)}
    return _chains.ranked(stage, input, size, footprint, output, mode, cval, origin, axes)


def minimum_filter(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The least value of each window."""
    return _chains.morphology("min", input, size, footprint, None, output, mode, cval, origin, axes)


def maximum_filter(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The greatest value of each window."""
    return _chains.morphology("max", input, size, footprint, None, output, mode, cval, origin, axes)


def grey_erosion(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The least value of each window."""
    return _chains.morphology(
        "erode", input, size, footprint, structure, output, mode, cval, origin, axes
    )


def grey_dilation(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The greatest value of each mirrored window."""
    return _chains.morphology(
        "dilate", input, size, footprint, structure, output, mode, cval, origin, axes
    )


def grey_opening(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """An erosion, and then a dilation."""
    return _chains.morphology(
        "open", input, size, footprint, structure, output, mode, cval, origin, axes
    )


def grey_closing(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """A dilation, and then an erosion."""
    return _chains.morphology(
        "close", input, size, footprint, structure, output, mode, cval, origin, axes
    )


def white_tophat(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The input minus its opening."""
    return _chains.morphology(
        "bright", input, size, footprint, structure, output, mode, cval, origin, axes
    )


def black_tophat(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The closing minus the input."""
    return _chains.morphology(
        "dark", input, size, footprint, structure, output, mode, cval, origin, axes
    )


def uniform_filter(
    input: ArrayLike,
    size: Ints = 3,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The average of each box."""
    array = _arguments.as_real(input, "the input")
    windows = _arguments.boxes(
        size, origin, mode, _arguments.checked_axes(axes, array.ndim), array.ndim
    )
    return _chains.apply([it | {"filter": "mean"} for it in windows], array, output, cval)


def gaussian_filter(
    input: ArrayLike,
    sigma: Floats,
    order: Ints = 0,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int | None] | None = None,
    axes: Ints | None = None,
) -> Array:
    """Gaussian smoothing, or with `order` a derivative of it."""
    array = _arguments.as_real(input, "the input")
    along = _arguments.checked_axes(axes, array.ndim)
    stages = _chains.gaussian_stages(sigma, order, mode, cval, truncate, radius, along, array.ndim)
    return _chains.apply(stages, array, output, cval)


def gaussian_laplace(
    input: ArrayLike,
    sigma: Floats,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Ints | None = None,
    truncate: float = 4.0,
    radius: int | Sequence[int | None] | None = None,
) -> Array:
    """The sum of a Gaussian's second derivatives."""
    array = _arguments.as_real(input, "the input")
    along = _arguments.checked_axes(axes, array.ndim)
    sigmas = _arguments.by_axis(
        sigma, along if len(along) < array.ndim else range(array.ndim), "sigma"
    )
    widths = [sigmas.get(axis, 0) for axis in range(array.ndim)]
    return _chains.derivatives(
        "laplace", array, widths, output, mode, cval, along, truncate, radius
    )


def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: Floats,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Ints | None = None,
    truncate: float = 4.0,
    radius: int | Sequence[int | None] | None = None,
) -> Array:
    """The magnitude of a Gaussian's gradient. As in SciPy, `sigma` is for all the input's axes."""
    array = _arguments.as_real(input, "the input")
    along = _arguments.checked_axes(axes, array.ndim)
    return _chains.derivatives(
        "gradient", array, sigma, output, mode, cval, along, truncate, radius
    )


def laplace(
    input: ArrayLike,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The sum of the second differences."""
    array = _arguments.as_real(input, "the input")
    modes = _arguments.borders(mode, _arguments.checked_axes(axes, array.ndim))
    terms = []
    for border in dict.fromkeys(modes.values()):
        along = [axis for axis in modes if modes[axis] == border]
        distance = np.abs(np.indices([3] * len(along)) - 1).sum(axis=0)
        cross = np.where(distance == 0, -2.0 * len(along), distance == 1)
        kernel = _arguments.with_all_axes(cross, along, array.ndim, "the kernel")
        terms.append([{"filter": "convolve", "kernel": kernel, "border": border}])
    return _chains.joined(np.add, terms, array, output, cval)


def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The weighted sum of each window."""
    return _chains.weighted(True, input, weights, output, mode, cval, origin, axes)


def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The weighted sum of each window, with the weights mirrored."""
    return _chains.weighted(False, input, weights, output, mode, cval, origin, axes)
