"""`run`, `objects`, `stats`, `info` and `devices`."""

import contextlib
import json
import os
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from . import _arrays, _axes, _exit, _native, _nibabel, _storage, _xarray
from ._arrays import Array, Reader, Volumes, Writer

PathLike = str | bytes | os.PathLike[Any]
Progress = Callable[[int, int], object]
VoxelSize = str | float | Sequence[float | str] | Array
# The volumes that go with an input, by name. The mask has the name None.
Further = dict[str | None, Reader | str]
Out = TypeVar("Out")

NO_STAGES = '{"stages": []}'
# The options that a runner keeps.
RESOURCES = ("device", "threads", "memory", "device_memory", "slab_depth")
# Each call has a runner to itself, so that it never waits for another call or its callbacks.
idle_runners: deque[tuple[list[str | None], _native.Runner]] = deque(maxlen=8)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=idle_runners.clear)


class Chain(NamedTuple):
    """A chain in words or JSON, with the type of its output and the size of a voxel."""

    text: str = NO_STAGES
    sample: str | None = None
    voxel_size: str | None = None


class JobData(NamedTuple):
    """What a job reads and writes. A writer comes with the sample type that it needs."""

    input: Reader | str
    further: Further
    output: tuple[Writer, str | None] | str
    also_read: list[str]


class Note(UserWarning):
    """What the command prints as a note, such as a level that was measured or clipped voxels."""

    __module__ = "volfilter"


