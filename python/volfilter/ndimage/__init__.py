"""The functions of `scipy.ndimage`, with SciPy's signatures and axis order.

Those in `__all__` run in volfilter. Any other name, such as `zoom`, is looked up in SciPy, so that
a script needs no change but its import.
"""

# ruff: noqa: I001 (Sorting would give each name a line.)
from typing import Any

from . import _fallback
from ._exact import (
    convolve1d, correlate1d, gaussian_filter1d, maximum_filter1d, minimum_filter1d,
    morphological_gradient, prewitt, sobel, uniform_filter1d,
)  # fmt: skip
from ._filters import (
    black_tophat, convolve, correlate, gaussian_filter, gaussian_gradient_magnitude,
    gaussian_laplace, grey_closing, grey_dilation, grey_erosion, grey_opening, laplace,
    maximum_filter, median_filter, minimum_filter, percentile_filter, rank_filter, uniform_filter,
    white_tophat,
)  # fmt: skip
from ._masks import (
    binary_closing, binary_dilation, binary_erosion, binary_fill_holes, binary_opening,
    distance_transform_edt, label,
)  # fmt: skip

__all__ = [
    "binary_closing", "binary_dilation", "binary_erosion", "binary_fill_holes", "binary_opening",
    "black_tophat", "convolve", "convolve1d", "correlate", "correlate1d", "distance_transform_edt",
    "gaussian_filter", "gaussian_filter1d", "gaussian_gradient_magnitude", "gaussian_laplace",
    "grey_closing", "grey_dilation", "grey_erosion", "grey_opening", "label", "laplace",
    "maximum_filter", "maximum_filter1d", "median_filter", "minimum_filter", "minimum_filter1d",
    "morphological_gradient", "percentile_filter", "prewitt", "rank_filter", "sobel",
    "uniform_filter", "uniform_filter1d", "white_tophat",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name.startswith("_") or (found := _fallback.in_scipy(name)) is None:
        raise AttributeError(f"volfilter.ndimage has no {name!r}, and no installed SciPy has it")
    return found
