"""`run`, `stats`, `info` and `devices`."""

import contextlib
import functools
import json
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from . import _arrays, _exit, _native, _words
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
    for name in ("axes", "time", "series", "dataset"):
        if options.get(name) is not None and not is_path(input):
            raise ValueError(f"{name}= is for files; transpose or slice the array instead")
    if isinstance(input, np.ndarray) and np.any(getattr(input, "mask", False)):
        warn("the mask of a masked array is ignored; give mask=~input.mask", UserWarning)
    if not isinstance(input, Reader):
        input = os.fsdecode(input) if is_path(input) else Reader(input, "the input")
    if mask is None or isinstance(mask, Reader):
        return input, mask
    if is_path(mask):
        return input, os.fsdecode(mask)
    mask = Reader(mask, "the mask")
    if mask.volumes != 1 or (isinstance(input, Reader) and mask.extent != input.extent):
        wanted = input.shape[-3:] if isinstance(input, Reader) else "that of one volume"
        raise ValueError(f"the mask has the shape {mask.shape}, but must have {wanted}")
    return input, mask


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


def apply(
    filter: tuple[str, str | None, str | None],
    input: Any,
    out: Any,
    mask: Any = None,
    options: dict[str, Any] | None = None,
    progress: Progress | None = None,
) -> tuple[Any, list[str]]:
    """Runs a chain with its type and voxel size. Returns the output and the notes."""
    options = options or {}
    input, mask = opened(input, mask, options)
    sources = [end.array if isinstance(end, Reader) else end for end in (input, mask)]
    if is_path(out):
        files = [str(it) for it in map(_arrays.storage, sources) if isinstance(it, Path)]
        with runner_for(options, input, mask) as (runner, parsed_options):
            ends = input, mask, os.fsdecode(out)
            return out, runner.run(filter, ends, files, parsed_options, progress)
    if out is not None:
        _arrays.check_writable(out)
    if isinstance(input, Reader) and 0 in input.shape:
        return empty_result(filter, input, out, options), []
    if out is not None and any(_arrays.may_overlap(source, out) for source in sources):
        with _arrays.spare_for(out) as spare:
            _, notes = apply(filter, input, spare, mask, options, progress)
            if isinstance(out, np.ndarray):
                np.copyto(out, spare)
            else:
                budget = {name: options.get(name) for name in ("threads", "memory")}
                apply((CONVERT, None, None), spare, out, None, budget)
        return out, notes
    like = input.shape if isinstance(input, Reader) else None
    writer = Writer(out, like, parsed(flags_of(options)).channels if like is None else None)
    with runner_for(options, input, mask, writer.target) as (runner, parsed_options):
        target = writer, writer.sample
        notes = runner.run(filter, (input, mask, target), [], parsed_options, progress)
    return writer.out, notes


def empty_result(
    filter: tuple[str, str | None, str | None], input: Reader, out: Any, options: dict[str, Any]
) -> Any:
    """Starts the job on a stand-in for an array with no voxels, to learn the shape and the type."""

    class Started(Exception):
        pass

    class Probe(Writer):
        def start(self, extent: list[int], volumes: int, sample: str, axes: object) -> None:
            raise Started(extent[::-1], _arrays.DTYPES[sample])

    widest_bin, spatial = 255, input.shape[-3:]
    zeros = np.broadcast_to(input.dtype.type(), [length or widest_bin for length in spatial])
    ends = Reader(zeros, "the input"), None, (Probe(None, None, None), None)
    try:
        with runner_for(options) as (runner, parsed_options):
            runner.run(filter, ends, [], parsed_options, None)
    except Started as started:
        lengths, dtype = started.args
    lengths = (old and new for old, new in zip(spatial, lengths[-len(spatial) :], strict=True))
    shape = (*input.shape[:-3], *lengths)
    if out is not None and tuple(out.shape) != shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {shape}")
    return np.empty(shape, dtype) if out is None else out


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
    Their last three axes are z, y and x; along the others, each volume is filtered on its own.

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
        **options: The command's other options, such as `crop=":,:,10:20"` or `compress="zstd"`.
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
    out, notes = apply(filter, input, out, mask, options, progress)
    for note in notes:
        warn(_words.reworded(note))
    return out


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