def warn(message: str, category: type[Warning] = Note) -> None:
    """Warns at the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__package__")).split(".")[0] == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def spelled(value: Any) -> str:
    """The value of an option, as the command takes it."""
    if isinstance(value, slice) and value.step in (None, 1):
        return ":".join("" if end is None else str(end) for end in (value.start, value.stop))
    if isinstance(value, str) or not np.iterable(value):
        return str(value)
    return ",".join(map(spelled, value))


def as_text(options: dict[str, Any]) -> dict[str, str | None]:
    """None and False leave an option at its default."""
    texts = {
        name: None if value is None or value is False or value is np.False_ else spelled(value)
        for name, value in options.items()
    }
    if texts.get("device") is None:
        texts["device"] = os.environ.get("VOLFILTER_DEVICE")
    return texts


def restore_driver_list() -> None:
    """NVIDIA's loader of OpenCL cuts this variable at its first colon, in the process's own copy.
    A child process would then find only the first driver."""
    if ":" in (drivers := os.environ.get("OCL_ICD_FILENAMES", "")):
        os.putenv("OCL_ICD_FILENAMES", drivers)


@contextlib.contextmanager
def runner_for(
    options: dict[str, Any], *arrays: object
) -> Iterator[tuple[_native.Runner, _native.Options]]:
    """Lends a runner. If any of the `arrays` have chunks, their buffers get half of the budget."""
    texts = as_text(options)
    chunked = [it for it in arrays if isinstance(it, Volumes) and it.chunk_depth > 1]
    if chunked and (memory := _native.Options(texts).memory):
        for array in chunked:
            array.buffer_bytes = memory // 2 // len(chunked)
        texts["memory"] = str(memory - memory // 2)
    parsed, resources = _native.Options(texts), [texts.get(name) for name in RESOURCES]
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
            lent = lent or (resources, _native.Runner(parsed))
            yield lent[1], parsed
    finally:
        restore_driver_list()
        if lent:
            idle_runners.append(lent)


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def opened(
    input: Any, mask: Any, options: dict[str, Any], takes_mask: bool = True
) -> tuple[Reader | str, Further]:
    """Opens the input and its mask. For an array, this also adapts `options` in place."""
    input = _nibabel.as_path(input, "the input", has_axes=options.get("axes") is not None)
    if is_path(input):
        input = os.fsdecode(input)
        return input, opened_mask(mask, input)
    for name in ("time", "series", "dataset"):
        if options.get(name) is not None:
            raise ValueError(f"{name}= is for files; slice the array instead")
    array = _arrays.sliceable(input, "the input")
    reader = Reader(array, "the input", _axes.letters_of(array, options.pop("axes", None)))
    if reader.is_bool and options.get("values") is None:
        options["values"] = "mask"
    further = opened_mask(mask, reader)
    if not np.ma.is_masked(input):
        return reader, further
    hidden = _axes.as_streamed(input.mask, reader.letters)
    first = hidden[(0,) * len(reader.counts)]
    if takes_mask and mask is None and (hidden == first).all():
        return reader, {None: Reader(~first, "the mask")}
    # One mask must serve all volumes. Where theirs differ, NaN leaves the hidden voxels out.
    return Reader(hidden_as_nan(input), "the input", reader.letters), further


def hidden_as_nan(masked: Any) -> Any:
    return masked.astype(np.result_type(masked.dtype, np.float32)).filled(np.nan)


def opened_mask(mask: Any, input: Reader | str) -> Further:
    mask = _nibabel.as_path(mask, "the mask") if isinstance(input, str) else mask
    if mask is None or is_path(mask):
        return {} if mask is None else {None: os.fsdecode(mask)}
    array = _arrays.sliceable(mask.filled(0) if np.ma.is_masked(mask) else mask, "the mask")
    order = "zyx" if isinstance(input, str) else _axes.in_space(input.letters)
    reader = Reader(array, "the mask", _axes.letters_of(array, unnamed=order))
    if reader.volumes != 1 or (isinstance(input, Reader) and reader.extent != input.extent):
        wanted: object = "that of one volume"
        if isinstance(input, Reader):
            wanted = tuple(input.shape[input.letters.index(letter)] for letter in order)
        raise ValueError(f"the mask has the shape {reader.shape}, but must have {wanted}")
    return {None: reader}


def opened_volumes(volumes: Mapping[str, Any], input: Reader | str) -> Further:
    if not isinstance(volumes, Mapping) or not all(isinstance(name, str) for name in volumes):
        raise TypeError("volumes= must map names to paths or arrays, as in {'flat': flat}")
    return {name: opened_volume(it, f"the volume {name}", input) for name, it in volumes.items()}


def opened_volume(volume: Any, what: str, input: Reader | str) -> Reader | str:
    """A volume whose axes have no names gets the input's, less t, c and z if it has too few."""
    volume = _nibabel.as_path(volume, what) if isinstance(input, str) else volume
    if is_path(volume):
        return os.fsdecode(volume)
    array = _arrays.sliceable(hidden_as_nan(volume) if np.ma.is_masked(volume) else volume, what)
    letters = "tczyx" if isinstance(input, str) else input.letters
    for spare in "tcqz":
        letters = letters.replace(spare, "", max(0, len(letters) - len(array.shape)))
    reader = Reader(array, what, _axes.letters_of(array, unnamed=letters))
    # The native code knows only how many channels there are, and not along how many axes.
    if isinstance(input, Reader) and reader.grouping is None and input.grouping is None:
        own, wanted = ([count for count in it.counts if count != 1] for it in (reader, input))
        if own and own != wanted:
            raise ValueError(
                f"{what} has the shape {reader.shape}, but must be one volume, or have as many "
                f"along each axis as the input of the shape {input.shape}; name axes of time with "
                "axes="
            )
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


def chain_of(chain: Any, type: DTypeLike | None) -> Chain:
    if not isinstance(chain, str | list | dict):
        raise TypeError(
            f"the chain comes first, as in run('median', input); this is {chain.__class__}"
        )
    if not isinstance(chain, str):
        chain = json.dumps(chain, default=plain)
    return Chain(NO_STAGES if chain.strip() == "convert" else chain, type_name(type))


def with_unit(size: VoxelSize | None, input: Reader | str, options: dict[str, Any]) -> str | None:
    """Numbers are in the unit that follows them, or else in the file's, or else in micrometres."""
    if size is None or isinstance(size, str):
        return size
    text = re.sub(r",([^\W\d]+)$", r"\1", spelled(size))
    if text[-1:].isalpha():
        return text
    unit = None
    if isinstance(input, str):
        with runner_for(options) as (runner, parsed_options):
            unit = json.loads(runner.info(input, parsed_options)[1])["unit"]
    return text + (unit or "um")


