"""Turns calls of `scipy.ndimage` into chains, and runs them."""

import json
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _arrays, _jobs
from .._arrays import Array, Reader
from ._arguments import (
    Stage,
    as_real,
    border,
    borders,
    by_axis,
    check_type,
    check_widths,
    checked_axes,
    flat_structure,
    is_sequence,
    origins,
    output_array,
    shifted,
    windows,
    with_all_axes,
)

MOST_RADIUS = 1024
# The value of each per-axis option along the axes that its dict leaves out.
NEUTRAL = {"size": 1, "sigma": 0.0, "order": 0}
OPENING, CLOSING = ["erode", "dilate"], ["dilate", "erode"]
PASSES = {"open": OPENING, "bright": OPENING, "close": CLOSING, "dark": CLOSING}
LINEAR = ("mean", "gaussian", "laplace", "gradient", "convolve")


def gaussian_stages(
    sigma: Any,
    order: Any,
    mode: Any,
    cval: Any,
    truncate: float,
    radius: Any,
    axes: list[int],
    rank: int,
) -> list[Stage]:
    """Returns a stage for each axis, or a single stage if that gives the same result."""
    sigmas = {axis: float(it) for axis, it in by_axis(sigma, axes, "sigma").items() if it > 1e-15}
    orders, modes = by_axis(order, axes, "order"), borders(mode, axes)
    radii, stages = by_axis(radius, axes, "radius"), []
    nan = "propagate" if any(orders[axis] for axis in sigmas) else "omit"
    for axis, width in sigmas.items():
        reach, degree = radii[axis], operator.index(orders[axis])
        reach = int(truncate * width + 0.5) if reach is None else reach
        if not isinstance(reach, int | np.integer) or reach < 0 or degree < 0:
            raise ValueError("radius and order must be whole numbers of 0 or more")
        if reach > MOST_RADIUS:
            raise NotImplementedError(f"a radius is {reach}, but the limit is {MOST_RADIUS}")
        stage: Stage = {"border": modes[axis], "nan": nan}
        if degree > 2:
            shape = [-1 if other == axis else 1 for other in range(rank)]
            kernel = high_derivative(width, degree, int(reach)).reshape(shape)
            stages.append(stage | {"filter": "convolve", "kernel": kernel})
            continue
        cut = float(truncate) if radii[axis] is None and truncate >= 0 else int(reach) / width
        stage |= {"filter": "gaussian", "truncate": cut}
        stages.append(stage | {"sigma": {axis: width}, "order": {axis: degree}})
    # SciPy fills the border anew after each axis, which shows once a derivative has been taken.
    is_refilled = nan == "propagate" and "constant" in modes.values() and cval != 0
    kinds = {(stage["filter"], stage["border"], stage.get("truncate")) for stage in stages}
    if len(kinds) == 1 and stages[0]["filter"] == "gaussian" and not is_refilled:
        return [stages[0] | {"sigma": sigmas, "order": {it: int(orders[it]) for it in sigmas}}]
    return stages


def high_derivative(sigma: float, order: int, radius: int) -> Array:
    """The derivative of a Gaussian is that Gaussian times a Hermite polynomial."""
    places = np.arange(-radius, radius + 1) / sigma
    gaussian = np.exp(-0.5 * places**2)
    hermite = np.polynomial.HermiteE.basis(order)(places)
    kernel: Array = hermite * (-sigma) ** -order * gaussian / gaussian.sum()
    return kernel


def spanned_axes(stage: Stage) -> list[int]:
    grid = stage.get("footprint", stage.get("kernel"))
    if grid is None:
        return list(stage["size"] if "size" in stage else stage["sigma"])
    check_widths(grid.shape)
    return [axis for axis, width in enumerate(grid.shape) if width > 1]


def axis_order(shape: Sequence[int], spanned: set[int]) -> list[int]:
    """The axes with the windows' among the last three. Short ones, such as colours, go first."""
    if len(spanned) > 3:
        raise NotImplementedError(f"a window spans {len(spanned)} axes, but the limit is 3")
    short = [axis for axis, length in enumerate(shape) if length < 16]
    order = short + [axis for axis in range(len(shape)) if axis not in short]
    leading = [axis for axis in order if axis not in spanned][: max(0, len(shape) - 3)]
    return leading + [axis for axis in order if axis not in leading]


