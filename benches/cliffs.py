"""The figures for large windows and awkward data, where the cost could follow the window."""

import dataclasses
import filecmp
from collections.abc import Iterator
from pathlib import Path

from arena import Arena, Row
from cases import Case
from figures import command, label, ratio, rival_part, tiff
from ours import median_seconds, timed

BALLS = (Case("min", "ball 31"), Case("min", "ball 61"))


def gpu_cliffs(arena: Arena, _disk: Path) -> Iterator[Row]:
    def ours(case: Case, data: str, sample: str) -> float:
        return float(arena.alone(case, data, sample, 512, 3)["seconds"])

    kernels = [(Case("convolve", width), "f32", "CuPy FFT") for width in ("15", "31", "63")]
    for case, sample, peer in kernels + [(ball, "u16", "CuPy") for ball in BALLS]:
        seconds = ours(case, "noise", sample)
        rival = rival_part(arena.duel(peer, case, arena.pair(case, "noise", sample, 512), 4), 512)
        yield ratio(f"kernels, 512³, {label(case, 'noise', sample)}", rival, ("ours", seconds))
    for data in ("noise", "scan"):
        base = ("31³", ours(Case("median", "31"), data, "u16"))
        for case in (Case("median", it) for it in ("33", "63", "101,101,1", "51,51,11")):
            name = f"kernels, 512³, {label(case, data, 'u16')}, over 31³"
            yield ratio(name, ("ours", ours(case, data, "u16")), base)


def cpu_cliffs(arena: Arena, disk: Path) -> Iterator[Row]:
    gaussians = [(Case("gaussian", sigma), "SciPy") for sigma in ("25", "100")]
    for case, peer in [(ball, "DIPlib") for ball in BALLS] + gaussians:
        arena.alone(case, "scan", "u16", 256, 0)
        rival = arena.duel(peer, case, arena.pair(case, "scan", "u16", 256), 60)
        run = command(arena, case.words(arena.folder), tiff(arena, disk, "scan", "u16", 256))
        ours = ("ours", median_seconds([run], 5)[0])
        yield ratio(
            f"whole command, 256³, {label(case, 'scan', 'u16')}", rival_part(rival, 256), ours
        )

    case, kinds = Case("convolve", "31"), ("noise", "holes", "no data")
    sources = [tiff(arena, disk, data, "f32", 256) for data in kinds]
    clean, *spoilt = median_seconds(
        [command(arena, case.words(arena.folder), it) for it in sources], 5
    )
    for data, seconds in zip(kinds[1:], spoilt, strict=True):
        name = f"whole command, 256³, {label(case, data, 'f32')}, over clean data"
        yield ratio(name, ("ours", seconds), ("clean", clean))

    stack = tiff(arena, disk, "scan", "u16", 256)
    image = tiff(arena, disk, "scan", "u16", 4096, 1)
    for case in (Case("median", it) for it in ("3,3,1", "7,7,1", "31,31,1", "7")):
        flat, deep = median_seconds(
            [command(arena, case.words(disk), it) for it in (image, stack)], 9
        )
        name = f"whole command, one 4096² image over 256³, {label(case, 'scan', 'u16')}"
        yield ratio(name, ("image", flat), ("stack", deep))


def against_release(arena: Arena, disk: Path) -> Iterator[Row]:
    """Needs --baseline. The two programs take turns, and their outputs must be equal."""
    if arena.programs.baseline is None:
        return
    programs = (
        dataclasses.replace(arena.programs, command=arena.programs.baseline),
        arena.programs,
    )
    kinds = (("scan", "u8"), ("scan", "u16"), ("wide", "u16"), ("wide", "f32"))
    cells = [(Case("median", width), *kind) for width in ("7", "15", "31") for kind in kinds]
    for case, data, sample in [*cells, (Case("mean", "ball 31"), "scan", "u16")]:
        source, outputs = tiff(arena, disk, data, sample, 256), [disk / "old.tif", disk / "new.tif"]
        words = f"{case.words(disk)} --device cpu --threads {arena.threads} -q"
        calls = [
            timed(it.arguments(words, source, to), to)
            for it, to in zip(programs, outputs, strict=True)
        ]
        old, new = median_seconds(calls, 9 if case.window == "7" else 3)
        if not filecmp.cmp(outputs[0], outputs[1], shallow=False):
            raise AssertionError(f"{words} differs from the baseline")
        name = f"whole command, 256³, {label(case, data, sample)}"
        yield ratio(name, ("baseline", old), ("ours", new))
