"""Holds the reading and writing of MRC against mrcfile, on files that mrcfile writes.

Usage: against_mrcfile.py BINARY
"""

import gzip
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from numpy.typing import NDArray
from reference.mrc import validate
from scipy.ndimage import median_filter

Array = NDArray[Any]
BINARY = Path(sys.argv[1]).resolve()
RNG = np.random.default_rng(16)
SHAPE = (6, 8, 10)
# Along the X, Y and Z of the cell, in Å.
STEPS, ORIGIN = (1.5, 2.0, 4.0), (30.0, -12.0, 8.0)
CROP, CROPPED = "--crop 2:7,1:,3:5", np.s_[..., 3:5, 1:, 2:7]


def run(words: str, piped: bytes | None = None) -> bytes:
    command = [str(BINARY), *shlex.split(words)]
    result = subprocess.run(command, input=piped, capture_output=True, check=False)
    assert result.returncode == 0, f"{words}: {result.stderr.decode()}"
    return result.stdout


def noise(dtype: str, shape: tuple[int, ...] = SHAPE) -> Array:
    if np.dtype(dtype).kind == "f":
        return RNG.normal(40, 300, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return RNG.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def save(name: str, data: Array, extended: bytes = b"", **fields: Any) -> None:
    compression = "gzip" if name.endswith(".gz") else None
    with mrcfile.new(name, data, compression, overwrite=True) as file:
        file.voxel_size, file.header.origin = STEPS, ORIGIN
        file.set_extended_header(np.frombuffer(extended, "V1"))
        for field, value in fields.items():
            file.header[field] = value


def check(name: str, expected: Array, steps: Any = STEPS, origin: Any = None) -> bytes:
    """Returns the extended header."""
    validate(Path(name))
    with mrcfile.open(name) as file:
        np.testing.assert_array_equal(file.data, expected, name)
        np.testing.assert_allclose(file.voxel_size.tolist(), steps, rtol=1e-6)
        if origin is not None:
            np.testing.assert_allclose(file.header.origin.tolist(), origin, rtol=1e-6)
        return bytes(file.extended_header.tobytes())


def modes_and_byte_orders() -> None:
    for mode, order, gz in itertools.product(["i1", "i2", "f4", "u2", "f2"], "<>", ["", ".gz"]):
        data = noise(order + mode)
        save(f"in.mrc{gz}", data)
        expected = median_filter(data.astype("f4"), 3)
        for output in ["out.mrc", "out.map.gz"]:
            run(f"median -f --size 3 in.mrc{gz} {output}")
            check(output, expected, origin=ORIGIN)


def orders_of_axes() -> None:
    for axes, shape in itertools.product(itertools.permutations(range(3)), [SHAPE, (2, *SHAPE)]):
        data = noise("i2", shape)
        save("in.mrc", data, mapc=axes[0] + 1, mapr=axes[1] + 1, maps=axes[2] + 1)
        found = json.loads(run("info --json in.mrc"))
        assert found["spacing"] == [STEPS[axis] for axis in axes], (axes, found)
        assert found["origin"] == [ORIGIN[axis] for axis in axes], (axes, found)

        def in_cell(stored: tuple[float, ...], axes: tuple[int, ...] = axes) -> Array:
            return np.array(stored)[np.argsort(axes)]

        run(f"convert -f {CROP} in.mrc out.mrc")
        check("out.mrc", data[CROPPED], origin=ORIGIN + in_cell((2, 1, 3)) * STEPS)
        run("bin -f --factor 2,1,3 --by max in.mrc out.mrc")
        binned = data.reshape(*shape[:-3], 2, 3, 8, 5, 2).max(axis=(-4, -1))
        check("out.mrc", binned, in_cell((2, 1, 3)) * STEPS, ORIGIN + in_cell((0.5, 0, 1)) * STEPS)


def spacings_and_space_groups() -> None:
    data = noise("u2")
    cases: list[tuple[dict[str, Any], tuple[float, ...]]] = [
        ({"mx": 20, "mz": 3}, (0.75, 2, 8)),
        ({"cella": (-15, 0, 24)}, (1.5, 0, 4)),
        ({"ispg": 0, "mz": 1, "cella": (15, 16, 4)}, STEPS),
        ({"ispg": 19, "nversion": 0, "nlabl": 7}, STEPS),
    ]
    for fields, steps in cases:
        save("in.mrc", data, **fields)
        assert json.loads(run("info --json in.mrc"))["spacing"] == [it or None for it in steps]
        run(f"convert -f {CROP} in.mrc out.mrc")
        check("out.mrc", data[CROPPED], steps)
    for shape in [SHAPE[1:], (3, 1, *SHAPE[1:])]:
        save("in.mrc", image := noise("f4", shape))
        run("convert -f in.mrc out.mrc")
        check("out.mrc", image)


def extended_headers() -> None:
    data, symmetry = noise("i2"), b"X,  Y,  Z".ljust(80)
    records = [(768).to_bytes(4, "little") + bytes([z]) * 764 for z in range(SHAPE[0])]
    for kind, extended, kept in [
        (b"FEI1", b"".join(records), b"".join(records[3:5])),
        (b"", symmetry, symmetry),
        (b"????", bytes(range(99)), b""),
    ]:
        save("in.mrc.gz", data, extended, exttyp=kind)
        for output in ["out.mrc", "out.mrc.gz"]:
            run(f"convert -f {CROP} in.mrc.gz {output}")
            assert check(output, data[CROPPED]) == kept, kind


def other_formats() -> None:
    for dtype in ["uint8", "int8", "uint16", "float32"]:
        (data := noise(dtype)).tofile("in.raw")
        run(f"convert -f --raw 10,8,6:{dtype} --voxel-size 0.15,0.2,0.4nm in.raw out.mrc")
        check("out.mrc", data)
        for between in ["between.tif", "between.nii"]:
            run(f"convert -f out.mrc {between}")
            run(f"convert -f {between} back.rec")
            check("back.rec", data)


def statistics_whatever_the_cut() -> None:
    data = noise("f4", (5, 700, 900))
    save("in.mrc", data)
    expected = np.maximum(data, np.roll(data, 1, 0))
    words = "max -f --size 1,1,2 --border wrap in.mrc"
    for output in ["out.mrc", "out.mrc.gz"]:
        report = json.loads(run(f"{words} --memory 12M --report - {output}"))
        assert report["band"] and report["band"][1] < 700, report["band"]
        check(output, expected)
        for shard in range(3):
            run(f"{words} --shard {shard}/3 merged.{output}")
        run(f"merge merged.{output}")
        assert Path(f"merged.{output}").read_bytes() == Path(output).read_bytes()

    Path("piped.mrc").write_bytes(run(f"{words} -"))
    zipped = gzip.compress(Path("piped.mrc").read_bytes(), 1)
    assert mrcfile.validate("piped.mrc")
    with mrcfile.open("piped.mrc") as file:
        header = file.header
        assert header.dmean < header.dmax < header.dmin and header.rms < 0, "not marked as unknown"
    run("convert -f - out.mrc", zipped)
    check("out.mrc", expected)


def main() -> None:
    os.environ["VOLFILTER_DEVICE"] = "cpu"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for group in [
            modes_and_byte_orders,
            orders_of_axes,
            spacings_and_space_groups,
            extended_headers,
            other_formats,
            statistics_whatever_the_cut,
        ]:
            group()
            print(f"MRC agrees with mrcfile: {group.__name__.replace('_', ' ')}")


if __name__ == "__main__":
    main()
