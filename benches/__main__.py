"""Runs one benchmark. `python3 benches NAME --help` describes it and lists its options."""

import argparse
import importlib
import sys

BENCHMARKS = {
    "filters": "each filter and whole jobs beside their peers, on the CPU or a GPU",
    "passes": "jobs of several passes, calc and resample",
    "everyday": "images, signals, series, wide boxes and the default device",
    "survey": "every filter at four sizes, beside a copy of its input",
    "objects": "labels, tables, distances and watersheds beside their peers",
    "convolutions": "deconvolve and vesselness beside their peers",
    "convert": "compressed files, against an older volfilter and tifffile",
    "stores": "Zarr stores, beside dask-image and zarr-python",
    "growth": "time and memory at one and ten times the size",
    "denoise-errors": "how far each denoiser ends from a clean scan",
    "denoise-picture": "the picture of the denoisers in the manual",
    "recipe-pictures": "the pictures of deconvolve and vesselness in the recipes",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="benches",
        description=__doc__,
        epilog="\n".join(f"{name:16} {purpose}" for name, purpose in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=BENCHMARKS, metavar="NAME")
    name = parser.parse_args(sys.argv[1:2]).name
    # Each benchmark parses the arguments that follow its name, and imports only its own peers.
    sys.argv[:2] = [f"benches {name}"]
    importlib.import_module(name.replace("-", "_")).main()


if __name__ == "__main__":
    main()
