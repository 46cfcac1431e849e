"""Turns keywords into the command's flags, and its messages into Python's words."""

import errno
import functools
import os
import re
from typing import Any

import numpy as np

from . import _native

COMMAND_ONLY = ("out_dir", "preview", "recursive", "skip_existing")
# A flag, and a word after it that looks like a value.
OPTION = re.compile(
    r"(?<![^\s'(])--([a-z][a-z-]*)(?: <\S+>)?"
    r"(?: (cpu\b|[tzcyx]{2,}\b|[a-z]?\d[\w.,:]*\w|\d\b))?"
)


@functools.cache
def keywords() -> frozenset[str]:
    """The command's options that a job takes."""
    return frozenset(flag.replace("-", "_") for flag in _native.job_flags())


def spelled(value: Any) -> str:
    if isinstance(value, slice) and value.step in (None, 1):
        return ":".join("" if end is None else str(end) for end in (value.start, value.stop))
    if isinstance(value, str) or not np.iterable(value):
        return str(value)
    return ",".join(map(spelled, value))


def flags(options: dict[str, Any]) -> tuple[str, ...]:
    words = []
    for name, value in options.items():
        if name not in keywords():
            raise TypeError(
                f"unexpected keyword argument {name!r}; "
                "the options of a filter go into the chain, as in 'median --size 7', "
                "and shards, batches, previews and reports are the command's"
            )
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool | np.bool_):
            words += [flag] if value else []
        elif value is not None:
            words.append(f"{flag}={spelled(value)}")
    return tuple(words)


def reworded(message: str) -> str:
    """Names keywords as they are passed, and the options of a chain as flags."""

    def reword(found: re.Match[str]) -> str:
        name, value = found[1].replace("-", "_"), found[2]
        if name in COMMAND_ONLY:
            return f"the command's {found[0]}"
        if name not in keywords() | {"mask", "type", "voxel_size"}:
            return found[0]
        if name == "force":
            return "force=True"
        if value is None:
            return f"{name}="
        return f"{name}={value}" if value.isdigit() else f'{name}="{value}"'

    message = re.sub(r"for 3D, .* --recursive; for 2D, ", "", message)
    message = message.replace("`volfilter devices`", "volfilter.devices()")
    message = re.sub(r"--with (\w+)=\w+", r'volumes={"\1": ...}', message)
    message = message.replace("with --with ", "with volumes= ")
    return OPTION.sub(reword, message.replace(" (see --report)", ""))


def exception(failure: _native.Failure) -> Exception:
    kind, message, number, path = failure.args
    if kind != "file" or path is None:
        return (ValueError if kind == "value" else RuntimeError)(reworded(message))
    cause = reworded(message.removeprefix(f"{path}: "))
    if cause.startswith("it exists already"):
        return FileExistsError(errno.EEXIST, cause, path)
    if number is None:
        return OSError(f"{path}: {cause}")
    # On Windows the number is the system's own, from which Python derives `errno`.
    cause = cause.removesuffix(f" (os error {number})")
    return OSError(number, cause, path, number if os.name == "nt" else None)
