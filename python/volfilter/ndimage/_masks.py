"""Binary morphology, labels and distances. Each result is SciPy's, or SciPy computes it."""

import json
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _jobs
from .._arrays import Array, Reader
from . import _chains
from ._arguments import Floats, Ints, Output, by_axis, output_array, windows
from ._fallback import decline_if, or_scipy, rising_axes, usual_array

# Past about so many iterations SciPy is faster, as it revisits only the voxels that changed.
MOST_REPEATS = 30
# The connectivity at which neighbours may differ along one, two and three axes.
CONNECTIVITIES = {1: 6, 2: 18, 3: 26}


def as_flags(input: ArrayLike) -> Array:
    """A new array of bytes, which are 1 where the input is not 0."""
    array = usual_array(input)
    # The bools of some libraries hold 255.
    values = array.view(np.uint8) if array.dtype == bool else array
    flags: Array = np.not_equal(values, 0, order="C").view(np.uint8)
    return flags


def delivered(flags: Array, output: Output) -> Array:
    """As in SciPy, the result is of bools unless `output` is an array."""
    if not isinstance(output, np.ndarray):
        return flags.view(bool)
    output_array(output, flags)[...] = flags
    return output


def neighbourhood(rank: int, steps: int) -> Array:
    """The centre, and the neighbours that differ from it along at most `steps` axes."""
    cells: Array = np.abs(np.indices([3] * rank) - 1).sum(axis=0) <= steps
    return cells


def connectivity(structure: ArrayLike | None, rank: int) -> int:
    cells = neighbourhood(rank, 1) if structure is None else np.asarray(structure, bool)
    for steps, count in CONNECTIVITIES.items():
        if np.array_equal(cells, neighbourhood(rank, steps)):
            return count
    raise NotImplementedError("the structure is not one of generate_binary_structure's")


def on_objects(chain: _jobs.Chain, flags: Array, axes: list[int], dtype: Any) -> _jobs.Done:
    """Runs a chain on each volume that these axes span."""
    decline_if(len(axes) > 3, f"the objects span {len(axes)} axes")
    letters = "".join(
        "zyx"[axes.index(axis) - len(axes)] if axis in axes else "q" for axis in range(flags.ndim)
    )
    return _jobs.apply(chain, Reader(flags, "the input", letters), np.empty(flags.shape, dtype))


def morphology(
    filters: list[str],
    input: ArrayLike,
    structure: ArrayLike | None,
    iterations: int,
    mask: ArrayLike | None,
    output: Output,
    border_value: int,
    origin: Ints,
    axes: Ints | None,
) -> Array:
    decline_if(mask is not None, "there is a mask")
    repeat = operator.index(iterations)
    decline_if(not 1 <= repeat <= MOST_REPEATS, f"iterations is {repeat}")
    decline_if(border_value not in (0, 1), f"border_value is {border_value}")
    flags = as_flags(input)
    along = rising_axes(axes, flags.ndim)
    cells = neighbourhood(len(along), 1) if structure is None else np.asarray(structure, bool)
    decline_if(
        cells.ndim != len(along) or not cells.any(), "the structure is empty, or of another rank"
    )
    parts = windows(flags.ndim, None, cells, "constant", origin, along)
    stages = [part | {"filter": name, "repeat": repeat} for name in filters for part in parts]
    return delivered(_chains.apply(stages, flags, None, border_value), output)


@or_scipy
def binary_erosion(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    mask: ArrayLike | None = None,
    output: Output = None,
    border_value: int = 0,
    origin: Ints = 0,
    brute_force: bool = False,
    *,
    axes: Ints | None = None,
) -> Array:
    """True where the structure covers no 0."""
    return morphology(
        ["erode"], input, structure, iterations, mask, output, border_value, origin, axes
    )


