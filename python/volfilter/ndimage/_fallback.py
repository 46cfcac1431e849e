"""Hands SciPy the calls for which volfilter would not give SciPy's result."""

import functools
import logging
from collections.abc import Callable
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .._arrays import Array
from ._arguments import checked_axes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
log = logging.getLogger("volfilter.ndimage")


def in_scipy(name: str) -> Any:
    """Returns None if SciPy lacks the name, or is not installed."""
    try:
        return getattr(import_module("scipy.ndimage"), name, None)
    except ImportError:
        return None


def or_scipy(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """SciPy gets the call if `function` raises NotImplementedError. It must not have written."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except NotImplementedError as error:
            reason = f"{function.__name__} needs SciPy, as {error}"
        theirs: Callable[Arguments, Result] | None = in_scipy(function.__name__)
        if theirs is None:
            raise NotImplementedError(f"{reason}; install scipy")
        log.info(reason)
        return theirs(*arguments, **keywords)

    return call


def decline_if(condition: object, reason: str) -> None:
    if condition:
        raise NotImplementedError(reason)


def usual_array(input: Any) -> Array:
    array = np.asarray(input)
    decline_if(array.dtype.char not in "?bBhHiIlLqQfd", f"the input is {array.dtype}")
    decline_if(array.ndim == 0 or array.size == 0, f"the input has the shape {array.shape}")
    return array


def rising_axes(axes: Any, rank: int) -> list[int]:
    """With axes in another order, SciPy pairs the origins with the wrong widths."""
    along = checked_axes(axes, rank)
    decline_if(not along or along != sorted(along), f"the axes are {along}")
    return along
