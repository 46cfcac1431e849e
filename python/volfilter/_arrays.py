"""Reads from and writes to anything with `shape`, `dtype` and slicing.

The native code copies from and to a NumPy array itself. For all else it asks a `Reader` for
planes, and a `Writer` for room.
"""

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# The starts and ends along z, y and x.
Bounds = Sequence[tuple[int, int]]
# What one chunked array may hold in memory when there is no budget.
BUFFER_BYTES = 128 << 20
SAMPLES = {
    f"{kind}{size}": (np.dtype(f"{kind}{size}"), f"{kind}{8 * size}")
    for kind, sizes in {"u": (1, 2, 4, 8), "i": (1, 2, 4, 8), "f": (4, 8)}.items()
    for size in sizes
}
DTYPES = {name: dtype for dtype, name in SAMPLES.values()}
SAMPLES |= {"b1": SAMPLES["u1"], "f2": SAMPLES["f4"]}


def sample(dtype: np.dtype[Any], what: str) -> tuple[np.dtype[Any], str]:
    """The type in which such values are filtered, and volfilter's name for it."""
    found = SAMPLES.get(f"{dtype.kind}{dtype.itemsize}")
    if found is None:
        raise TypeError(f"{what} is {dtype}; it must be bool, an integer, or float16 to float64")
    return found


def is_sliceable(array: Any) -> bool:
    try:
        np.dtype(array.dtype)
    except (AttributeError, TypeError):
        return False
    return hasattr(array, "shape") and hasattr(array, "__getitem__")


def chunk_depth(array: Any) -> int:
    """The planes that are stored together, as HDF5, Zarr and Dask tell it."""
    chunks = getattr(array, "shards", None) or getattr(array, "chunks", None)
    if not isinstance(chunks, tuple | list) or len(chunks) < 3:
        return 1
    return max(1, int(np.ravel(chunks[-3])[0]))