@or_scipy
def binary_dilation(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    mask: ArrayLike | None = None,
    output: Output = None,
    border_value: int = 0,
    origin: Ints = 0,
    brute_force: bool = False,
    *,
    axes: Ints | None = None,
) -> Array:
    """True where the mirrored structure covers a voxel that is not 0."""
    return morphology(
        ["dilate"], input, structure, iterations, mask, output, border_value, origin, axes
    )


@or_scipy
def binary_opening(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    output: Output = None,
    origin: Ints = 0,
    mask: ArrayLike | None = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Ints | None = None,
) -> Array:
    """So many erosions, and then as many dilations."""
    return morphology(
        _chains.OPENING, input, structure, iterations, mask, output, border_value, origin, axes
    )


@or_scipy
def binary_closing(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    output: Output = None,
    origin: Ints = 0,
    mask: ArrayLike | None = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Ints | None = None,
) -> Array:
    """So many dilations, and then as many erosions."""
    return morphology(
        _chains.CLOSING, input, structure, iterations, mask, output, border_value, origin, axes
    )


@or_scipy
def binary_fill_holes(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    output: Output = None,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Any:
    """The voxels that are not 0, and the background that does not reach the border.

    As in SciPy, it returns None if `output` is an array.
    """
    decline_if(np.any(origin), "there is an origin")
    flags = as_flags(input)
    along = rising_axes(axes, flags.ndim)
    # To volfilter a row has a border at its sides, and a single slice has none above and below.
    decline_if(len(along) == 1 or flags.shape[along[0]] == 1, "the input is one row or one slice")
    # `fill-holes` knows only the connectivity of 6.
    holes = f"keep --clear-border --connectivity {connectivity(structure, len(along))}"
    flags |= on_objects(_jobs.Chain(holes), flags ^ 1, along, np.uint8).out
    filled = delivered(flags, output)
    return None if filled is output else filled


@or_scipy
def label(input: ArrayLike, structure: ArrayLike | None = None, output: Output = None) -> Any:
    """The labels of the connected objects and their count; with an `output` array, the count."""
    flags, is_given = as_flags(input), isinstance(output, np.ndarray)
    # SciPy numbers the objects in the order of its output's memory.
    if isinstance(output, np.ndarray):
        decline_if(output.shape != flags.shape, "the output has another shape")
        decline_if(not output.flags.c_contiguous, "the output is not in C order")
    usual = np.int32 if flags.size < 2**31 - 2 else np.intp
    labels = output_array(usual if output is None else output, flags)
    decline_if(labels.dtype.kind not in "iu", f"the output is {labels.dtype}")
    chain = _jobs.Chain(f"label --connectivity {connectivity(structure, flags.ndim)}")
    done = on_objects(chain, flags, list(range(flags.ndim)), f"u{np.dtype(usual).itemsize}")
    count = json.loads(done.report or "")["objects"]
    decline_if(count > np.iinfo(labels.dtype).max, f"{labels.dtype} cannot hold {count} labels")
    if not is_given:
        return done.out.view(usual).astype(labels.dtype, copy=False), count
    labels[...] = done.out
    return count


@or_scipy
def distance_transform_edt(
    input: ArrayLike,
    sampling: Floats | None = None,
    return_distances: bool = True,
    return_indices: bool = False,
    distances: Array | None = None,
    indices: Array | None = None,
) -> Any:
    """The exact distance from each voxel to the nearest that is 0, as float64."""
    decline_if(return_indices or indices is not None, "it is asked for indices")
    decline_if(not return_distances or distances is not None, "no new distances are asked for")
    flags = as_flags(input)
    decline_if(flags.all(), "the input has no background")
    axes = list(range(flags.ndim))
    given = by_axis(1 if sampling is None else sampling, axes, "sampling")
    steps = [float(it) for it in given.values()]
    # The squares of the steps must stay far within the range of a float.
    decline_if(not all(1e-15 < it < 1e15 for it in steps), f"the sampling is {steps}")
    size = _jobs.spelled((steps[::-1] * 3)[:3]) + "um"
    return on_objects(_jobs.Chain("distance", voxel_size=size), flags, axes, np.float64).out