def opened_job(
    chain: Any,
    input: Any,
    mask: Any,
    volumes: Mapping[str, Any] | None,
    type: DTypeLike | None,
    voxel_size: VoxelSize | None,
    report: object,
    options: dict[str, Any],
) -> tuple[Chain, Reader | str, Further]:
    """Reads the arguments that `run` and `objects` share."""
    if not isinstance(report, dict | None):
        raise TypeError("report= must be a dict, which is then filled")
    whole = chain_of(chain, type)
    projects = re.search(r'(^|[|"])\s*project\b', whole.text)
    source, further = opened(input, mask, options, takes_mask=not projects)
    further |= opened_volumes({} if volumes is None else volumes, source)
    return whole._replace(voxel_size=with_unit(voxel_size, source, options)), source, further


def tell(notes: list[str], text: str | None, report: dict[str, Any] | None) -> dict[str, Any]:
    """Fills the caller's report, and warns of each note. Returns the report's fields."""
    fields: dict[str, Any] = json.loads(text or "{}")
    if report is not None:
        report.clear()
        report.update(fields)
    for note in notes:
        warn(note)
    return fields


def allows_bools(chain: Chain) -> bool:
    """Whether the caller names neither a type nor a mask's value, as an option or in a spec."""
    # A saved spec spells out the default value of 1.
    pattern = r'--(type|value)\b|"type"\s*:|"value"\s*:(?!\s*1\s*[,}])'
    return chain.sample is None and not re.search(pattern, chain.text)


class Done(NamedTuple):
    out: Any
    notes: list[str]
    # The job's report, as JSON. An array without voxels has none.
    report: str | None


def apply(
    chain: Chain,
    input: Reader | str,
    out: Any,
    further: Further | None = None,
    options: dict[str, Any] | None = None,
    progress: Progress | None = None,
) -> Done:
    """Runs a chain into a file, into the array `out`, or into a new array if `out` is None."""
    further, options = further or {}, options or {}
    sources = [it.array if isinstance(it, Reader) else it for it in (input, *further.values())]
    if is_path(out):
        name = os.fsdecode(out)
        files = [str(file) for it in sources for file in _storage.files_behind(it, name)]
        with runner_for(options, input, *further.values()) as (runner, parsed_options):
            data = JobData(input, further, name, files)
            return Done(out, *runner.run(chain, data, parsed_options, progress))
    target = None if out is None else opened_out(out, input)
    if isinstance(input, Reader) and 0 in input.shape:
        return Done(empty_result(chain, input, further, out, options), [], None)
    if target is None or all(_storage.are_apart(source, out) for source in sources):
        return fill(chain, input, further, target, options, progress)
    with _storage.spare_for(out) as spare:
        done = fill(chain, input, further, Volumes(spare, target.letters), options, progress)
        if isinstance(out, np.ndarray):
            np.copyto(out, spare)
        else:
            budget = {name: options.get(name) for name in ("threads", "memory", "slab_depth")}
            copied = Reader(spare, "the result", target.letters)
            fill(Chain(), copied, {}, target, budget, None)
    return done._replace(out=out)


def opened_out(out: Any, input: Reader | str) -> Volumes:
    """An output whose axes have no names has them in the input's order."""
    _arrays.check_writable(out)
    if isinstance(input, str):
        return Volumes(out, _axes.letters_of(out))
    if len(out.shape) == len(input.shape) and not _axes.names_of(out):
        return Volumes(out, input.letters)
    return Volumes(out, _axes.letters_of(out, unnamed=_axes.in_space(input.letters)))


def fill(
    chain: Chain,
    input: Reader | str,
    further: Further,
    target: Volumes | None,
    options: dict[str, Any],
    progress: Progress | None,
) -> Done:
    """Runs a chain into an array that is apart from the input, or into a new one."""
    like = input if isinstance(input, Reader) else None
    with runner_for(options, input, *further.values(), target) as (runner, parsed_options):
        writer = Writer(target, like, parsed_options.channels, bools=allows_bools(chain))
        data = JobData(input, further, (writer, writer.sample), [])
        notes, report = runner.run(chain, data, parsed_options, progress)
    assert writer.target is not None
    return Done(writer.target.array, notes, report)


