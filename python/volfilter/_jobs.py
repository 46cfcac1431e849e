"""`run`, `stats`, `info` and `devices`."""

import contextlib
import functools
import json
import os
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from . import _arrays, _axes, _exit, _native, _storage, _words
from ._arrays import Array, Reader, Volumes, Writer

PathLike = str | bytes | os.PathLike[Any]
Progress = Callable[[int, int], object]
Out = TypeVar("Out")

CONVERT = '{"stages": []}'
# The options that a runner keeps.
RESOURCES = ("--device", "--threads", "--memory", "--slab-depth")
# Each call has a runner to itself, so that it never waits for another call or its callbacks.
idle_runners: deque[tuple[list[str], _native.Runner]] = deque(maxlen=8)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=idle_runners.clear)


class Note(UserWarning):
    """What the command prints as a note, such as a level that was measured or clipped voxels."""

    __module__ = "volfilter"


def warn(message: str, category: type[Warning] = Note) -> None:
    """Warns at the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


@functools.lru_cache
def parsed(flags: tuple[str, ...]) -> _native.Options:
    try:
        return _native.Options(list(flags))
    except _native.Failure as failure:
        raise _words.exception(failure) from None


def flags_of(options: dict[str, Any]) -> tuple[str, ...]:
    if (device := options.get("device")) is None:
        device = os.environ.get("VOLFILTER_DEVICE") or "auto"
    return _words.flags(options | {"device": device})


@contextlib.contextmanager
def runner_for(
    options: dict[str, Any], *ends: object
) -> Iterator[tuple[_native.Runner, _native.Options]]:
    """Lends a runner. If any of the `ends` have chunks, their buffers get half of the budget."""
    flags = flags_of(options)
    chunked = [end for end in ends if isinstance(end, Volumes) and end.chunk_depth > 1]
    if chunked and (memory := parsed(flags).memory):
        for end in chunked:
            end.buffer_bytes = memory // 2 // len(chunked)
        flags = flags_of(options | {"memory": memory - memory // 2})
    resources = sorted(flag for flag in flags if flag.startswith(RESOURCES))
    lent = None
    for idle in reversed(idle_runners.copy()):
        # Another thread may take it first.
        with contextlib.suppress(ValueError):
            if idle[0] == resources:
                idle_runners.remove(idle)
                lent = idle
                break
    try:
        with _exit.awaited():
            lent = lent or (resources, _native.Runner(parsed(flags)))
            yield lent[1], parsed(flags)
    except _native.Failure as failure:
        raise _words.exception(failure) from None
    finally:
        if lent:
            idle_runners.append(lent)


def is_path(end: object) -> bool:
    return isinstance(end, str | bytes | os.PathLike)


def opened(
    input: Any, mask: Any, options: dict[str, Any]
) -> tuple[Reader | str, Reader | str | None]:
    """Also changes the `options` to what the native code needs for an array."""
    if is_path(input):
        input = os.fsdecode(input)
        return input, opened_mask(mask, input)
    for name in ("time", "series", "dataset"):
        if options.get(name) is not None:
            raise ValueError(f"{name}= is for files; slice the array instead")
    array = _arrays.sliceable(input, "the input")
    reader = Reader(array, "the input", _axes.letters_of(array, options.pop("axes", None)))
    if np.dtype(array.dtype).kind == "b" and options.get("values") is None:
        options["values"] = "mask"
    mask = opened_mask(mask, reader)
    if not np.ma.is_masked(input):
        return reader, mask
    hidden = _axes.as_streamed(input.mask, reader.letters)
    first = hidden[(0,) * len(reader.counts)]
    if mask is None and (hidden == first).all():
        return reader, Reader(~first, "the mask")
    # A job has one mask for all volumes, but it leaves out NaN in the same way.
    floats = input.astype(np.result_type(array.dtype, np.float32)).filled(np.nan)
    return Reader(floats, "the input", reader.letters), mask


def opened_mask(mask: Any, input: Reader | str) -> Reader | str | None:
    if mask is None or is_path(mask):
        return None if mask is None else os.fsdecode(mask)
    array = _arrays.sliceable(mask.filled(0) if np.ma.is_masked(mask) else mask, "the mask")
    order = "zyx" if isinstance(input, str) else _axes.in_space(input.letters)
    reader = Reader(array, "the mask", _axes.letters_of(array, unnamed=order))
    if reader.volumes != 1 or (isinstance(input, Reader) and reader.extent != input.extent):
        wanted: object = "that of one volume"
        if isinstance(input, Reader):
            wanted = tuple(input.shape[input.letters.index(letter)] for letter in order)
        raise ValueError(f"the mask has the shape {reader.shape}, but must have {wanted}")
    return reader


def plain(value: Any) -> Any:
    """A path or an array in a spec, as JSON holds it."""
    if is_path(value):
        return os.fsdecode(value)
    if (array := np.asarray(value)).dtype.kind not in "biufU":
        raise TypeError(f"a spec cannot hold {type(value)}")
    return array.tolist()


def type_name(type: DTypeLike | None) -> str | None:
    # "u8" and "i8" have 8 bits here, and 64 in NumPy.
    return type if type is None or isinstance(type, str) else np.dtype(type).name


def allows_bools(filter: tuple[str, str | None, str | None]) -> bool:
    """Whether the caller names neither a type nor a mask's value, as an option or in a spec."""
    chain, type, _ = filter
    return type is None and not re.search(r'--(type|value)\b|"(type|value)"\s*:', chain)


