"""Reads from and writes to anything with `shape`, `dtype` and slicing.

The native code copies from and to a NumPy array itself. For all else it asks a `Reader` for
planes, and a `Writer` for a buffer to fill.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._axes import as_streamed, in_space, letters_of

Array = NDArray[Any]
# The starts and ends along z, y and x.
Bounds = Sequence[tuple[int, int]]
# The bytes that one chunked array may hold in memory when there is no budget.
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


def sliceable(array: Any, what: str) -> Any:
    if is_sliceable(array) and not isinstance(array, np.ndarray | np.generic):
        return array
    given, array = type(array), np.asarray(None if hasattr(array, "keys") else array)
    if array.dtype.kind in "OU" and not issubclass(given, np.ndarray):
        raise TypeError(f"{what} must be a path or an array of numbers, not {given}")
    return array


def chunk_depth(array: Any, letters: str) -> int:
    """How many planes are stored together, as HDF5, Zarr and Dask tell it."""
    chunks = getattr(array, "shards", None) or getattr(array, "chunks", None)
    if not isinstance(chunks, tuple | list) or len(chunks) != len(letters) or "z" not in letters:
        return 1
    return max(1, int(np.ravel(chunks[letters.index("z")])[0]))


class Volumes:
    """An array as a row of 3D volumes. It has one of `letters` for each of its axes."""

    def __init__(self, array: Any, letters: str) -> None:
        self.array, self.letters = array, letters
        self.shape = tuple(map(int, array.shape))
        axes = list(zip(letters, self.shape, strict=True))
        self.extent = tuple(dict(axes).get(letter, 1) for letter in "xyz")
        # The letters and the lengths of the axes that count volumes.
        self.counting = "".join(letter for letter in letters if letter not in "zyx")
        self.counts = tuple(length for letter, length in axes if letter not in "zyx")
        self.volumes = math.prod(self.counts)
        self.chunk_depth = 1 if isinstance(array, np.ndarray) else chunk_depth(array, letters)
        self.buffer_bytes = BUFFER_BYTES

    def key(self, volume: int, bounds: Bounds) -> tuple[int | slice, ...]:
        indices = map(int, np.unravel_index(volume, self.counts))
        slices = {letter: slice(*pair) for letter, pair in zip("zyx", bounds, strict=True)}
        return tuple(slices[it] if it in slices else next(indices) for it in self.letters)

    def shape_within(self, bounds: Bounds) -> tuple[int, ...]:
        """The shape of the slice that `key` selects."""
        lengths = [stop - start for start, stop in bounds]
        return tuple(lengths["zyx".index(letter)] for letter in in_space(self.letters))

    def layer_end(self, z: int, band: Bounds, dtype: np.dtype[Any]) -> int:
        """The end of the planes that go with `z`: a layer of chunks, or the part of it that fits.

        Otherwise each thin slab would decode and encode the same chunks again.
        """
        plane_bytes = math.prod(stop - start for start, stop in band) * dtype.itemsize
        depth = self.chunk_depth
        step = math.ceil(depth / math.ceil(depth / max(1, self.buffer_bytes // plane_bytes)))
        return min(z - z % depth + min(depth, (z % depth // step + 1) * step), self.extent[2])


class Reader(Volumes):
    def __init__(
        self, array: Any, what: str, letters: str | None = None, dtype: np.dtype[Any] | None = None
    ) -> None:
        """`dtype` is a wider type in which to read it."""
        array = sliceable(array, what)
        super().__init__(array, letters_of(array) if letters is None else letters)
        self.what = what
        self.dtype, self.sample = sample(np.dtype(dtype or array.dtype), what)
        self.is_bool = np.dtype(array.dtype).kind == "b"
        self.direct = None
        if isinstance(array, np.ndarray):
            array = array.view(np.uint8) if self.is_bool else array
            self.direct = as_streamed(array, self.letters) if array.dtype == self.dtype else None
        # The volumes are channels, unless this value of --axes makes time points of them.
        self.grouping = None
        if (counting := self.counting.replace("q", "c")) in ("t", "tc", "ct"):
            sizes = zip(counting + "z", (*self.counts, self.extent[2]), strict=True)
            self.grouping = "".join(f"{letter}={size}," for letter, size in sizes) + "y,x"
        # The planes that were read last, with their volume, their band and the first z.
        self.held: Array = np.empty(0)
        self.place: tuple[int, Bounds, int] = (0, (), 0)

    def read(self, volume: int, bounds: Bounds) -> Array:
        """The planes within `bounds`, or the first of them if the others are in the next layer."""
        (start, stop), *band = bounds
        first = self.place[2]
        if self.place[:2] != (volume, band) or not first <= start < first + len(self.held):
            # Free the previous layer before loading the next.
            self.held, first = np.empty(0), start
            end = self.layer_end(stop - 1, band, self.dtype)
            self.held, self.place = self.load(volume, [(start, end), *band]), (volume, band, start)
        return self.held[start - first : stop - first]

    def load(self, volume: int, bounds: Bounds) -> Array:
        planes = self.array[self.key(volume, bounds)]
        # netCDF gives masked slices, whose hidden voxels hold a fill value.
        if np.ma.is_masked(planes):
            if self.dtype.kind != "f":
                raise ValueError(
                    f"the slices of {self.what} are masked; give it whole, as in array[...]"
                )
            planes = planes.filled(np.nan)
        planes, shape = np.asarray(planes), self.shape_within(bounds)
        if planes.shape != shape:
            raise ValueError(f"a slice of {self.what} has the shape {planes.shape}, not {shape}")
        if not np.can_cast(planes.dtype, self.dtype):
            raise TypeError(
                f"{self.what} says that it is {self.array.dtype}, but its slices are "
                f"{planes.dtype}; give the path of its file, or numpy.asarray of it"
            )
        return as_streamed(planes.astype(self.dtype, copy=False), in_space(self.letters))


class Writer:
    """Writes to `out`, or to a new array."""

    def __init__(
        self, target: Volumes | None, like: Volumes | None, channels: list[int] | None, bools: bool
    ) -> None:
        """`like` is the input, unless that is a file. With `bools`, a new mask is of bools."""
        self.target, self.like, self.channels, self.bools = target, like, channels, bools
        self.sample = None
        # An output of bools takes the filter's own type, and is true where the result is not 0.
        if target is not None and np.dtype(target.array.dtype).kind != "b":
            self.sample = sample(np.dtype(target.array.dtype), "out")[1]
        # The planes that wait for the rest of their layer, and its bounds.
        self.waiting: tuple[Array, Bounds] | None = None

    def start(
        self,
        extent: list[int],
        volumes: int,
        sample: str,
        is_mask: bool,
        axes: list[tuple[str, int]],
    ) -> Array | None:
        """Returns the array that the native code may write by itself, if there is one."""
        self.dtype = DTYPES[sample]
        if self.like is None:
            letters, shape = self.layout_of_file(extent, volumes, axes)
        else:
            letters, shape = layout_like(self.like, extent, volumes, self.channels)
        dtype = np.dtype(bool) if is_mask and self.bools else self.dtype
        result = Volumes(np.broadcast_to(dtype.type(), shape), letters)
        self.target = target = self.allocated(result) if self.target is None else self.target
        is_reordered = {target.counting, result.counting} == {"tc", "ct"}
        if is_reordered or any(
            getattr(target, name) != getattr(result, name) for name in ("extent", "counts")
        ):
            raise ValueError(
                f"out has the shape {target.shape}, but the result has {shape}"
                + (f"; their axes are {target.letters} and {letters}" * (target.letters != letters))
            )
        if isinstance(target.array, np.ndarray) and target.array.dtype == self.dtype:
            return as_streamed(target.array, target.letters)
        return None

    def allocated(self, result: Volumes) -> Volumes:
        return Volumes(np.empty(result.shape, result.array.dtype), result.letters)

    def layout_of_file(
        self, extent: list[int], volumes: int, axes: list[tuple[str, int]]
    ) -> tuple[str, tuple[int, ...]]:
        counting = [axis for axis in axes if axis[0] not in "zyx"]
        letters, counts = "".join(it for it, _ in counting), [length for _, length in counting]
        rank = 3 if counting or "z" in dict(axes) or extent[2] > 1 else 2
        if letters in ("tc", "ts", "ct") and math.prod(counts) != volumes:
            channels = len(self.channels or range(counts[1 - letters.index("t")]))
            lengths = (volumes // channels if it == "t" else channels for it in letters)
            counts = [length for length in lengths if length > 1]
        if math.prod(counts) != volumes:
            counts = [volumes] if volumes > 1 else []
        letters = letters if len(letters) == len(counts) else "q" * len(counts)
        return letters + "zyx"[-rank:], (*counts, *reversed(extent[:rank]))

    def buffer_for(self, bounds: Bounds) -> Array:
        """A buffer for the planes within `bounds`, up to their layer's end. They come in order."""
        assert self.target is not None
        (start, stop), *band = bounds
        if self.waiting is None:
            layer = [(start, self.target.layer_end(stop - 1, band, self.dtype)), *band]
            self.waiting = np.empty(self.target.shape_within(layer), self.dtype), layer
        planes, ((first, _), *_) = self.waiting
        return as_streamed(planes, in_space(self.target.letters))[start - first : stop - first]

    def filled(self, volume: int, stop: int) -> None:
        """Stores the layer if it ends at `stop`."""
        assert self.target is not None and self.waiting is not None
        (planes, layer), out = self.waiting, self.target.array
        if stop == layer[0][1]:
            self.waiting = None
            out[self.target.key(volume, layer)] = planes.astype(out.dtype, copy=False)


