"""Holds the reading and writing of Zarr against zarr-python, on stores that it writes.

Usage: against_zarr.py BINARY
"""

import ctypes
import itertools
import json
import os
import shlex
import struct
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import tifffile
import zarr
from numpy.typing import NDArray
from ome_zarr_models import open_ome_zarr
from reference.volume import compare
from reference.zarr import ome_of, read, transform, validate
from scipy.ndimage import maximum_filter, median_filter
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

Array = NDArray[Any]
BINARY = Path(sys.argv[1]).resolve()
RNG = np.random.default_rng(16)
# No chunk divides the shape.
SHAPE, CHUNKS = (11, 21, 26), (4, 8, 10)


def run(words: str, status: int = 0) -> str:
    command = [str(BINARY), *shlex.split(words)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, f"{words}: {result.stderr}"
    return result.stderr if status else result.stdout


def noise(dtype: str, shape: tuple[int, ...] = SHAPE) -> Array:
    if np.dtype(dtype).kind in "fb":
        return RNG.normal(40, 300, shape).clip(0).astype(dtype)
    limits = np.iinfo(dtype)
    return RNG.integers(limits.min, limits.max, shape, dtype.lstrip("<>"), True).astype(dtype)


def save(data: Array, name: str = "in.zarr", **settings: Any) -> Any:
    settings = {"chunks": CHUNKS} | settings
    array = zarr.create_array(name, shape=data.shape, dtype=data.dtype, overwrite=True, **settings)
    array[...] = data
    return array


def check(name: str, expected: Array) -> None:
    validate(Path(name))
    np.testing.assert_array_equal(read(Path(name)).data, expected, name)


def types_and_byte_orders() -> None:
    codes = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
    for code, (order, endian), version in itertools.product(
        codes, [("<", "little"), (">", "big")], [2, 3]
    ):
        data = noise(order + code)
        own: Any = {"serializer": BytesCodec(endian=endian)} if version == 3 else {}
        save(data, zarr_format=version, **own)
        run(f"convert -f --zarr-version {version} in.zarr out.zarr")
        check("out.zarr", data)


def codecs_and_layouts() -> None:
    data = noise("u2")
    blosc = itertools.product(["lz4", "lz4hc", "zstd", "zlib", "blosclz"], range(3))
    compressors = [None, numcodecs.Zstd(), numcodecs.GZip(), numcodecs.Zlib(), numcodecs.LZ4()]
    second: list[dict[str, Any]] = [
        *({"compressors": it} for it in compressors),
        *({"compressors": numcodecs.Blosc(name, shuffle=shuffle)} for name, shuffle in blosc),
        {"filters": [numcodecs.Delta("<u2")]},
        {"filters": [numcodecs.Delta("<u2"), numcodecs.Shuffle(2)]},
        {"order": "F"},
        {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    ]
    third: list[dict[str, Any]] = [
        {"compressors": None},
        {"compressors": [GzipCodec(), Crc32cCodec()]},
        {"compressors": [Crc32cCodec(), ZstdCodec(checksum=True)]},
        {"compressors": BloscCodec(shuffle="bitshuffle")},
        {"filters": [TransposeCodec(order=(1, 2, 0))]},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"chunk_key_encoding": {"name": "v2"}},
        {"shards": (8, 16, 20)},
        {"shards": {"shape": (12, 8, 30), "index_location": "start"}},
        {"chunks": (1, 1, 26)},
        {"chunks": (64, 64, 64)},
    ]
    for settings in [{"zarr_format": 2} | it for it in second] + third:
        save(data, **settings)
        run("median -f --size 3 in.zarr out.zarr")
        check("out.zarr", median_filter(data, 3))
        run("convert -f --crop 9:23,3:17,5:9 in.zarr out.tif")
        np.testing.assert_array_equal(tifffile.imread("out.tif"), data[5:9, 3:17, 9:23])
    for codec, version in itertools.product(["none", "deflate", "zstd"], [2, 3]):
        run(f"convert -f --compress {codec} --zarr-version {version} in.zarr out.zarr")
        check("out.zarr", data)
    save(data, zarr_format=2, compressors=numcodecs.LZMA())
    assert '"lzma" is not supported' in run("convert in.zarr refused.tif", 1)


def scaled_samples() -> None:
    data = RNG.uniform(1000.1, 1020, SHAPE)
    for code, stored in itertools.product(["<f8", ">f4", ">i4"], ["u1", "<u2", ">i2", ">f4"]):
        own = {"offset": 1000.1, "scale": 10, "dtype": code, "astype": stored}
        layouts: list[Any] = [{"zarr_format": 2, "filters": [numcodecs.FixedScaleOffset(**own)]}]
        if ">" not in code + stored:
            layouts.append(
                {"filters": [{"name": "numcodecs.fixedscaleoffset", "configuration": own}]}
            )
        for settings in layouts:
            expected = save(data.astype(code), **settings)[...]
            run("convert -f in.zarr out.zarr")
            check("out.zarr", expected)


def masks_and_labels() -> None:
    tifffile.imwrite("in.tif", data := noise("u1") % 2, photometric="minisblack")
    for values, version in itertools.product(["mask", "labels"], [2, 3]):
        run(f"convert -f --values {values} --levels 2 --zarr-version {version} in.tif out.zarr")
        check("out.zarr", data)
        assert ("image-label" in ome_of(zarr.open("out.zarr"))) == (values == "labels")

    for version in [2, 3]:
        run(f"convert --zarr-version {version} in.tif {version}.zarr")
        names: Any = {"labels": ["cells"]}
        attributes = names if version == 2 else {"ome": {"version": "0.5"} | names}
        zarr.open_group(f"{version}.zarr").create_group("labels", attributes=attributes)
        run(f"convert --values labels --format zarr {version}.zarr {version}.zarr/labels/cells")
        run(f"max {version}.zarr max{version}.zarr")
        image: Any = open_ome_zarr(zarr.open_group(f"max{version}.zarr"))
        assert image.labels is not None
        check(f"max{version}.zarr/labels/cells", data)


def missing_chunks() -> None:
    fills = [("i2", -7), ("f4", np.nan), ("f2", np.inf), ("u1", 0)]
    layouts: list[Any] = [{"zarr_format": 2}, {}, {"shards": (8, 16, 20)}]
    for (code, fill), settings in itertools.product(fills, layouts):
        data = np.full(SHAPE, fill, code)
        data[2:5, 9:, :3] = 5
        save(data, fill_value=fill, **settings)
        run("convert -f in.zarr out.zarr")
        check("out.zarr", data)
    for code in ["u2", "f4"]:
        save(data := noise(code), fill_value=None, zarr_format=2)
        run("convert -f in.zarr out.zarr")
        check("out.zarr", data)


def opened_by(words: str, folder: str) -> Counter[bytes]:
    """How often a run opens each chunk in a folder, by inotify."""
    libc, opening, closing = ctypes.CDLL(None), 0x20, 0x10
    with open(libc.inotify_init(), "rb", buffering=0) as queue:
        # Equal events in a row would be merged, so closings are watched too.
        libc.inotify_add_watch(queue.fileno(), folder.encode(), opening | closing)
        run(words)
        events, at, counts = queue.read(1 << 22), 0, Counter[bytes]()
    while at < len(events):
        _, kind, _, length = struct.unpack_from("iIII", events, at)
        name, at = events[at + 16 : at + 16 + length], at + 16 + length
        if kind == opening and name[:1].isdigit():
            counts[name] += 1
    return counts


def one_decoding_under_a_tight_budget() -> None:
    # One layer of chunks has 16 MiB.
    data = noise("u2", (2, 12, 1024, 1024))
    save(data, chunks=(1, 8, 128, 256), zarr_format=2)
    for options in ["", "--memory 12M"]:
        counts = opened_by(f"max -f --size 1,3,3 {options} in.zarr out.zarr", "in.zarr")
        assert len(counts) == 128 and set(counts.values()) == {1}, (options, counts)
        check("out.zarr", maximum_filter(data, (1, 3, 3, 1)))


def plain_axes() -> None:
    for shape, chunks, names, size in [
        ((21, 26), (8, 10), None, (3, 3)),
        ((3, *SHAPE), (2, *CHUNKS), None, (1, 3, 3, 3)),
        ((2, 3, 2, *SHAPE), (2, 2, 1, *CHUNKS), None, (1, 1, 1, 3, 3, 3)),
        ((*SHAPE, 3), (*CHUNKS, 2), ("z", "y", "x", "c"), (3, 3, 3, 1)),
        (SHAPE, CHUNKS, ("time", "y", "x"), (1, 3, 3)),
        (SHAPE, CHUNKS, ("x", "y", "z"), (1, 3, 3)),
    ]:
        data = noise("u1", shape)
        save(data, chunks=chunks, dimension_names=names, attributes={"sample": "<µ>"})
        window = "1,3,3" if names and names[0] == "x" else "3"
        run(f"median -f --size {window} in.zarr out.zarr")
        check("out.zarr", median_filter(data, size))
        found: Any = zarr.open("out.zarr")
        assert (found.attrs["sample"], found.metadata.dimension_names) == ("<µ>", names)


def save_image(data: Array, version: int) -> None:
    """Two levels whose transformation is partly their own and partly shared."""
    axes = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
    axes += [{"name": it, "type": "space", "unit": "nanometer"} for it in "zyx"]
    datasets = []
    for level, step in enumerate([1, 2]):
        names = {"dimension_names": list("tczyx")} if version == 3 else {}
        voxels = data[..., ::step, ::step]
        save(voxels, f"in.zarr/s{level}", chunks=(1, 2, *CHUNKS), zarr_format=version, **names)
        steps = [
            {"type": "scale", "scale": [1, 1, 300, 200 * step, 200 * step]},
            {"type": "translation", "translation": [0, 0, 900, -50, 70]},
        ]
        datasets.append({"path": f"s{level}", "coordinateTransformations": steps})
    shared = [{"type": "scale", "scale": [2.5, 1, 1, 1, 1]}]
    image = {"axes": axes, "datasets": datasets, "coordinateTransformations": shared}
    window = {"min": 0, "max": 65535, "start": 10, "end": 900}
    channels = [("DAPI", "0000FF"), ('"GFP" & <µ>', "00ff7f")]
    omero = {"channels": [{"label": it, "color": rgb, "window": window} for it, rgb in channels]}
    ome: Any = {"multiscales": [image | {"version": "0.4"}], "omero": omero}
    if version == 3:
        ome = {"ome": {"version": "0.5", "multiscales": [image], "omero": omero}}
    zarr.open_group("in.zarr", zarr_format=3 if version == 3 else 2).update_attributes(ome)


def images() -> None:
    data = noise("u2", (2, 2, *SHAPE))
    for source, target in itertools.product([2, 3], repeat=2):
        os.chdir(tempfile.mkdtemp(dir="."))
        save_image(data, source)
        expected = read(Path("in.zarr"))
        expected.data = median_filter(data, 3, axes=(2, 3, 4))
        run(f"median --size 3 --zarr-version {target} in.zarr out.zarr")
        validate(Path("out.zarr"))
        compare(expected, read(Path("out.zarr")))

        # A voxel of the second level is the mean of a block, and lies at its centre.
        group: Any = zarr.open("out.zarr")
        blocks = expected.data[:, :, :10, :20].reshape(2, 2, 5, 2, 10, 2, 13, 2)
        np.testing.assert_array_equal(group["1"], np.floor(blocks.mean((3, 5, 7)) + 0.5))
        second = transform(ome_of(group)["multiscales"][0], 1)
        assert second == ([2.5, 1, 600, 400, 400], [0, 0, 1050, 50, 170]), second

    run("convert --crop 3:,2:,1: --channel 1 in.zarr part.zarr")
    check("part.zarr", data[:, 1:, 1:, 2:, 3:])
    facts = read(Path("part.zarr")).facts
    assert facts["transform"][1] == [0, 0, 1200, 350, 670], facts
    assert facts["channels"] == [('"GFP" & <µ>', "00FF7F")], facts

    run("convert in.zarr between.ome.tif")
    run("convert between.ome.tif back.zarr")
    check("back.zarr", data)
    assert read(Path("back.zarr")).facts["channels"] == expected.facts["channels"]
    found = json.loads(run("info --json back.zarr"))
    assert (found["spacing"], found["unit"], found["time_step"]) == ([200, 200, 300], "nm", 150)


def other_formats() -> None:
    settings: Any
    for shape, settings in [
        ((21, 26), {}),
        ((*SHAPE, 3), {"photometric": "rgb"}),
        ((3, 11, 2, 21, 26), {"imagej": True, "metadata": {"axes": "TZCYX"}}),
        ((2, 600, 1100), {"imagej": True, "metadata": {"axes": "ZYX"}}),
    ]:
        tifffile.imwrite("in.tif", data := noise("u1", shape), **settings)
        order = {4: (3, 0, 1, 2), 5: (0, 2, 1, 3, 4)}.get(data.ndim, range(data.ndim))
        for version in [2, 3]:
            run(f"convert -f --zarr-version {version} in.tif out.zarr")
            check("out.zarr", data.transpose(*order))
    assert read(Path("out.zarr")).facts["levels"] == 3

    for shard in range(3):
        run(f"max --size 3 --chunks 200,90,1 --shard {shard}/3 in.tif merged.zarr")
        try:
            zarr.open("merged.zarr", mode="r")
        except FileNotFoundError:
            continue
        raise AssertionError("an unfinished store opens")
    run("merge merged.zarr")
    run("max --size 3 in.tif out.tif")
    check("merged.zarr", tifffile.imread("out.tif"))


def main() -> None:
    os.environ["VOLFILTER_DEVICE"] = "cpu"
    warnings.simplefilter("ignore")
    for group in [
        types_and_byte_orders,
        codecs_and_layouts,
        scaled_samples,
        masks_and_labels,
        missing_chunks,
        one_decoding_under_a_tight_budget,
        plain_axes,
        images,
        other_formats,
    ]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            group()
        print(f"Zarr agrees with zarr-python: {group.__name__.replace('_', ' ')}")


if __name__ == "__main__":
    main()
