"""Writes the small files in testdata/files, and what reading each must give.

The expected voxels are the arrays that were handed to tifffile and nibabel, kept as a CRC in
files/expected.json. Needs numpy, tifffile, imagecodecs, nibabel, mrcfile and tiffcp.
"""

import gzip
import json
import shutil
import subprocess
import zlib
from pathlib import Path
from typing import Any

import mrcfile
import nibabel as nib
import numpy as np
import tifffile
from numpy.typing import NDArray

FOLDER = Path(__file__).parent / "files"
# Two tiles of 16 along both axes, each cut by the edge.
IMAGE = (17, 19)
STACK = (5, *IMAGE)
SMALL = (3, 7)
UUID = "urn:uuid:00000000-0000-0000-0000-00000000000"

Array = NDArray[Any]
random = np.random.default_rng(5)
expected: dict[str, dict[str, Any]] = {}


def noise(shape: tuple[int, ...], dtype: str, bits: int = 0) -> Array:
    if np.dtype(dtype).kind == "f":
        return random.normal(0, 100, shape).astype(dtype)
    limits = np.iinfo(dtype)
    most = 2**bits - 1 if bits else limits.max
    values: Array = random.integers(limits.min, most, shape, dtype=np.dtype(dtype), endpoint=True)
    return values


def expect(name: str, data: Array, axes: str, **more: Any) -> None:
    """Records an array whose axes are given slowest first."""
    data = data.astype("f4") if data.dtype == "f2" else data
    order = sorted(range(data.ndim), key=lambda axis: "zyx".find(axes[axis]))
    streamed = data.transpose(order).astype(data.dtype.newbyteorder("<"))
    expected[name] = {
        "axes": axes,
        "shape": data.shape,
        "type": f"{data.dtype.kind}{8 * data.dtype.itemsize}",
        "crc": zlib.crc32(streamed.tobytes()),
        **more,
    }


def tiff(name: str, data: Array, axes: str, facts: Any = None, **options: Any) -> None:
    options.setdefault("photometric", "rgb" if "s" in axes else "minisblack")
    tifffile.imwrite(FOLDER / name, data, software=False, **options)
    expect(name, data, axes, **(facts or {}))


def encodings() -> None:
    for dtype in ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]:
        tiff(f"big_endian_{dtype}.tif", noise((2, *SMALL), dtype), "zyx", byteorder=">")
    tiff("bigtiff.tif", noise((2, *SMALL), "u2"), "zyx", bigtiff=True, byteorder=">")
    tiff("plain.tif", noise(STACK, "u2"), "zyx", metadata=None, rowsperstrip=4)
    for codec in ["lzw", "zlib", "zstd", "packbits"]:
        tiff(f"{codec}.tif", noise(STACK, "u2", 3), "zyx", compression=codec, rowsperstrip=5)
    for dtype, order in [("u2", ">"), ("i4", "<"), ("f2", "<"), ("f4", ">"), ("f8", "<")]:
        data = noise((2, *SMALL, 3), dtype)
        options = {"compression": "zlib", "predictor": True, "byteorder": order}
        tiff(f"predictor_{dtype}.tif", data, "zyxs", **options)
    for bits, dtype in [(1, "u1"), (4, "u1"), (12, "u2")]:
        data = noise((2, *SMALL), dtype, bits)
        tiff(f"packed_{bits}.tif", data, "zyx", bitspersample=bits)
    tiff("tiles_lzw.tif", noise((2, *IMAGE), "u2"), "zyx", tile=(16, 16), compression="lzw")
    tiff("deep_tiles.tif", noise(STACK, "u1"), "zyx", tile=(2, 16, 16), volumetric=True)
    tiff("deep_strips.tif", noise(STACK, "u1"), "zyx", volumetric=True, metadata=None)

    sparse = noise((32, 32), "u1")
    sparse[:16, 16:] = 0
    tiles = [sparse[:16, :16], None, sparse[16:, :16], sparse[16:, 16:]]
    tifffile.imwrite(
        FOLDER / "sparse.tif",
        iter(tiles),
        shape=(32, 32),
        dtype="u1",
        tile=(16, 16),
    )
    expect("sparse.tif", sparse, "yx")
    # Flat blocks survive JPEG exactly, whatever the decoder's rounding.
    blocks = noise((2, 2, 3), "u1").repeat(8, axis=1).repeat(8, axis=2)
    tiff("jpeg.tif", blocks, "zyx", compression="jpeg", compressionargs={"level": 100})
    tifffile.imwrite(FOLDER / "lzma.tif", noise(SMALL, "u1"), compression="lzma")


