"""Measures volfilter beside its peers, and writes the tables of docs/performance.md.

Needs numpy and matplotlib, and whichever peers are installed: scipy, diplib, SimpleITK and
scikit-image for the CPU; cupy, httomolibgpu and pyclesperanto for a GPU. The denoisers need dipy,
and the parts that start with "python" need this package, h5py and zarr.
"""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import shutil
import tempfile
from pathlib import Path

import cliffs
import denoisers
import figures
import jobs
import python_calls
import report
from arena import Arena, Row
from cases import TINY
from ours import Programs
from sweep import sweep, warm_compilers

GPU_FIGURES = (figures.gpu_kernels, figures.overlap, figures.batch, figures.gpu_commands)
CPU_FIGURES = (figures.cpu_peers, cliffs.cpu_cliffs, cliffs.against_release)
JOBS = (jobs.whole_jobs, jobs.composites, jobs.looking)
PYTHON = (python_calls.python_costs, python_calls.python_scipy, python_calls.python_stream)
BOTH = (figures.windows, figures.depth, figures.start_up, sweep)
PARTS = {
    "gpu": (
        warm_compilers,
        *GPU_FIGURES,
        cliffs.gpu_cliffs,
        jobs.gpu_composites,
        denoisers.gpu_denoisers,
        *BOTH,
    ),
    "cpu": (*CPU_FIGURES, *JOBS, denoisers.cpu_denoisers, *PYTHON, *BOTH),
}


def describe(arena: Arena) -> Row:
    """The hardware and the versions, in words."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((it.split(":")[1].strip() for it in lines if "model name" in it), "a CPU")
    ran_on = arena.alone(figures.MEDIAN, "noise", "u8", TINY, 0)["device"]
    installed = {it.name.lower(): it.version for it in importlib.metadata.distributions()}
    wanted = [peer.package.lower().replace("skimage", "scikit-image") for _, peer in arena.peers]
    wanted += ["dipy"] * (arena.device == "cpu")
    versions = [f"{name} {it}" for name, it in installed.items() if name.startswith(tuple(wanted))]
    return {"machine": f"{ran_on} on {processor}", "versions": ", ".join(sorted(versions))}


def measure(arena: Arena, parts: list[str], disk: Path, path: Path) -> None:
    results = json.loads(path.read_text()) if path.exists() else {"parts": {}}
    results |= describe(arena) | {"device": arena.device}
    for part in PARTS[arena.device]:
        if parts and part.__name__ not in parts:
            continue
        rows = results["parts"][part.__name__] = []
        for row in part(arena, disk):
            rows.append(row)
            print(report.line(row), flush=True)
            path.write_text(report.to_json(results))


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parts = sorted({part.__name__ for parts in PARTS.values() for part in parts})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "device",
        choices=("cpu", "gpu", "none", "show"),
        help="none only writes the docs; show prints every stored figure",
    )
    parser.add_argument("--parts", nargs="+", default=[], choices=parts, help="default: all")
    parser.add_argument("--threads", type=int, default=len(cores), help="cores for every tool")
    parser.add_argument("--results", type=Path, help="default: benches/results/DEVICE-THREADS.json")
    parser.add_argument("--disk", type=Path, help="a folder with 20 GB free, for the files")
    parser.add_argument("--programs", type=Path, help="a folder with volfilter and worker, built")
    parser.add_argument("--baseline", type=Path, help="an earlier volfilter, to compare with")
    options = parser.parse_args()

    if options.device == "show":
        report.show()
        return
    if options.device != "none":
        programs = dataclasses.replace(Programs.build(options.programs), baseline=options.baseline)
        os.sched_setaffinity(0, cores[-options.threads :])
        os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)
        path = options.results or report.RESULTS / f"{options.device}-{options.threads}.json"
        is_roomy = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 8 << 30
        with (
            tempfile.TemporaryDirectory(dir="/dev/shm" if is_roomy else None) as memory,
            tempfile.TemporaryDirectory(dir=options.disk) as disk,
        ):
            arena = Arena(programs, options.device, options.threads, Path(memory))
            try:
                measure(arena, options.parts, Path(disk), path)
            finally:
                arena.close()
    if options.results is None:
        report.write_docs()