def spec(stage: Stage, order: list[int], fill: str) -> dict[str, Any]:
    """The stage for the input with its axes in this order."""
    fields = stage | ({"fill": fill} if stage["border"] == "constant" else {})
    for name, value in stage.items():
        if isinstance(value, dict):
            fields[name] = [
                value.get(axis, NEUTRAL[name]) for axis in [*order[::-1], *[-1] * 3][:3]
            ]
        elif isinstance(value, np.ndarray):
            grid = value.transpose(order)
            fields[name] = grid.reshape(grid.shape[-3:] or 1).tolist()
    return fields


def apply(stages: list[Stage], input: Array, output: Any, cval: Any) -> Array:
    result = output_array(output, input)
    check_type(np.result_type(cval), "cval")
    dtype = _arrays.sample(input.dtype, "the input")[0]
    # A float64 output deserves sums of its precision.
    is_linear = any(stage["filter"] in LINEAR for stage in stages)
    if is_linear and result.dtype.kind == "f" and result.dtype.itemsize == 8:
        dtype = np.dtype(np.float64)
    fill = float(cval)
    if dtype.kind != "f" and any(stage["border"] == "constant" for stage in stages):
        limits = np.iinfo(dtype)
        # As a float, the greatest integer of 64 bits would round up and out of its type.
        most = math.floor(math.nextafter(limits.max + 1, 0))
        held = fill if math.isnan(fill) else int(min(max(fill, limits.min), most))
        is_converted = result.dtype.newbyteorder("=") != input.dtype.newbyteorder("=")
        if held != fill and (is_linear or math.isnan(fill) or is_converted):
            dtype = np.result_type(dtype, np.float32)
        else:
            fill = float(held)
    order = axis_order(input.shape, {axis for stage in stages for axis in spanned_axes(stage)})
    chain = json.dumps({"stages": [spec(stage, order, repr(fill)) for stage in stages]})
    # A top-hat of bools may be negative, which must become True and not be clipped to 0.
    is_signed = result.dtype.kind == "b" and input.dtype.kind == "b" and not is_linear
    reader = Reader(input.transpose(order), "the input", dtype=dtype)
    whole = _jobs.Chain(chain, "i8" if is_signed else None)
    done = _jobs.apply(whole, reader, result.transpose(order))
    # Only clipping is told. The other notes give advice on options that SciPy's calls lack.
    if done.notes and done.report and (facts := json.loads(done.report))["clipped"]:
        count, kind = facts["clipped"], facts["output_type"]
        _jobs.warn(
            f"the output: clipped {count} voxel{'s' * (count > 1)} to {kind}; "
            "output=float would keep them"
        )
    return result


def joined(join: np.ufunc, terms: list[list[Stage]], input: Array, output: Any, cval: Any) -> Array:
    """The results of several chains, joined as floats in memory."""
    if len(terms) <= 1 and (join is np.add or not terms):
        return apply(terms[0] if terms else [], input, output, cval)
    result = output_array(output, input)
    total = np.zeros(input.shape, np.result_type(input.dtype, result.dtype, np.float32))
    for stages in terms:
        join(total, apply(stages, input, total.dtype, cval), out=total)
    return apply([], total, result, 0)