def empty_result(
    chain: Chain,
    input: Reader,
    further: Further,
    out: Any,
    options: dict[str, Any],
) -> Any:
    """Starts the job on a stand-in for an array with no voxels, to learn the shape and the type."""

    class Started(Exception):
        pass

    class Probe(Writer):
        def allocated(self, result: Volumes) -> Volumes:
            raise Started(result)

    def filled_out(reader: Reader) -> Reader:
        widest_bin = 255
        zeros = np.broadcast_to(reader.dtype.type(), [it or widest_bin for it in reader.shape])
        return Reader(zeros, reader.what, reader.letters)

    stand_in = filled_out(input)
    named: Further = {
        name: filled_out(it) if isinstance(it, Reader) else it
        for name, it in further.items()
        if name is not None
    }
    probe = Probe(None, stand_in, None, bools=allows_bools(chain))
    try:
        with runner_for(options | {"channel": None}) as (runner, parsed_options):
            runner.run(chain, JobData(stand_in, named, (probe, None), []), parsed_options, None)
    except Started as started:
        result = started.args[0]
    shape = tuple(old and new for old, new in zip(input.shape, result.shape, strict=True))
    if out is not None and tuple(out.shape) != shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {shape}")
    return np.empty(shape, result.array.dtype) if out is None else out