class Volumes:
    """An array as a row of 3D volumes."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = tuple(map(int, array.shape))
        self.extent = (*self.shape[::-1], 1, 1, 1)[:3]
        self.volumes = math.prod(self.shape[:-3])
        self.chunk_depth = 1 if isinstance(array, np.ndarray) else chunk_depth(array)
        self.buffer_bytes = BUFFER_BYTES

    def as_3d(self, array: Array) -> Array:
        return array[(np.newaxis,) * (3 - array.ndim)] if array.ndim < 3 else array

    def key(self, volume: int, bounds: Bounds) -> tuple[int | slice, ...]:
        leading = map(int, np.unravel_index(volume, self.shape[:-3]))
        return (*leading, *(slice(*ends) for ends in bounds[max(0, 3 - len(self.shape)) :]))

    def layer_end(self, z: int, band: Bounds, dtype: np.dtype[Any]) -> int:
        """The end of the planes that go with `z`: a layer of chunks, or the part of it that fits.

        Otherwise each thin slab would decode and encode the same chunks again.
        """
        plane_bytes = math.prod(stop - start for start, stop in band) * dtype.itemsize
        depth = self.chunk_depth
        step = math.ceil(depth / math.ceil(depth / max(1, self.buffer_bytes // plane_bytes)))
        return min(z - z % depth + min(depth, (z % depth // step + 1) * step), self.extent[2])


class Reader(Volumes):
    def __init__(self, array: Any, what: str, dtype: np.dtype[Any] | None = None) -> None:
        """`dtype` is a wider type in which to read it."""
        if isinstance(array, np.ndarray | np.generic) or not is_sliceable(array):
            given, array = type(array), np.asarray(None if hasattr(array, "keys") else array)
            if array.dtype.kind in "OU" and not issubclass(given, np.ndarray):
                raise TypeError(f"{what} must be a path or an array of numbers, not {given}")
        super().__init__(array)
        self.what = what
        self.dtype, self.sample = sample(np.dtype(dtype or array.dtype), what)
        self.direct = None
        if isinstance(array, np.ndarray):
            array = array.view(np.uint8) if array.dtype.kind == "b" else array
            self.direct = self.as_3d(array) if array.dtype == self.dtype else None
        # The planes that were read last, with their volume, their band and the first z.
        self.held: Array = np.empty(0)
        self.place: tuple[int, Bounds, int] = (0, (), 0)

    def read(self, volume: int, bounds: Bounds) -> Array:
        """The planes within `bounds`, or the first of them if the others are in the next layer."""
        (start, stop), *band = bounds
        first = self.place[2]
        if self.place[:2] != (volume, band) or not first <= start < first + len(self.held):
            # The last layer goes before the next one comes.
            self.held, first = np.empty(0), start
            end = self.layer_end(stop - 1, band, self.dtype)
            self.held, self.place = self.load(volume, [(start, end), *band]), (volume, band, start)
        return self.held[start - first : stop - first]

    def load(self, volume: int, bounds: Bounds) -> Array:
        planes = self.as_3d(np.asarray(self.array[self.key(volume, bounds)]))
        shape = tuple(stop - start for start, stop in bounds)
        if planes.shape != shape:
            raise ValueError(f"a slice of {self.what} has the shape {planes.shape}, not {shape}")
        if not np.can_cast(planes.dtype, self.dtype):
            raise TypeError(
                f"{self.what} says that it is {self.array.dtype}, but its slices are "
                f"{planes.dtype}; give the path of its file, or numpy.asarray of it"
            )
        return planes.astype(self.dtype, copy=False)


class Writer:
    """Writes to `out`, or to a new array."""

    def __init__(self, out: Any, like: tuple[int, ...] | None, channels: list[int] | None) -> None:
        """`like` is the input's shape, unless that is a file."""
        self.out, self.like, self.channels = out, like, channels
        self.target = None if out is None else Volumes(out)
        self.sample = None
        # A bool takes the filter's own type, and is true where that is not 0.
        if out is not None and np.dtype(out.dtype).kind != "b":
            self.sample = sample(np.dtype(out.dtype), "out")[1]
        # The planes that wait for the rest of their layer, and its bounds.
        self.waiting: tuple[Array, Bounds] | None = None

    def start(
        self, extent: list[int], volumes: int, sample: str, axes: list[tuple[str, int]]
    ) -> Array | None:
        """Returns the array that the native code may write by itself, if there is one."""
        shape, self.dtype = self.shape(extent, volumes, axes), DTYPES[sample]
        if self.target is None:
            self.out = np.empty(shape, self.dtype)
            self.target = Volumes(self.out)
        elif self.target.shape != shape:
            raise ValueError(f"out has the shape {self.target.shape}, but the result has {shape}")
        if isinstance(self.out, np.ndarray) and self.out.dtype == self.dtype:
            return self.target.as_3d(np.asarray(self.out))
        return None

    def shape(
        self, extent: list[int], volumes: int, axes: list[tuple[str, int]]
    ) -> tuple[int, ...]:
        if self.like is not None:
            leading, rank = list(self.like[:-3]), len(self.like[-3:])
        else:
            counting = [axis for axis in axes if axis[0] not in "zyx"]
            leading = [length for _, length in counting]
            rank = 3 if counting or "z" in dict(axes) else 2
            letters = "".join(letter for letter, _ in counting)
            if letters in ("tc", "ts", "ct") and math.prod(leading) != volumes:
                channels = len(self.channels or range(leading[1 - letters.index("t")]))
                lengths = (volumes // channels if it == "t" else channels for it in letters)
                leading = [length for length in lengths if length > 1]
        if math.prod(leading) != volumes:
            leading = [volumes] if volumes > 1 else []
        return (*leading, *reversed(extent[:rank]))

    def room(self, bounds: Bounds) -> Array:
        """Where the planes within `bounds` go, or the first of them. A band's come in order."""
        assert self.target is not None
        (start, stop), *band = bounds
        if self.waiting is None:
            layer = [(start, self.target.layer_end(stop - 1, band, self.dtype)), *band]
            self.waiting = np.empty([end - first for first, end in layer], self.dtype), layer
        planes, ((first, _), *_) = self.waiting
        return planes[start - first : stop - first]

    def filled(self, volume: int, stop: int) -> None:
        """Stores the layer if it ends at `stop`."""
        assert self.target is not None and self.waiting is not None
        planes, layer = self.waiting
        if stop == layer[0][1]:
            self.waiting = None
            planes = planes.reshape(planes.shape[max(0, 3 - len(self.target.shape)) :])
            self.out[self.target.key(volume, layer)] = planes.astype(self.out.dtype, copy=False)


def check_writable(out: Any) -> None:
    if not (is_sliceable(out) and hasattr(out, "__setitem__")):
        raise TypeError(f"out must be a path or an array that can be written, not {type(out)}")
    if isinstance(out, np.ndarray) and out.size > 0:
        if any(n > 1 and stride == 0 for n, stride in zip(out.shape, out.strides, strict=True)):
            raise ValueError("out is broadcast, so it cannot hold a value for each voxel")
        if not out.flags.writeable:
            raise ValueError("out is read-only")


def storage(array: Any) -> Any:
    """Where a path, a memory map or a Zarr array lies, or the identity of an HDF5 dataset."""
    while isinstance(array, np.ndarray) and not getattr(array, "filename", None):
        array = array.base
    path = array.filename if isinstance(array, np.memmap) else array
    place = getattr(array, "store_path", None)
    if place is not None and hasattr(place.store, "root"):
        path = Path(place.store.root, place.path)
    if isinstance(path, str | Path):
        return Path(path).resolve()
    return place if place is not None else getattr(array, "id", None)


def may_overlap(source: Any, out: Any) -> bool:
    """Whether writing `out` may change voxels of `source` that are still to be read."""
    are_in_memory = isinstance(source, np.ndarray) and isinstance(out, np.ndarray)
    if source is out or (are_in_memory and np.may_share_memory(source, out)):
        return True
    first, second = storage(source), storage(out)
    if isinstance(first, Path) and isinstance(second, Path):
        return second.is_relative_to(first)
    return first is not None and type(first) is type(second) and bool(first == second)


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
