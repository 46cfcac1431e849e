"""Every filter over windows from 3 to 101, for boxes, flat boxes and balls, beside its peers."""

import contextlib
import multiprocessing
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from arena import Arena, Row, compile_kernels
from cases import TINY, Case, Volume, curves, volume
from ours import Worker
from peers import PEERS

CORES_PER_LANE = 2
# A peer that needs longer for its smallest cube gets no larger windows of that curve.
PATIENCE_SECONDS = 0.7


def sample_for(case: Case) -> str:
    return "f32" if case.is_linear else "u16"


def compile_peers(case: Case, source: Volume) -> None:
    warnings.simplefilter("ignore")
    # The sweep reports a peer that fails.
    with contextlib.suppress(Exception):
        compile_kernels(PEERS["gpu"][0], case, source)


def warm_compilers(arena: Arena, _disk: Path) -> Iterator[Row]:
    """Fills our kernel cache and CuPy's on several cores, which saves most of the sweep's time."""
    folder, cases = arena.folder, [case for curve in curves().values() for case in curve]
    jobs = [(it.words(folder), *arena.pair(it, "scan", sample_for(it), 128)) for it in cases]
    waiting, lanes = iter(jobs), -(-arena.threads // CORES_PER_LANE)

    def warm_ours() -> None:
        worker = Worker(arena.programs, arena.device, 1)
        for words, source, target in waiting:
            worker.run(words, source, target, 1)
        worker.close()

    def warm_peers() -> None:
        light = [it for it in cases if it.name != "median" or it.footprint().sum() < 4000]
        calls = [(it, volume(folder, "noise", sample_for(it), TINY)) for it in light]
        with multiprocessing.get_context("spawn").Pool(lanes) as pool:
            pool.starmap_async(compile_peers, calls, chunksize=1).wait(timeout=60)

    with ThreadPoolExecutor(lanes + 1) as threads:
        for job in [threads.submit(it) for it in (warm_peers, *[warm_ours] * lanes)]:
            job.result()
    yield from ()


def sweep(arena: Arena, _disk: Path) -> Iterator[Row]:
    on_gpu = arena.device == "gpu"
    side = 512 if on_gpu else 256
    for (_, shape), curve in curves().items():
        retired: set[str] = set()
        for case in curve:
            seconds = 0.03 if on_gpu else 0.15
            cell = arena.contest(case, "scan", sample_for(case), side, 1, seconds, retired)
            for rival in cell["rivals"]:
                trial = rival["seconds"] * (rival["side"] / side) ** 3
                if trial > PATIENCE_SECONDS and rival["side"] < side:
                    retired.add(rival["peer"])
            yield cell | {"shape": shape, "width": max(case.size)}