def hidden_after(
    facts: dict[str, Any], hidden: Reader, shape: tuple[int, ...], channel: Any
) -> Array:
    """A masked array's mask on the grid of a result of this shape.

    A voxel is hidden if all that it covers is. After a resampling, the voxel at its centre decides.
    """
    crop = [slice(*bounds) for bounds in facts["crop"]]
    options = {"crop": crop, "channel": channel, "device": "cpu"}
    flags: Array = apply(Chain(), hidden, None, None, options).out.astype(bool)
    is_resampled = any(stage["filter"] == "resample" for stage in facts["spec"]["stages"])
    flags = flags.reshape((1,) * (len(shape) - flags.ndim) + flags.shape)
    for axis, (old, new) in enumerate(zip(flags.shape, shape, strict=True)):
        if is_resampled and new > 1:
            flags = flags.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
        elif old != new:
            flags = np.logical_and.reduceat(flags, np.arange(new) * old // new, axis)
    return flags


@overload
def run(
    chain: str | list[Any] | dict[str, Any],
    input: Any,
    out: None = None,
    *,
    mask: Any = None,
    volumes: Mapping[str, Any] | None = None,
    type: DTypeLike | None = None,
    voxel_size: VoxelSize | None = None,
    device: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    report: dict[str, Any] | None = None,
    **options: Any,
) -> Array: ...
@overload
def run(
    chain: str | list[Any] | dict[str, Any],
    input: Any,
    out: Out,
    *,
    mask: Any = None,
    volumes: Mapping[str, Any] | None = None,
    type: DTypeLike | None = None,
    voxel_size: VoxelSize | None = None,
    device: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    report: dict[str, Any] | None = None,
    **options: Any,
) -> Out: ...
def run(
    chain: str | list[Any] | dict[str, Any],
    input: Any,
    out: Any = None,
    *,
    mask: Any = None,
    volumes: Mapping[str, Any] | None = None,
    type: DTypeLike | None = None,
    voxel_size: VoxelSize | None = None,
    device: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    report: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Applies a chain of filters, and returns `out` or a new array.

    >>> run("median --size 7,7,3 | threshold --above otsu", stack)
    >>> run("calc '(v - dark) / (flat - dark)'", stack, volumes={"flat": flat, "dark": "dark.tif"})

    The input, `out`, the mask and the `volumes` are each a path, or anything with `shape`, `dtype`
    and slicing. Their last three axes are z, y and x, unless `axes` or the array's own names say
    otherwise. Along the others, each volume is filtered on its own. A new mask is of bools, and a
    masked array or an xarray comes back as one. An image of nibabel stands for its file.

    Args:
        chain: Stages in the words of `volfilter run`, so sizes are x,y,z; or a spec.
        mask: One volume. Where it is 0, voxels are left out of every window and copied.
        volumes: Further inputs, which stages read by these names. Each lies on the grid of the
            stage that reads it. One image serves every slice, and one volume every channel and
            time point.
        type: The output's, as "u16" or `numpy.uint16`. By default that of `out`, or the chain's.
        voxel_size: Along x, y and z, as "0.3,0.3,2um" or (0.3, 0.3, 2, "um"). Bare numbers are in
            the file's unit, or else in micrometres.
        device: "auto", "cpu", "gpu", or an id from `devices`. VOLFILTER_DEVICE sets the default.
        threads: By default, all that the process may use.
        memory: A budget in bytes, or as "2G". It does not count arrays that are in memory.
        force: Replace a file that exists.
        progress: Is called with the voxels that are written, and their total.
        report: A dict that gets what `--report` writes, such as the measured `levels`.
        **options: The command's other options, such as `axes="zcyx"`, `values="labels"` or
            `crop=":,:,10:20"`.
    """
    options |= {"device": device, "threads": threads, "memory": memory, "force": bool(force)}
    whole, source, further = opened_job(
        chain, input, mask, volumes, type, voxel_size, report, options
    )
    result, notes, text = apply(whole, source, out, further, options, progress)
    facts = tell(notes, text, report)
    if isinstance(source, str):
        return result
    if facts and np.ma.isMaskedArray(input) and (out is None or np.ma.isMaskedArray(out)):
        hidden = Reader(np.ma.getmaskarray(input), "the mask", source.letters)
        result = np.ma.MaskedArray(result) if out is None else out
        result.mask = hidden_after(facts, hidden, result.shape, options.get("channel"))
    elif out is None and hasattr(input, "coords") and _axes.names_of(input):
        return _xarray.labelled_like(input, source.letters, result, facts)
    return result


def objects(
    chain: str | list[Any] | dict[str, Any],
    input: Any,
    *,
    mask: Any = None,
    volumes: Mapping[str, Any] | None = None,
    voxel_size: VoxelSize | None = None,
    progress: Progress | None = None,
    report: dict[str, Any] | None = None,
    **options: Any,
) -> dict[str, Array]:
    """Applies a chain that ends in a mask or labels, and describes each object of the result.

    >>> pandas.DataFrame(objects("threshold --above otsu | split", stack, voxel_size="0.3,0.3,2um"))
    >>> objects("convert", labels, values="labels", volumes={"gfp": gfp})["gfp_mean"]

    The result has an array for each column of `--table`. The arguments are as in `run`.
    """
    type = options.pop("type", None)
    whole, source, further = opened_job(
        chain, input, mask, volumes, type, voxel_size, report, options
    )
    with runner_for(options, source, *further.values()) as (runner, parsed_options):
        notes, text, columns = runner.objects(whole, source, further, parsed_options, progress)
    tell(notes, text, report)
    return {
        name: np.array(data.decode().split(), str) if dtype == "str" else np.frombuffer(data, dtype)
        for name, dtype, data in columns
    }


def stats(input: Any, *, mask: Any = None, **options: Any) -> dict[str, Any]:
    """What `volfilter stats --json` prints, for a path or an array. The options are as in `run`."""
    source, further = opened(input, mask, options)
    options |= {"device": "cpu"}
    with runner_for(options, source, *further.values()) as (runner, parsed_options):
        notes, channels = runner.stats(source, further, parsed_options)
    for note in notes:
        warn(note)
    return {"channels": [json.loads(channel) for channel in channels]}


def info(path: PathLike, **options: Any) -> dict[str, Any]:
    """What `volfilter info --json` prints. The options are as in `run`."""
    with runner_for(options) as (runner, parsed_options):
        notes, header = runner.info(os.fsdecode(path), parsed_options)
    for note in notes:
        warn(note)
    facts: dict[str, Any] = json.loads(header)
    return facts


def devices() -> list[dict[str, Any]]:
    """What `volfilter devices --json` prints: the CPU, and each OpenCL device."""
    with _exit.awaited():
        found: list[dict[str, Any]] = json.loads(_native.devices())
    restore_driver_list()
    return found
