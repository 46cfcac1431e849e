"""Times volfilter and its peers on one case, and checks that they agree."""

import functools
import importlib.util
import multiprocessing
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Container
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import numpy as np
from cases import TINY, Array, Case, Volume, volume
from ours import Programs, Worker
from peers import PEERS, Peer, module

Row = dict[str, Any]
SIDES = (TINY, 64, 96, 128, 192, 256, 384, 512)
# A shorter trial shows mostly the cost of the call.
RELIABLE_SECONDS = 0.005


def agreement(case: Case, theirs: Array, ours: Array) -> bool:
    """Bit for bit, or for sums to within rounding. Integers may have been truncated."""
    if not case.is_linear:
        return bool(np.array_equal(theirs, ours))
    is_rounded = ours.dtype.kind != "f" or theirs.dtype.kind != "f"
    slack = 1e-4 * float(ours.max()) + (1.01 if is_rounded else 0)
    return bool(np.abs(theirs.astype(np.float32) - ours).max() <= slack)


def centre(volume: Volume, side: int) -> Array:
    return volume.array()[(slice((volume.side - side) // 2, (volume.side + side) // 2),) * 3]


@functools.lru_cache(maxsize=len(SIDES) + 1)
def loaded(load: Callable[[Array], Any], volume: Volume, side: int) -> Any:
    return load(centre(volume, side))


@functools.cache
def compile_kernels(peer: Peer, case: Case, source: Volume) -> None:
    call = peer.prepare(case, loaded(peer.load, source, TINY), 1)
    if call is not None:
        call()
        peer.wait()


def time_peer(peer: Peer, call: Callable[[], Any]) -> tuple[float, Any]:
    times: list[float] = []
    # A long first run counts alone, unless it may have planned or compiled for the shape.
    while len(times) < 4 and sum(times[1:]) < 0.02 and (peer.side or sum(times) < 0.5):
        peer.wait()
        start = time.perf_counter()
        result = call()
        peer.wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times), result


def challenge(
    where: tuple[str, int], number: int, case: Case, pair: tuple[Volume, Volume], limits: Row
) -> Row | None:
    """A peer's time on the largest central cube that it finishes in the allowed seconds."""
    warnings.simplefilter("ignore")
    (device, threads), (source, target) = where, pair
    peer = PEERS[device][number]
    trial = 64 if device == "gpu" and max(case.size) <= 15 else TINY
    side = min(peer.side(case) if peer.side else trial, source.side)
    if device == "gpu" and not peer.side:
        compile_kernels(peer, case, volume(source.path.parent, "noise", source.sample, TINY))
    while True:
        call = peer.prepare(case, loaded(peer.load, source, side), threads)
        if call is None:
            return None
        seconds, result = time_peer(peer, call)
        scaled = seconds * (source.side / side) ** 3
        allowed = limits["seconds"]
        sides = [it for it in (*SIDES, source.side) if seconds * (it / side) ** 3 <= allowed]
        larger = min(max(sides, default=0), source.side)
        has_lost = seconds > RELIABLE_SECONDS and scaled > 3 * limits["best"]
        if peer.side or larger <= side or has_lost:
            break
        side = larger

    row = {"peer": peer.name, "seconds": scaled, "side": side}
    # Borders differ from tool to tool, so only voxels that see none are compared.
    inner = [slice(width // 2, side - width // 2) for width in case.size]
    if peer.name == "SciPy" and side == source.side:
        inner = [slice(None)] * 3
    elif side < max(case.size):
        return row | {"equal": None}
    if not limits["check_all"] and side > max(64, case.size[0] + 8):
        inner[0] = slice(side // 2 - 4, side // 2 + 4)
    theirs = peer.fetch(result[inner[0]]) if device == "gpu" else peer.fetch(result)[inner[0]]
    equal = agreement(case, theirs[:, inner[1], inner[2]], centre(target, side)[tuple(inner)])
    return row | {"equal": equal}


def ceilings(device: str, threads: int) -> Row:
    """The most that the hardware does in a second: bytes read plus written, and multiply-adds."""
    xp = module("cupy") if device == "gpu" else np
    wait = PEERS[device][0].wait

    def best_seconds(call: Any) -> float:
        times = []
        for _ in range(5):
            start = time.perf_counter()
            call()
            wait()
            times.append(time.perf_counter() - start)
        return min(times)

    side, length = (8192, 1 << 28) if device == "gpu" else (2048, 1 << 24)
    matrix = xp.random.rand(side, side).astype("float32")
    source, target = xp.ones(length, "float32"), xp.ones(length, "float32")
    # NumPy copies on one core.
    copiers = 1 if device == "gpu" else threads
    return {
        "bytes": copiers * 2 * source.nbytes / best_seconds(lambda: xp.copyto(target, source)),
        "multiply_adds": side**3 / best_seconds(lambda: matrix @ matrix),
    }


class Arena:
    """Each peer has a process of its own, as some hang or crash on large windows."""

    def __init__(self, programs: Programs, device: str, threads: int, folder: Path) -> None:
        self.programs, self.device, self.threads, self.folder = programs, device, threads, folder
        self.worker = Worker(programs, device, threads)
        self.pools: dict[str, Pool] = {}
        self.peers = [
            (number, peer)
            for number, peer in enumerate(PEERS[device])
            if importlib.util.find_spec(peer.package)
        ]
        self.winners: dict[str, str] = {}

    def pool(self, package: str) -> Pool:
        if package not in self.pools:
            self.pools[package] = multiprocessing.get_context("spawn").Pool(1)
        return self.pools[package]

    def ceilings(self) -> Row:
        package = "cupy" if self.device == "gpu" else "scipy"
        return self.pool(package).apply(ceilings, (self.device, self.threads))

    def pair(self, case: Case, data: str, sample: str, side: int) -> tuple[Volume, Volume]:
        output = case.output_sample(sample)
        path = self.folder / f"out-{id(self)}-{side}.{output}"
        target = Volume(path, output, side) if path.exists() else Volume.create(path, output, side)
        return volume(self.folder, data, sample, side), target

    def alone(self, case: Case, data: str, sample: str, side: int, repeats: int = 5) -> Row:
        source, target = self.pair(case, data, sample, side)
        return self.worker.measure(case.words(self.folder), source, target, repeats)

    def rival(
        self, number: int, case: Case, pair: tuple[Volume, Volume], limits: Row
    ) -> Row | None:
        peer = PEERS[self.device][number]
        arguments = ((self.device, self.threads), number, case, pair, limits)
        pending = self.pool(peer.package).apply_async(challenge, arguments)
        try:
            return pending.get(timeout=30 + 3 * limits["seconds"])
        except Exception as error:  # Whatever a peer raises, the others still count.
            print(f"{peer.name} failed on {case}: {error!r:.200}", file=sys.stderr)
            self.pools.pop(peer.package).terminate()
            return None

    def contest(
        self,
        case: Case,
        data: str,
        sample: str,
        side: int,
        repeats: int,
        seconds: float,
        absent: Container[str] = (),
    ) -> Row:
        """Our time, and those of the peers, fastest first. Each may take about `seconds`."""
        ours, pair = (
            self.alone(case, data, sample, side, repeats),
            self.pair(case, data, sample, side),
        )
        rivals: list[Row] = []
        # The last winner goes first, which spares the clear losers a long run.
        peers = [it for it in self.peers if it[1].name not in absent]
        for number, _ in sorted(peers, key=lambda it: it[1].name != self.winners.get(case.name)):
            best = min((rival["seconds"] for rival in rivals), default=float("inf"))
            limits = {"seconds": seconds, "best": best, "check_all": False}
            rivals.extend(filter(None, [self.rival(number, case, pair, limits)]))
        rivals.sort(key=lambda rival: rival["seconds"])
        if rivals:
            self.winners[case.name] = rivals[0]["peer"]
        cell = {"filter": case.name, "window": case.window, "data": data, "sample": sample}
        return cell | {"side": side, "ours": ours, "rivals": rivals}

    def duel(self, name: str, case: Case, pair: tuple[Volume, Volume], seconds: float) -> Row:
        """One peer against the result in `pair`, with every inner voxel compared."""
        number = next(number for number, peer in self.peers if peer.name == name)
        limits = {"seconds": seconds, "best": float("inf"), "check_all": True}
        rival = self.rival(number, case, pair, limits)
        if rival is None:
            raise RuntimeError(f"{name} cannot do {case}")
        return rival

    def close(self) -> None:
        self.worker.close()
        for pool in self.pools.values():
            pool.terminate()
