"""Where arrays lie, so that no output destroys what a job reads."""

import contextlib
import gc
import math
import os
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Array


def is_hdf5(array: Any) -> bool:
    return any(it.__module__.startswith("h5py.") for it in type(array).__mro__) and hasattr(
        array, "is_virtual"
    )


def storage(array: Any) -> Path | None:
    """The file or folder of a path, a memory map, an HDF5 dataset or a Zarr array."""
    while isinstance(array, np.ndarray) and not getattr(array, "filename", None):
        array = array.base
    if isinstance(array, np.memmap):
        array = array.filename
    elif is_hdf5(array):
        array = array.file.filename
    elif type(array).__module__.startswith("zarr.") and hasattr(array, "dtype"):
        # Stores call their place `root` or `path`, depending on their kind and Zarr's version.
        roots = (getattr(getattr(array, "store", None), name, None) for name in ("root", "path"))
        root = next((it for it in roots if isinstance(it, str | Path)), None)
        array = root and Path(root, "" if os.path.isfile(root) else array.path)
    return Path(array).resolve() if isinstance(array, str | Path) else None


def is_transparent(array: Any) -> bool:
    """Whether all its voxels are known to lie in its own memory, or in its `storage`."""
    if is_hdf5(array):
        return not (array.is_virtual or array.external)
    return array is None or isinstance(array, np.ndarray) or storage(array) is not None


def are_apart(source: Any, out: Any) -> bool:
    """Whether writing `out` surely changes no voxel of `source`. A wrapper may hide anything."""
    if source is None:
        return True
    if source is out or not (is_transparent(source) and is_transparent(out)):
        return False
    if isinstance(source, np.ndarray) and isinstance(out, np.ndarray):
        if np.may_share_memory(source, out):
            return False
    elif is_hdf5(source) and is_hdf5(out):
        return bool(source.id != out.id)
    first, second = storage(source), storage(out)
    if first is None or second is None:
        return True
    is_linked = first.exists() and second.exists() and first.samefile(second)
    return not (is_linked or second.is_relative_to(first) or first.is_relative_to(second))


def files_behind(source: Any, out: str) -> set[Path]:
    """The files and stores that an array reads, as far as they can be found."""
    if is_transparent(source):
        return {found} if (found := storage(source)) else set()
    files, seen, waiting = set(), set(), [source]
    # A wrapper, such as a Dask array, refers to the arrays that it is made of.
    while waiting:
        item = waiting.pop()
        is_code = isinstance(item, type | types.ModuleType | types.FunctionType | types.FrameType)
        if id(item) in seen or is_code or isinstance(item, str | Path):
            continue
        seen.add(id(item))
        if is_hdf5(item) and not item.id.valid:
            continue
        if found := storage(item):
            files.add(found)
        else:
            waiting += gc.get_referents(item)
    # nibabel's arrays open their file for each slice, and other libraries keep theirs open.
    if isinstance(name := getattr(source, "file_like", None), str | Path):
        files.add(Path(name))
    return files | ({Path(out)} if is_open(out) else set())


def is_open(path: str) -> bool:
    """Whether this process has the file open. Windows lists none, but refuses to replace one."""
    for number in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else []:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(int(number)), os.stat(path)):
                return True
    return False


@contextlib.contextmanager
def spare_for(out: Any) -> Iterator[Array]:
    """An array like `out`: in memory if that is, and else in a scratch file."""
    if isinstance(out, np.ndarray) and storage(out) is None:
        yield np.empty(out.shape, out.dtype)
        return
    with tempfile.TemporaryFile() as file:
        # Without this, a full disk would kill the process as the map is written.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(
                file.fileno(), 0, math.prod(out.shape) * np.dtype(out.dtype).itemsize
            )
        yield np.memmap(file, out.dtype, "w+", shape=tuple(out.shape))