def ranked(
    stage: Stage,
    input: Any,
    size: Any,
    footprint: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Array:
    array = as_real(input, "the input")
    along, rank = checked_axes(axes, array.ndim), array.ndim
    if footprint is None:
        if size is None:
            raise RuntimeError("give a size or a footprint")
        sizes = [operator.index(it) for it in by_axis(size, along, "size").values()]
        check_widths(sizes)
        footprint = np.broadcast_to(True, sizes)
    elif size is not None:
        _jobs.warn("size is ignored, as there is a footprint", UserWarning)
    cells = with_all_axes(np.asarray(footprint, bool), along, rank, "footprint")
    count, origin = np.count_nonzero(cells), origins(origin, along, rank)
    place = stage.get("rank", min(int(count * stage.get("percentile", 50) / 100), count - 1))
    if not -count <= place < count:
        raise RuntimeError(f"a window of {count} voxels has no rank {place}")
    place = int(place % count)
    if "rank" in stage:
        extreme = {0: "min", count - 1: "max"}.get(place)
        stage = {"filter": extreme} if extreme else stage | {"rank": place}
    if is_sequence(mode) and place in (0, count - 1) and cells.all():
        modes = [borders(mode, along).get(axis, "reflect") for axis in range(rank)]
        origin_of = [origin.get(axis, 0) for axis in range(rank)]
        name = "max" if place else "min"
        return morphology(name, array, None, cells, None, output, modes, cval, origin_of, None)
    if cells.all() and not any(origin.values()):
        window: Stage = {"size": {axis: n for axis, n in enumerate(cells.shape) if n > 1}}
    else:
        window = {"footprint": shifted(cells, origin)}
    return apply([stage | window | {"border": border(mode)}], array, output, cval)


def morphology(
    name: str,
    input: Any,
    size: Any,
    footprint: Any,
    structure: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Array:
    """`name` is that of a filter, or the side of a top-hat."""
    if size is None and footprint is None and structure is None:
        raise (RuntimeError if name in ("min", "max") else ValueError)("give a size or a footprint")
    array = as_real(input, "the input")
    height = 0.0
    if structure is not None:
        footprint, height = flat_structure(structure, footprint)
    parts = windows(array.ndim, size, footprint, mode, origin, axes)
    parts = parts or [{"size": {}, "border": "reflect"}]
    passes, is_tophat = PASSES.get(name, [name]), name in ("bright", "dark")
    # The dilation adds back the height that the erosion subtracts, unless a border is filled.
    if len(passes) == 2 and all(part["border"] != "constant" for part in parts):
        height = 0.0
    if len(parts) == 1 and not height:
        stage = {"filter": "tophat", "which": name} if is_tophat else {"filter": name}
        return apply([stage | parts[0]], array, output, cval)
    stages = [[part | {"filter": it} for part in parts] for it in passes]
    if not (is_tophat or height):
        return apply(sum(stages, []), array, output, cval)
    values, result = array, output_array(output, array)
    for it, chain in zip(passes, stages, strict=True):
        values = apply(chain, values, np.result_type(array.dtype, np.float32), cval)
        values += height if it == "dilate" else -height
    if is_tophat:
        values = array - values if name == "bright" else values - array
    return apply([], values, result, 0)


def derivatives(
    name: str,
    input: Array,
    sigma: Any,
    output: Any,
    mode: Any,
    cval: Any,
    axes: list[int],
    truncate: float,
    radius: Any,
) -> Array:
    """`name` is `laplace` or `gradient`. The derivative along an axis has its mode on all axes."""
    degree, join = (2, np.add) if name == "laplace" else (1, np.hypot)
    every, terms = list(range(input.ndim)), []
    for axis, it in borders(mode, axes).items():
        order = [degree * (other == axis) for other in every]
        terms.append(gaussian_stages(sigma, order, it, cval, truncate, radius, every, input.ndim))
    if terms and all(len(it) == 1 and it[0]["border"] == terms[0][0]["border"] for it in terms):
        stage = {field: value for field, value in terms[0][0].items() if field != "order"}
        if set(stage["sigma"]) == set(axes):
            return apply([stage | {"filter": name}], input, output, cval)
    return joined(join, terms, input, output, cval)


def weighted(
    is_correlation: bool,
    input: Any,
    weights: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Array:
    array = as_real(input, "the input")
    along = checked_axes(axes, array.ndim)
    stage = kernel_stage(is_correlation, weights, mode, origin, along, array.ndim)
    return apply([stage], array, output, cval)


def kernel_stage(
    is_correlation: bool, weights: Any, mode: Any, origin: Any, axes: list[int], rank: int
) -> Stage:
    kernel = with_all_axes(as_real(weights, "the kernel").astype(np.float64), axes, rank, "weights")
    if not np.isfinite(kernel).all():
        raise NotImplementedError("the weights are not finite")
    stage = {"filter": "convolve", "correlate": is_correlation, "border": border(mode)}
    return stage | {"kernel": shifted(kernel, origins(origin, axes, rank))}
