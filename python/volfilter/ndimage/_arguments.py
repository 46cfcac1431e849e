"""Reads the arguments of `scipy.ndimage`.

A wrong argument raises the same exception as in SciPy, with the phrases that its tests look for.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _jobs
from .._arrays import Array

Ints = int | Sequence[int]
Floats = float | Sequence[float]
Modes = str | Sequence[str]
Output = Array | DTypeLike | None

MOST_WIDTH = 255
BORDERS = {mode: mode for mode in ("reflect", "mirror", "nearest", "wrap", "constant")} | {
    "grid-mirror": "reflect",
    "grid-wrap": "wrap",
    "grid-constant": "constant",
}
# A stage of a spec, but with its sizes as dicts by axis, and its grids with all the input's axes.
Stage = dict[str, Any]


def as_real(values: Any, what: str) -> Array:
    array = np.asarray(values)
    check_type(array.dtype, what)
    return array


def check_type(dtype: np.dtype[Any], what: str) -> None:
    if dtype.kind == "c" or (dtype.kind == "f" and dtype.itemsize > 8):
        raise NotImplementedError(f"{what} is {dtype}, and volfilter has no such type")


def is_sequence(value: Any) -> bool:
    return not isinstance(value, str) and np.iterable(value)


def by_axis(value: Any, axes: Iterable[int], name: str) -> dict[int, Any]:
    """An argument that is one value, or one for each axis."""
    axes = list(axes)
    values = list(value) if is_sequence(value) else [value] * len(axes)
    if len(values) != len(axes):
        raise RuntimeError(
            f"{name} has {len(values)} values for {len(axes)} axes; "
            "a sequence argument must have length equal to input rank"
        )
    return dict(zip(axes, values, strict=True))


def border(mode: Any) -> str:
    if not isinstance(mode, str):
        raise RuntimeError("this window takes one mode for all its axes")
    if mode not in BORDERS:
        raise RuntimeError(f"there is no mode {mode!r}; use one of {', '.join(BORDERS)}")
    return BORDERS[mode]


def borders(mode: Any, axes: Iterable[int]) -> dict[int, str]:
    return {axis: border(it) for axis, it in by_axis(mode, axes, "mode").items()}


def checked_axes(axes: Any, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    given = [operator.index(axis) for axis in (axes if is_sequence(axes) else [axes])]
    if outside := [axis for axis in given if not -rank <= axis < rank]:
        raise ValueError(f"axis {outside[0]} is out of range for {rank} dimensions")
    given = [axis % rank for axis in given]
    if len(set(given)) < len(given):
        raise ValueError(f"axes must be unique, but are {given}")
    return given


def output_array(output: Any, input: Array) -> Array:
    """A new array, unless `output` is one."""
    if output is None or isinstance(output, type | np.dtype | str):
        dtype = input.dtype.newbyteorder("=") if output is None else np.dtype(output)
        if dtype.kind not in "biufc" and output is not None:
            raise RuntimeError(f"output must be a type of number, not {dtype}")
        output = np.empty(input.shape, dtype)
    if not isinstance(output, np.ndarray):
        raise TypeError(f"output must be a NumPy array or type, not {type(output)}; see `run`")
    array: Array = output
    check_type(array.dtype, "the output")
    if array.shape != input.shape:
        raise RuntimeError(f"output has the shape {array.shape}, but the input has {input.shape}")
    return array


def with_all_axes(grid: Array, axes: list[int], rank: int, name: str) -> Array:
    """As in SciPy, the grid's axes are in the input's order, however `axes` lists them."""
    if grid.ndim != len(axes):
        raise RuntimeError(f"{name}.ndim ({grid.ndim}) must match len(axes) ({len(axes)})")
    if grid.size == 0:
        raise RuntimeError(f"{name} has the empty shape {grid.shape}")
    return np.expand_dims(grid, [axis for axis in range(rank) if axis not in axes])


def origins(origin: Any, axes: list[int], rank: int) -> dict[int, int]:
    """The origins of a footprint or kernel. SciPy reorders them only if `axes` leaves some out."""
    return by_axis(origin, axes if len(axes) < rank else range(rank), "origin")


def shifted(grid: Array, origin: dict[int, int]) -> Array:
    """Pads a grid with zeros, until the cell that `origin` names is its centre."""
    padding = []
    for axis, width in enumerate(grid.shape):
        centre = width // 2 + operator.index(origin.get(axis, 0))
        if not 0 <= centre < width:
            raise ValueError(f"an origin of {origin[axis]} lies outside a window of {width}")
        padding.append((max(0, width - 1 - 2 * centre), max(0, 2 * centre - width)))
    return np.pad(grid, padding) if any(map(any, padding)) else grid


def check_widths(widths: Iterable[int]) -> None:
    if (widest := max(widths, default=1)) > MOST_WIDTH:
        raise NotImplementedError(f"a window is {widest} wide, but the limit is {MOST_WIDTH}")


def box(size: dict[int, int], origin: dict[int, int], rank: int) -> Stage:
    """The window of a stage."""
    check_widths(size.values())
    if not any(origin.get(axis) for axis in size):
        return {"size": size}
    cells = np.ones([size.get(axis, 1) for axis in range(rank)], bool)
    return {"footprint": shifted(cells, {axis: origin.get(axis, 0) for axis in size})}


def boxes(size: Any, origin: Any, mode: Any, axes: list[int], rank: int) -> list[Stage]:
    """A box as one window with its border, or as one for each mode."""
    sizes = {axis: int(it) for axis, it in by_axis(size, axes, "size").items() if it > 1}
    origin, modes = by_axis(origin, axes, "origin"), borders(mode, axes)
    return [
        box({axis: sizes[axis] for axis in sizes if modes[axis] == it}, origin, rank)
        | {"border": it}
        for it in dict.fromkeys(modes[axis] for axis in sizes)
    ]


def flat_structure(structure: Any, footprint: Any) -> tuple[Array, float]:
    """Returns the footprint and the height of a flat structuring element."""
    heights = as_real(structure, "the structure")
    cells = np.ones(heights.shape, bool) if footprint is None else np.asarray(footprint, bool)
    if cells.shape != heights.shape:
        raise RuntimeError("the structure and the footprint have different shapes")
    distinct = np.unique(heights[cells])
    if len(distinct) > 1:
        raise NotImplementedError("the structure is not flat: its values differ")
    return cells, float(distinct.sum())


def windows(rank: int, size: Any, footprint: Any, mode: Any, origin: Any, axes: Any) -> list[Stage]:
    """The windows of an erosion or dilation, which are applied in turn."""
    axes = checked_axes(axes, rank)
    if footprint is None:
        return boxes(size, origin, mode, axes, rank)
    if size is not None:
        _jobs.warn("size is ignored, as there is a footprint", UserWarning)
    footprint = np.asarray(footprint, bool)
    if not footprint.any():
        raise ValueError("the footprint is empty")
    if footprint.all():
        return boxes(footprint.shape, origin, mode, axes, rank)
    footprint = with_all_axes(footprint, axes, rank, "footprint")
    return [{"footprint": shifted(footprint, origins(origin, axes, rank)), "border": border(mode)}]