def colours() -> None:
    tiff("rgb.tif", noise((5, *SMALL, 3), "u1"), "zyxs")
    tiff("rgba.tif", noise((2, *SMALL, 4), "u2"), "zyxs", metadata=None)
    planar = noise((2, 3, *IMAGE), "u1")
    tiff("planar_tiles.tif", planar, "zsyx", planarconfig="separate", tile=(16, 16))
    planar = noise((3, *SMALL), "u2")
    tiff("three_planes.tif", planar, "syx", {"note": "--axes zyx"}, planarconfig="separate")
    tiff("min_is_white.tif", noise((2, *SMALL), "u1"), "zyx", photometric="miniswhite")
    palette = {"photometric": "palette", "colormap": noise((3, 256), "u2")}
    tiff("palette.tif", noise((2, *SMALL), "u1"), "zyx", **palette)


def flavours() -> None:
    hyperstack = noise((2, 5, 2, *SMALL), "u2", 6)
    hyperstack += np.array([100, 5000], "u2")[:, None, None]
    metadata = {
        "axes": "TZCYX",
        "spacing": 2.0,
        "unit": "\\u00B5m",
        "finterval": 30,
        "Labels": [f"plane {index:02}" for index in range(20)],
        "LUTs": [noise((3, 256), "u1"), noise((3, 256), "u1")],
        "Ranges": (100.0, 164.0, 5000.0, 5064.0),
    }
    microns = {"spacing": [0.25, 0.5, 2.0], "unit": "um"}
    options: dict[str, Any] = {"imagej": True, "byteorder": ">", "resolution": (4, 2)}
    tiff("imagej_hyperstack.tif", hyperstack, "tzcyx", microns, metadata=metadata, **options)
    options = {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}
    tiff("imagej_one_directory.tif", noise((6, *SMALL), "u2"), "zyx", **options)
    signed = {"scale": {"slope": 1.0, "intercept": -32768.0}}
    metadata = {"axes": "ZYX", "cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
    tiff(
        "imagej_signed.tif", noise((5, *SMALL), "u2"), "zyx", signed, imagej=True, metadata=metadata
    )
    text = "ImageJ=1.54\nimages=10\nchannels=2\nslices=5\norder=zct\n"
    tiff("imagej_order.tif", noise((2, 5, *SMALL), "u1"), "czyx", description=text, metadata=None)
    options = {"imagej": True, "metadata": {"axes": "TYX"}}
    tiff("imagej_time.tif", noise((5, *SMALL), "u1"), "tyx", **options)

    tiff("latin1.tif", noise((2, *SMALL), "u1"), "zyx", description=b"gr\xf6\xdfe", metadata=None)
    tiff("z_fastest.tif", noise((*SMALL, 5), "u2"), "yxz", metadata={"axes": "YXZ"})
    tiff("unnamed.tif", noise((2, 5, *SMALL), "u1"), "qzyx", {"note": "--axes"})
    tiff("truncated.tif", noise((5, *SMALL), "u1"), "zyx", truncate=True)

    first, second = noise((5, *SMALL), "u1"), noise((2, 5, 6), "u2")
    with tifffile.TiffWriter(FOLDER / "two_series.tif") as writer:
        for data in [first, second]:
            writer.write(data, photometric="minisblack")
    expect("two_series.tif", first, "zyx")
    expect("two_series.tif#1", second, "zyx")
    with tifffile.TiffWriter(FOLDER / "appended.tif") as writer:
        for plane in first:
            writer.write(plane)
    expect("appended.tif", first, "zyx")
    with tifffile.TiffWriter(FOLDER / "thumbnails.tif") as writer:
        for plane in first:
            writer.write(plane, metadata=None)
            writer.write(plane[::2, ::2], metadata=None, subfiletype=1)
    expect("thumbnails.tif", first, "zyx")
    ome(microns)


def ome(microns: dict[str, Any]) -> None:
    data, other = noise((2, 5, *SMALL), "i2"), noise((2, 5, 6), "u1")
    metadata = {
        "axes": "CZYX",
        "UUID": f"{UUID}0",
        "Name": 'a <b> & "c"',
        "PhysicalSizeX": 0.25,
        "PhysicalSizeY": 0.5,
        "PhysicalSizeZ": 2000,
        "PhysicalSizeZUnit": "nm",
        "Channel": {"Name": ["DAPI", "GFP"]},
        "Plane": {"PositionZ": [700 + index for index in range(10)]},
    }
    with tifffile.TiffWriter(FOLDER / "pyramid.ome.tif") as writer:
        writer.write(data, metadata=metadata, subifds=1, photometric="minisblack")
        writer.write(data[..., ::2, ::2], subfiletype=1, photometric="minisblack")
        writer.write(other, metadata={"axes": "ZYX"}, photometric="minisblack")
    expect("pyramid.ome.tif", data, "czyx", **microns)
    expect("pyramid.ome.tif#1", other, "zyx")

    # One channel in each file, with its planes from last to first.
    (FOLDER / "set").mkdir()
    planes = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="{4 - z}">'
        f'<UUID FileName="c{c}.ome.tif">{UUID}{c}</UUID></TiffData>'
        for c in range(2)
        for z in range(5)
    )
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="int16" SizeX="7" '
        f'SizeY="3" SizeZ="5" SizeC="2" SizeT="1">{planes}</Pixels></Image>'
    )
    link = f'<BinaryOnly MetadataFile="c0.ome.tif" UUID="{UUID}0"/>'
    for c, content in enumerate([image, link]):
        schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        text = f'<?xml version="1.0"?><OME xmlns="{schema}" UUID="{UUID}{c}">{content}</OME>'
        tifffile.imwrite(
            FOLDER / f"set/c{c}.ome.tif", data[c, ::-1], description=text, metadata=None
        )
    for name in ["set", "set/c0.ome.tif", "set/c1.ome.tif"]:
        expect(name, data.swapaxes(0, 1), "zcyx")


