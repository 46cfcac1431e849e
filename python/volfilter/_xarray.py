"""Gives a result the names, the coordinates and the attributes of the xarray that it came from."""

from typing import Any

from ._arrays import Array


def labelled_like(input: Any, letters: str, result: Array, report: dict[str, Any]) -> Any:
    """An axis keeps its coordinates if each voxel of the result lies on one of the input's."""
    axes = dict(zip(input.dims, letters, strict=True))
    channels = [dim for dim, letter in axes.items() if letter not in "tzyx"]
    chosen: dict[Any, Any] = {}
    if len(channels) == 1 and report:
        is_dropped = result.ndim < input.ndim
        chosen[channels[0]] = report["channels"][0] if is_dropped else report["channels"]
    dims = [dim for dim in axes if result.ndim >= input.ndim or dim not in channels]
    if result.ndim != len(dims):
        return result
    moved = set()
    # Channels that are counted along several axes have no coordinates in another order.
    if len(channels) > 1 and report and report["channels"] != sorted(report["channels"]):
        moved = {dim for dim, letter in axes.items() if letter not in "zyx"}
    for dim, letter in axes.items():
        if report and (axis := "xyz".find(letter)) >= 0:
            chosen[dim] = slice(*report["crop"][axis])
            if any(is_resampled(stage, axis) for stage in report["spec"]["stages"]):
                moved.add(dim)
    coords = input.coords.to_dataset().isel(chosen, missing_dims="ignore")
    lengths = dict(zip(dims, result.shape, strict=True))
    moved |= {dim for dim, length in coords.sizes.items() if lengths.get(dim) != length}
    coords = coords.drop_dims(moved, errors="ignore").coords
    return type(input)(result, coords, dims, input.name, dict(input.attrs))


def is_resampled(stage: dict[str, Any], axis: int) -> bool:
    """A resampling may move the voxels of an axis even if it keeps their number."""
    return bool(stage["filter"] == "resample" and stage.get("factor", [None] * 3)[axis] != 1)
