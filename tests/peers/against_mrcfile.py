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
        assert (found["spacing"], found["origin"]) == (list(STEPS), list(ORIGIN)), (axes, found)
        # `order` puts the stored axes into the z, y and x of the cell, and `back` undoes that.
        order = [*range(data.ndim - 3), *(data.ndim - 1 - np.argsort(axes)[::-1])]
        in_cell, back = data.transpose(order), np.argsort(order)

        run("convert -f in.mrc out.raw")
        assert Path("out.raw").read_bytes() == in_cell.tobytes(), axes
        run("convert -f --crop 2:5,1:,3:5 in.mrc out.mrc")
        cropped = in_cell[..., 3:5, 1:, 2:5].transpose(back)
        check("out.mrc", cropped, origin=ORIGIN + np.array((2, 1, 3)) * STEPS)
        run("bin -f --factor 2,1,1 --by max in.mrc out.mrc")
        binned = np.maximum(in_cell[..., ::2], in_cell[..., 1::2]).transpose(back)
        check("out.mrc", binned, (3, 2, 4), ORIGIN + np.array((0.5, 0, 0)) * STEPS)


def stacks_of_images() -> None:
    data, angles = noise("f4"), np.arange(-9, 9, 3, dtype="f4")
    stacks: list[tuple[str, bytes, dict[str, Any]]] = [
        ("in.mrcs", b"", {}),
        ("in.mrc", b"", {"ispg": 0, "mz": 1, "cella": (15, 16, 4)}),
        ("in.mrc", angles.tobytes(), {"ispg": 0, "extra2": bytes(18) + b"\1" + bytes(65)}),
    ]
    for name, extended, fields in stacks:
        save(name, data, extended, **fields)
        run(f"median -f {name} out.mrc")
        check("out.mrc", median_filter(data, (1, 3, 3)))
        run(f"convert -f {CROP} {name} out.mrc")
        assert check("out.mrc", data[CROPPED]) == extended[12:20]
        run(f"median -f --axes zyx {name} out.mrc")
        check("out.mrc", median_filter(data, 3))


def masks() -> None:
    data = noise("i2", (8, 8, 8))
    inside = RNG.random(data.shape) < 0.5
    stamp = {"extra2": bytes(40) + b"IMOD\1" + bytes(39)}
    save("in.mrc", data)
    save("plain.mrc", inside.astype("f4"))
    save("imod.mrc", (inside - 128).astype("i1"), **stamp)
    save("phenix.mrc", inside.T.astype("f4"), mapc=3, maps=1)
    run("median -f --mask plain.mrc in.mrc expected.mrc")
    expected = mrcfile.read("expected.mrc")
    assert (expected == data)[~inside].all() and (expected != data).any()
    for mask in ["imod.mrc", "phenix.mrc"]:
        run(f"median -f --mask {mask} in.mrc out.mrc")
        check("out.mrc", expected)
    save("from_top.mrc", data[:, ::-1].copy(), mapr=-2)
    run("median -f --mask imod.mrc from_top.mrc out.mrc")
    np.testing.assert_array_equal(mrcfile.read("out.mrc")[:, ::-1], expected)
    run("threshold -f --above 0 in.mrc out.mrc")
    check("out.mrc", data > 0)
    assert json.loads(run("info --json out.mrc"))["values"] == "mask"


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
            stacks_of_images,
            masks,
            spacings_and_space_groups,
            extended_headers,
            other_formats,
            statistics_whatever_the_cut,
        ]:
            group()
            print(f"MRC agrees with mrcfile: {group.__name__.replace('_', ' ')}")


if __name__ == "__main__":
    main()