def nifti() -> None:
    def save(name: str, data: Array, axes: str, kind: Any = nib.Nifti1Image, **header: Any) -> Any:
        image = kind(data.T, np.diag([1.0, 2.0, 3.0, 1.0]), kind.header_class(**header))
        image.set_data_dtype(data.dtype)
        nib.save(image, FOLDER / name)
        expect(name, data, axes, spacing=[1.0, 2.0, 3.0], unit="mm")
        return image

    stack = (5, *SMALL)
    save("big_endian.nii", noise(stack, "i4"), "zyx", endianness=">")
    save("two.nii", noise((2, *stack), "f8"), "tzyx", nib.Nifti2Image)
    save("five_axes.nii.gz", noise((3, 2, *stack), "u2"), "ctzyx")
    save("pair.hdr", noise(stack, "u8"), "zyx", nib.Nifti1Pair)
    expected["pair.img"] = expected["pair.hdr"]
    save("analyze.hdr", noise(stack, "i2"), "zyx", nib.AnalyzeImage)
    holes = noise(stack, "f4")
    holes[1, 2, 3] = np.nan
    save("nan.nii", holes, "zyx")
    rgb = noise((*stack, 3), "u1")
    save("rgb.nii", rgb.view([(name, "u1") for name in "RGB"])[..., 0], "zyx")
    expect("rgb.nii", rgb, "zyxs", spacing=[1.0, 2.0, 3.0], unit="mm")

    image = save("scaled.nii", noise(stack, "i2"), "zyx")
    image.set_qform([[0, -2, 0, 10], [1, 0, 0, 20], [0, 0, -3, 30], [0, 0, 0, 1]], 1)
    image.set_sform([[1, 0, 0.5, -1], [0, 2, 0.25, -2], [0, 0, 3, -3], [0, 0, 0, 1]], 2)
    image.header.set_slope_inter(0.5, -1024)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"keep me"))
    nib.save(image, FOLDER / "scaled.nii")
    expected["scaled.nii"]["scale"] = {"slope": 0.5, "intercept": -1024.0}

    whole = (FOLDER / "nan.nii").read_bytes()
    members = [gzip.compress(part, mtime=0) for part in [whole[:400], whole[400:]]]
    (FOLDER / "MEMBERS.NII.GZ").write_bytes(b"".join(members) + bytes(16))
    padded = bytearray(whole[:352] + bytes([7] * 160) + whole[352:])
    padded[108:120] = np.array([512, np.nan, np.nan], "<f4").tobytes()
    (FOLDER / "padded.nii").write_bytes(padded)
    expected["MEMBERS.NII.GZ"] = expected["padded.nii"] = expected["nan.nii"]


def image_codecs() -> None:
    options = {"compression": "webp", "compressionargs": {"lossless": True}}
    tiff("webp.tif", noise((2, *IMAGE, 3), "u1"), "zyxs", rowsperstrip=8, **options)
    # WebP may change the colours of transparent pixels.
    tiff("webp_tiles.tif", noise((*IMAGE, 4), "u1") | 1, "yxs", tile=(16, 16), **options)
    # tifffile cannot write it.
    bits, plain = noise((2, *IMAGE), "u1", 1), FOLDER / "bits.tif"
    tifffile.imwrite(plain, bits.astype(bool), photometric="miniswhite", metadata=None)
    subprocess.run(["tiffcp", "-c", "g4", "-r", "8", plain, FOLDER / "fax4.tif"], check=True)
    plain.unlink()
    expect("fax4.tif", bits, "zyx")


def mrc() -> None:
    """For tests/peers/conformance.py, which reads them with mrcfile."""
    for name, dtype, shape in [("half.mrc", "f2", (4,)), ("stack.map", ">i2", (2, 4))]:
        data = noise((*shape, *SMALL), dtype[-2:]).astype(dtype)
        with mrcfile.new(FOLDER / name, data) as file:
            file.voxel_size = (1.5, 2.0, 4.0)
            file.header.origin = (-3.0, 0.0, 8.0)
            file.header.label[0] = "In place of the date"
    plain = FOLDER / "stack.map"
    (FOLDER / "stack.map.gz").write_bytes(gzip.compress(plain.read_bytes(), mtime=0))
    plain.unlink()


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    encodings()
    colours()
    flavours()
    nifti()
    image_codecs()
    mrc()
    lines = [f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in expected.items()]
    (FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
