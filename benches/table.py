"""Every filter, window and type, each beside its peers and its floor."""

import contextlib
import multiprocessing
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from arena import Arena, Row, compile_kernels
from cases import TINY, TYPES, Case, Volume, table_cases, volume
from figures import floor
from ours import Worker
from peers import PEERS, clesperanto_side

GPU_SIDE = 512
CORES_PER_LANE = {"ours": 3, "cupy": 2, "pyclesperanto": 8}


def compile_peers(package: str, case: Case, source: Volume) -> None:
    warnings.simplefilter("ignore")
    # The table reports a peer that fails.
    with contextlib.suppress(Exception):
        for peer in PEERS["gpu"]:
            if peer.package == package:
                side = clesperanto_side(case) if package == "pyclesperanto" else TINY
                compile_kernels(peer, case, source, side)


def warm_compilers(arena: Arena, _disk: Path) -> Iterator[Row]:
    """Fills every tool's kernel cache on several cores, which saves most of the table's time."""
    folder, cells = arena.folder, list(product(TYPES, table_cases()))
    waiting = iter([(it.words(folder), *arena.pair(it, "noise", s, TINY)) for s, it in cells])
    sources = {sample: volume(folder, "noise", sample, GPU_SIDE) for sample in TYPES}
    lanes = {name: -(-arena.threads // cores) for name, cores in CORES_PER_LANE.items()}

    def warm_ours() -> None:
        worker = Worker(arena.programs, arena.device, 1)
        for words, source, target in waiting:
            worker.run(words, source, target, 1)
        worker.close()

    def warm_peers(package: str) -> None:
        calls = [(package, case, sources[s]) for s, case in cells if not is_slowest(case)]
        with multiprocessing.get_context("spawn").Pool(lanes.get(package, 1)) as pool:
            pool.starmap_async(compile_peers, calls, chunksize=1).wait(timeout=300)

    packages = {peer.package for _, peer in arena.peers}
    with ThreadPoolExecutor(lanes["ours"] + len(packages)) as threads:
        jobs = [threads.submit(warm_peers, package) for package in packages]
        for job in jobs + [threads.submit(warm_ours) for _ in range(lanes["ours"])]:
            job.result()
    yield from ()


def is_slowest(case: Case) -> bool:
    """Peers take seconds for it, even on a tiny cube."""
    return case.name == "median" and max(case.size) > 15


def table(arena: Arena, _disk: Path) -> Iterator[Row]:
    on_gpu = arena.device == "gpu"
    side, ceilings = GPU_SIDE if on_gpu else 256, arena.ceilings()
    cells = product(("noise", "scan"), TYPES, table_cases())
    for data, sample, case in sorted(cells, key=lambda cell: is_slowest(cell[2])):
        # Kernels and the largest windows repeat so well that a small first run will do.
        repeats = 0 if on_gpu or max(case.size) >= 15 else 3
        arena.alone(case, data, sample, TINY, 0)
        cell = arena.contest(case, data, sample, side, repeats, 0.03 if on_gpu else 0.15)
        width = volume(arena.folder, data, sample, side).array().itemsize
        yield cell | {"floor": floor(case, width, side, ceilings, cell["ours"]["method"])}
