"""The filters along one axis, and the gradients. Each result is SciPy's, or SciPy computes it.

So unlike those of `_filters`, their integers wrap around and their NaNs spread as in SciPy. Only
the rounding of floats differs.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Array
from . import _chains, _filters
from ._arguments import Ints, Modes, Output, borders, checked_axes, output_array
from ._fallback import decline_if, or_scipy, rising_axes, usual_array

SMOOTHING = {"sobel": [1, 2, 1], "prewitt": [1, 1, 1]}


def greatest_magnitude(array: Array, mode: Modes, cval: float) -> float:
    """The border's value counts too, if it is used."""
    ends = [array.min(), array.max(), *([cval] if "constant" in str(mode) else [])]
    decline_if(not np.isfinite(ends).all(), "a value is NaN or infinite")
    return max(abs(float(it)) for it in ends)


def for_sums(
    input: ArrayLike, output: Output, mode: Modes, cval: float, gain: float = 1
) -> tuple[Array, Array]:
    """Returns the input and an output of floats. `gain` is the sum of the weights' magnitudes."""
    array = usual_array(input)
    result = output_array(output, array)
    decline_if(result.dtype.char not in "fd", f"the sums are cast to {result.dtype}")
    most = greatest_magnitude(array, mode, cval) * gain
    decline_if(not most < float(np.finfo(result.dtype).max), "a sum may overflow")
    return array, result


def summed_as(array: Array, cancels: bool) -> Array:
    """Where the weights cancel, the rounding of float32 would follow the offset of the data."""
    return array.astype(np.float64, copy=False) if cancels else array


def for_extremes(input: ArrayLike, output: Output, mode: Modes, cval: float) -> tuple[Array, Array]:
    """Returns the input and an output that holds all its values."""
    array = usual_array(input)
    result, most = output_array(output, array), greatest_magnitude(array, mode, cval)
    decline_if(not np.can_cast(array.dtype, result.dtype), f"the result is cast to {result.dtype}")
    decline_if(array.dtype.kind != "f" and most >= 2**53, "SciPy rounds such integers to float64")
    with np.errstate(all="ignore"):
        is_changed = "constant" in str(mode) and float(np.array(cval).astype(array.dtype)) != cval
    decline_if(is_changed, f"{array.dtype} cannot hold the cval {cval}")
    return array, result


def checked_size(size: int, origin: int) -> int:
    decline_if(not 0 <= size // 2 + origin < size, "the origin lies outside the window")
    return size


def weighted(
    is_correlation: bool,
    input: ArrayLike,
    rows: list[tuple[int, ArrayLike]],
    output: Output,
    mode: Modes,
    cval: float,
    origin: int = 0,
) -> Array:
    """Applies each row of weights in turn along its axis. `mode` may have a value for each axis."""
    array = usual_array(input)
    result, modes, stages = output_array(output, array), borders(mode, range(array.ndim)), []
    for axis, weights in rows:
        decline_if(np.ndim(weights) != 1 or not np.size(weights), "the weights are no row")
        along = checked_axes(axis, array.ndim)
        stages.append(
            _chains.kernel_stage(
                is_correlation, weights, modes[along[0]], origin, along, array.ndim
            )
        )
    gain = math.prod(float(np.abs(it["kernel"]).sum()) for it in stages)
    is_whole = array.dtype.kind != "f" and not any((it["kernel"] % 1).any() for it in stages)
    # C leaves it open how a negative sum becomes a wider unsigned integer.
    if not (is_whole and cval % 1 == 0 and result.dtype.char in "bBhHilq"):
        array, result = for_sums(array, result, mode, cval, gain)
        cancels = len(stages) == 1 and (stages[0]["kernel"] < 0).any()
        return _chains.apply(stages, summed_as(array, cancels), result, cval)
    decline_if(greatest_magnitude(array, mode, cval) * max(gain, 1) >= 2**31, "a sum may overflow")
    # The sums of 32-bit integers are exact, and this cast wraps them around as SciPy's does.
    result[...] = _chains.apply(stages, array.astype(np.int32), None, cval)
    return result


def edges(
    name: str, input: ArrayLike, axis: int, output: Output, mode: Modes, cval: float
) -> Array:
    array = usual_array(input)
    (axis,) = checked_axes(axis, array.ndim)
    across = [(other, SMOOTHING[name]) for other in range(array.ndim) if other != axis]
    return weighted(True, array, [(axis, [-1, 0, 1]), *across], output, mode, cval)


@or_scipy
def sobel(
    input: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
) -> Array:
    """The central difference along `axis`, summed with the weights 1, 2, 1 along the others."""
    return edges("sobel", input, axis, output, mode, cval)


@or_scipy
def prewitt(
    input: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
) -> Array:
    """The central difference along `axis`, summed over three voxels along the others."""
    return edges("prewitt", input, axis, output, mode, cval)


@or_scipy
def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """The weighted sum of each window along one axis."""
    return weighted(True, input, [(axis, weights)], output, mode, cval, origin)


@or_scipy
def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """The weighted sum of each window along one axis, with the weights mirrored."""
    return weighted(False, input, [(axis, weights)], output, mode, cval, origin)


@or_scipy
def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """Gaussian smoothing along one axis, or with `order` a derivative of it."""
    decline_if(not sigma > 1e-15, f"sigma is {sigma}")
    array, result = for_sums(input, output, mode, cval)
    array = summed_as(array, order != 0)
    return _filters.gaussian_filter(
        array, sigma, order, result, mode, cval, truncate, radius=radius, axes=axis
    )


@or_scipy
def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """The average of each window along one axis."""
    array, result = for_sums(input, output, mode, cval)
    size = checked_size(size, origin)
    return _filters.uniform_filter(array, size, result, mode, cval, origin, axes=axis)


@or_scipy
def minimum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """The least value of each window along one axis."""
    array, result = for_extremes(input, output, mode, cval)
    size = checked_size(size, origin)
    return _filters.minimum_filter(array, size, None, result, mode, cval, origin, axes=axis)


@or_scipy
def maximum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """The greatest value of each window along one axis."""
    array, result = for_extremes(input, output, mode, cval)
    size = checked_size(size, origin)
    return _filters.maximum_filter(array, size, None, result, mode, cval, origin, axes=axis)


@or_scipy
def morphological_gradient(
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
    """The dilation minus the erosion. As in SciPy, `output` counts only if it is an array."""
    decline_if(structure is not None and np.any(structure), "the structure has a height")
    array, result = for_extremes(
        input, output if isinstance(output, np.ndarray) else None, mode, cval
    )
    along = rising_axes(axes, array.ndim)
    greatest, least = (
        _chains.morphology(it, array, size, footprint, structure, to, mode, cval, origin, along)
        for it, to in (("dilate", None), ("erode", result))
    )
    np.subtract(greatest, least, out=result)
    return result
