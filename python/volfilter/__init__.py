"""Exact, fast, streaming filters for 3D images.

`run` applies a chain in the words of the `volfilter` command to arrays or files, and `objects`
describes the objects of its result.
`volfilter.ndimage` has the same filters under the signatures of `scipy.ndimage`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._native import VERSION

__version__ = VERSION
__all__ = ["Note", "devices", "info", "ndimage", "objects", "run", "stats"]

if TYPE_CHECKING:
    from . import ndimage
    from ._jobs import Note, devices, info, objects, run, stats
else:
    # The command starts here too. NumPy would slow it, and start threads that take its signals.
    def __getattr__(name: str) -> object:
        if name == "ndimage":
            return import_module(".ndimage", __name__)
        if name not in __all__:
            raise AttributeError(f"module 'volfilter' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module("._jobs", __name__), name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