def layout_like(
    input: Volumes, extent: list[int], volumes: int, chosen: list[int] | None
) -> tuple[str, tuple[int, ...]]:
    """The letters and the shape of a result that has its axes where the input has them."""
    lengths = dict(zip("xyz", extent, strict=True))
    if input.counting.replace("q", "c") in ("t", "tc", "ct"):
        # A projection leaves one time point.
        times = input.counts[input.counting.index("t")]
        lengths["t"] = volumes // (len(chosen) if chosen else input.volumes // times)
    axes = [(it, lengths.get(it, n)) for it, n in zip(input.letters, input.shape, strict=True)]
    # A resampling may widen an axis that the input lacks.
    axes[:0] = [(it, lengths[it]) for it in "zyx" if it not in input.letters and lengths[it] > 1]
    if volumes != math.prod(length for letter, length in axes if letter not in "zyx"):
        # The channels that were chosen take the place of the first axis that counted them.
        kept = "tzyx" if input.counting.replace("q", "c") in ("tc", "ct") else "zyx"
        place = next(index for index, (letter, _) in enumerate(axes) if letter not in kept)
        axes = [axis for axis in axes if axis[0] in kept]
        if (channels := volumes // dict(axes).get("t", 1)) > 1:
            axes.insert(place, ("c", channels))
    return "".join(letter for letter, _ in axes), tuple(length for _, length in axes)


def check_writable(out: Any) -> None:
    if not (is_sliceable(out) and hasattr(out, "__setitem__")):
        raise TypeError(f"out must be a path or an array that can be written, not {type(out)}")
    if isinstance(out, np.ndarray) and out.size > 0:
        if any(n > 1 and stride == 0 for n, stride in zip(out.shape, out.strides, strict=True)):
            raise ValueError("out is broadcast, so it cannot hold a value for each voxel")
        if not out.flags.writeable:
            raise ValueError("out is read-only")