class Done(NamedTuple):
    out: Any
    notes: list[str]
    # The job's report, as JSON. An array without voxels has none.
    report: str | None


def apply(
    filter: tuple[str, str | None, str | None],
    input: Reader | str,
    out: Any,
    mask: Reader | str | None = None,
    options: dict[str, Any] | None = None,
    progress: Progress | None = None,
) -> Done:
    """Runs a chain with its type and voxel size."""
    options = options or {}
    sources = [end.array if isinstance(end, Reader) else end for end in (input, mask)]
    if is_path(out):
        name = os.fsdecode(out)
        files = [str(file) for it in sources for file in _storage.files_behind(it, name)]
        with runner_for(options, input, mask) as (runner, parsed_options):
            ends = input, mask, name
            return Done(out, *runner.run(filter, ends, files, parsed_options, progress))
    target = None if out is None else opened_out(out, input)
    if isinstance(input, Reader) and 0 in input.shape:
        return Done(empty_result(filter, input, out, options), [], None)
    if target is None or all(_storage.are_apart(source, out) for source in sources):
        return fill(filter, (input, mask, target), options, progress)
    with _storage.spare_for(out) as spare:
        done = fill(filter, (input, mask, Volumes(spare, target.letters)), options, progress)
        if isinstance(out, np.ndarray):
            np.copyto(out, spare)
        else:
            budget = {name: options.get(name) for name in ("threads", "memory", "slab_depth")}
            copied = Reader(spare, "the result", target.letters)
            fill((CONVERT, None, None), (copied, None, target), budget, None)
    return done._replace(out=out)


def opened_out(out: Any, input: Reader | str) -> Volumes:
    """Unless it names its axes, it has them where the input has them."""
    _arrays.check_writable(out)
    if isinstance(input, str):
        return Volumes(out, _axes.letters_of(out))
    if len(out.shape) == len(input.shape) and not _axes.names_of(out):
        return Volumes(out, input.letters)
    return Volumes(out, _axes.letters_of(out, unnamed=_axes.in_space(input.letters)))


def fill(
    filter: tuple[str, str | None, str | None],
    ends: tuple[Reader | str, Reader | str | None, Volumes | None],
    options: dict[str, Any],
    progress: Progress | None,
) -> Done:
    """Runs a chain into an array that is apart from the input, or into a new one."""
    input, mask, target = ends
    like, channels = (input if isinstance(input, Reader) else None), None
    if like is None:
        channels = parsed(flags_of(options)).channels
    writer = Writer(target, like, channels, bools=allows_bools(filter))
    with runner_for(options, *ends) as (runner, parsed_options):
        sink = writer, writer.sample
        notes, report = runner.run(filter, (input, mask, sink), [], parsed_options, progress)
    assert writer.target is not None
    return Done(writer.target.array, notes, report)


def empty_result(
    filter: tuple[str, str | None, str | None], input: Reader, out: Any, options: dict[str, Any]
) -> Any:
    """Starts the job on a stand-in for an array with no voxels, to learn the shape and the type."""

    class Started(Exception):
        pass

    class Probe(Writer):
        def allocated(self, result: Volumes) -> Volumes:
            raise Started(result)

    widest_bin = 255
    zeros = np.broadcast_to(input.dtype.type(), [length or widest_bin for length in input.shape])
    stand_in = Reader(zeros, "the input", input.letters)
    ends = stand_in, None, (Probe(None, stand_in, None, bools=allows_bools(filter)), None)
    try:
        with runner_for(options | {"channel": None}) as (runner, parsed_options):
            runner.run(filter, ends, [], parsed_options, None)
    except Started as started:
        result = started.args[0]
    shape = tuple(old and new for old, new in zip(input.shape, result.shape, strict=True))
    if out is not None and tuple(out.shape) != shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {shape}")
    return np.empty(shape, result.array.dtype) if out is None else out


