"""What each axis of an array means, as one letter: t, c, z, y, x, or q for any other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

NAMES = {letter: letter for letter in "tczyx"} | {"time": "t", "times": "t"}
NAMES |= dict.fromkeys(["s", "ch", "channel", "channels", "band", "rgb", "color", "colour"], "c")


def names_of(array: Any) -> list[str] | None:
    """The names of the axes, as xarray or Zarr holds them."""
    names = getattr(array, "dims", None)
    # The `dims` of an HDF5 dataset are no tuple.
    if not isinstance(names, tuple):
        names = getattr(getattr(array, "metadata", None), "dimension_names", None)
    if names is None and hasattr(array, "store"):
        names = getattr(array, "attrs", {}).get("_ARRAY_DIMENSIONS")
    return [str(name) for name in names] if names and len(names) == len(array.shape) else None


def letters_of(array: Any, given: str | None = None, unnamed: str = "zyx") -> str:
    """Axes whose names tell nothing take the letters of `unnamed` that are left, from the end."""
    rank = len(array.shape)
    if given is not None:
        letters = str(given).lower().replace("s", "c")
        if len(letters) != rank or not {"y", "x"} <= set(letters) <= set("tczyxq"):
            raise ValueError(
                f'axes="{given}" must have one of t, c, z, y and x for each of the {rank} axes, '
                'including y and x, as in "zcyx"'
            )
    else:
        known = [NAMES.get(name.lower()) for name in names_of(array) or [""] * rank]
        left = [letter for letter in unnamed if letter not in known]
        letters = "".join(it or (left.pop() if left else "q") for it in known[::-1])[::-1]
    for letter in "zyx":
        if letters.count(letter) > 1:
            raise ValueError(f"two axes are named {letter}; tell them apart with axes=")
    return letters


def in_space(letters: str) -> str:
    return "".join(letter for letter in letters if letter in "zyx")


def as_streamed(array: NDArray[Any], letters: str) -> NDArray[Any]:
    """A view whose last three axes are z, y and x. Those that the array lacks have length 1."""
    order = sorted(range(len(letters)), key=lambda axis: "zyx".find(letters[axis]))
    spatial = (slice(None) if letter in letters else np.newaxis for letter in "zyx")
    key: Any = (..., *spatial)
    view: NDArray[Any] = np.asarray(array).transpose(order)[key]
    return view
