"""Filters a Zarr array into a new one on Dask's distributed scheduler.

    python examples/dask_cluster.py 'median --size 7' in.zarr out.zarr
    python examples/dask_cluster.py --freeze 'median | threshold --above otsu' in.zarr mask.zarr

Each task computes whole chunks of the output and reads the halo that they need, so the result
equals that of a single run, at any border. With `--freeze` one task first measures the chain's
levels, which every task would otherwise measure on the whole array.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import zarr
from dask.distributed import Client, LocalCluster

import volfilter


def frozen(chain: str, source: str) -> str:
    """Returns the chain as a spec that has a number for each level."""
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "frozen.json")
        words = ["run", chain, "--freeze", str(spec), source]
        subprocess.run([sys.executable, "-m", "volfilter", *words], check=True)
        return spec.read_text()


def filter_layer(chain: str, source: str, target: str, planes: range, threads: int) -> None:
    z_range = f"{planes.start}:{planes.stop}"
    layer = volfilter.run(
        chain, zarr.open_array(source, mode="r"), z_range=z_range, threads=threads
    )
    zarr.open_array(target, mode="r+")[..., planes.start : planes.stop, :, :] = layer


def filter_on(
    client: Client, chain: str, source: str, target: str, threads: int, freeze: bool = False
) -> None:
    """Every worker must see `source` and `target` under these names."""
    if freeze:
        chain = client.submit(frozen, chain, source).result()
    array = zarr.open_array(source, mode="r")
    # A single plane tells the type of the result.
    plane = volfilter.run(chain, array, z_range="0:1")
    if plane.shape[-2:] != array.shape[-2:]:
        raise ValueError("this example takes no chain that bins")
    zarr.create_array(target, shape=array.shape, chunks=array.chunks, dtype=plane.dtype)
    depth, step = array.shape[-3], array.chunks[-3]
    layers = [range(z, min(z + step, depth)) for z in range(0, depth, step)]
    client.gather(
        [client.submit(filter_layer, chain, source, target, it, threads) for it in layers]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("chain")
    parser.add_argument("source", type=os.path.abspath)
    parser.add_argument("target", type=os.path.abspath)
    parser.add_argument("--freeze", action="store_true", help="measure the levels only once")
    parser.add_argument("--scheduler", help="its address; default: a cluster on this machine")
    parser.add_argument("--workers", type=int, default=2, help="of that cluster")
    parser.add_argument("--threads", type=int, default=1, help="for each task")
    options = parser.parse_args()
    job = options.chain, options.source, options.target, options.threads, options.freeze
    if options.scheduler:
        with Client(options.scheduler) as client:
            return filter_on(client, *job)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=options.workers, **local) as cluster, Client(cluster) as client:
        filter_on(client, *job)


if __name__ == "__main__":
    main()