def hidden_after(report: str, hidden: Reader, options: dict[str, Any]) -> Array:
    """A masked array's mask after the job's crop and bin. A block is hidden if all of it is."""
    facts = json.loads(report)
    sides = zip(facts["crop"], facts["output_extent"], strict=True)
    factor = ",".join(str((stop - start) // length) for (start, stop), length in sides)
    chain = CONVERT if factor == "1,1,1" else f"bin --factor {factor} --by min"
    chosen = {name: options.get(name) for name in ("crop", "z_range", "channel", "threads")}
    flags: Array = apply((chain, None, None), hidden, None, None, chosen | {"device": "cpu"}).out
    return flags.astype(bool)


def labelled_like(input: Any, letters: str, result: Array, has_all_channels: bool) -> Any:
    """An xarray with the input's names, and the coordinates of the axes that are as they were."""
    dims = list(input.dims)
    counting = [it for it, letter in zip(dims, letters, strict=True) if letter not in "zyx"]
    if result.ndim < len(dims):
        dims = [it for it, letter in zip(dims, letters, strict=True) if letter in "tzyx"]
    if result.ndim != len(dims):
        return result
    same = {it for it, length in zip(dims, result.shape, strict=True) if input.sizes[it] == length}
    same -= set(() if has_all_channels else counting)
    coords = {name: it.variable for name, it in input.coords.items() if same.issuperset(it.dims)}
    return type(input)(result, coords=coords, dims=dims, name=input.name)


@overload
def run(
    chain: str | list[Any] | dict[str, Any],
    input: Any,
    out: None = None,
    *,
    mask: Any = None,
    type: DTypeLike | None = None,
    voxel_size: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Array: ...
@overload
def run(
    chain: str | list[Any] | dict[str, Any],
    input: Any,
    out: Out,
    *,
    mask: Any = None,
    type: DTypeLike | None = None,
    voxel_size: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Out: ...
def run(
    chain: str | list[Any] | dict[str, Any],
    input: Any,
    out: Any = None,
    *,
    mask: Any = None,
    type: DTypeLike | None = None,
    voxel_size: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Any:
    """Applies a chain of filters, and returns `out` or a new array.

    >>> run("median --size 7,7,3 | threshold --above otsu", stack)

    The input, `out` and the mask are each a path, or anything with `shape`, `dtype` and slicing.
    Their last three axes are z, y and x, unless `axes` or the array's own names say otherwise.
    Along the others, each volume is filtered on its own. A new mask is of bools, and a masked
    array or an xarray comes back as one.

    Args:
        chain: Stages in the words of `volfilter run`, so sizes are x,y,z; or a spec.
        mask: One volume. Where it is 0, voxels are left out of every window and copied.
        type: The output's, as "u16" or `numpy.uint16`. By default that of `out`, or the chain's.
        voxel_size: As "0.3,0.3,2um", for lengths with a unit.
        device: "auto", "cpu", "gpu", or an id from `devices`. VOLFILTER_DEVICE sets the default.
        threads: By default, all that the process may use.
        memory: A budget in bytes, or as "2G". It does not count arrays that are in memory.
        force: Replace a file that exists.
        progress: Is called with the voxels that are written, and their total.
        **options: The command's other options, such as `axes="zcyx"`, `values="labels"` or
            `crop=":,:,10:20"`.
    """
    if not isinstance(chain, str | list | dict):
        raise TypeError(
            f"the chain comes first, as in run('median', input); this is {chain.__class__}"
        )
    if not isinstance(chain, str):
        chain = json.dumps(chain, default=plain)
    size = None if voxel_size is None else _words.spelled(voxel_size)
    filter = CONVERT if chain.strip() == "convert" else chain, type_name(type), size
    options |= {"device": device, "threads": threads, "memory": memory, "force": bool(force)}
    source, mask = opened(input, mask, options)
    result, notes, report = apply(filter, source, out, mask, options, progress)
    for note in notes:
        warn(_words.reworded(note))
    if isinstance(source, str) or report is None:
        return result
    if np.ma.isMaskedArray(input) and (out is None or np.ma.isMaskedArray(out)):
        hidden = Reader(np.ma.getmaskarray(input), "the mask", source.letters)
        result = np.ma.MaskedArray(result) if out is None else out
        result.mask = hidden_after(report, hidden, options)
    elif out is None and hasattr(input, "coords") and _axes.names_of(input):
        return labelled_like(input, source.letters, result, options.get("channel") is None)
    return result


def stats(input: Any, *, mask: Any = None, **options: Any) -> dict[str, Any]:
    """What `volfilter stats --json` prints, for a path or an array. The options are as in `run`."""
    ends = opened(input, mask, options)
    with runner_for(options | {"device": "cpu"}, *ends) as (runner, parsed_options):
        channels, notes = runner.stats(*ends, parsed_options)
    for note in notes:
        warn(_words.reworded(note))
    return {"channels": [json.loads(channel) for channel in channels]}


def info(path: PathLike, **options: Any) -> dict[str, Any]:
    """What `volfilter info --json` prints. The options are as in `run`."""
    with runner_for(options) as (runner, parsed_options):
        facts: dict[str, Any] = json.loads(runner.info(os.fsdecode(path), parsed_options))
    for note in facts["notes"]:
        warn(_words.reworded(note))
    return facts


def devices() -> list[dict[str, Any]]:
    """What `volfilter devices --json` prints: the CPU, and each OpenCL device."""
    with _exit.awaited():
        found: list[dict[str, Any]] = json.loads(_native.devices())
    return found
