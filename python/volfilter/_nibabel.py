"""nibabel's images and array proxies. Their axes are x, y, z, which is the reverse of ours."""

from typing import Any

import numpy as np

AS_ARRAY = 'numpy.asarray(image.dataobj) with axes="xyz", or "xyzt" for a series'


def is_proxy(value: Any) -> bool:
    return getattr(value, "is_proxy", None) is True


def as_path(value: Any, what: str, has_axes: bool = False) -> Any:
    """An image stands for its file, which also has its spacing. Other values stay as they are."""
    if is_proxy(value) and not has_axes:
        raise ValueError(
            f"{what} is an array proxy of nibabel, whose axes are x, y, z; give its image or its "
            f"path, or {AS_ARRAY}"
        )
    if not (hasattr(value, "dataobj") and hasattr(value, "get_filename")):
        return value
    if has_axes:
        raise ValueError(f"an image of nibabel knows its axes; drop axes=, or give {AS_ARRAY}")
    path = value.get_filename()
    if path and is_proxy(value.dataobj):
        stored = value.from_filename(path)
        if stored.header == value.header and np.array_equal(stored.affine, value.affine):
            return path
    raise ValueError(
        f"{what} is an image of nibabel that was made or changed in memory; save it and give the "
        f"path, or give {AS_ARRAY}"
    )
