"""Every filter, window and type, each beside its peers and its floor."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from arena import Arena, Row
from cases import TYPES, table_cases, volume
from figures import floor

TINY = 40


def warm_compilers(arena: Arena, _disk: Path) -> Iterator[Row]:
    """Fills every tool's kernel cache on several cores, which saves most of the table's time."""
    cells = list(product(table_cases(), TYPES))
    for case, sample in cells:
        arena.pair(case, "noise", sample, TINY)
        case.words(arena.folder)
    waiting = iter(cells)

    def warm(_lane: int) -> None:
        own = Arena(arena.programs, arena.device, 1, arena.folder)
        for case, sample in waiting:
            if case.name == "median" and max(case.size) > 15:
                own.alone(case, "noise", sample, TINY, 0)
            else:
                own.contest(case, "noise", sample, TINY, 0, 0)
        own.close()

    lanes = max(1, min(10, arena.threads * 2 // 3))
    with ThreadPoolExecutor(lanes) as pool:
        list(pool.map(warm, range(lanes)))
    yield from ()


def table(arena: Arena, _disk: Path) -> Iterator[Row]:
    on_gpu = arena.device == "gpu"
    side, ceilings = 512 if on_gpu else 256, arena.ceilings()
    for data, sample, case in product(("noise", "scan"), TYPES, table_cases()):
        # Kernels and the largest windows repeat so well that a small first run will do.
        repeats = 0 if on_gpu or max(case.size) >= 15 else 3
        arena.alone(case, data, sample, TINY, 0)
        cell = arena.contest(case, data, sample, side, repeats, 0.04 if on_gpu else 0.15)
        width = volume(arena.folder, data, sample, side).array().itemsize
        yield cell | {"floor": floor(case, width, side, ceilings, cell["ours"]["method"])}
