"""Holds volfilter against tifffile, nibabel, mrcfile and SciPy on every volume under a folder.

Each is filtered with `median --size 3`. The output must equal SciPy's answer on what those
libraries read, and must open in them with the input's axes, spacing and header. MRC outputs must
pass mrcfile's validation. TIFF outputs, also compressed ones, are opened with tiffinfo and real
ImageJ where those are installed. A file may be refused only if the libraries cannot read it either,
or for a compression that docs/files.md lists as unsupported. Needs numpy, scipy, tifffile,
imagecodecs, nibabel and mrcfile.
"""

import argparse
import gzip
import io
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mrcfile
import nibabel as nib
import numpy as np
import tifffile
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray
from scipy.ndimage import generic_filter, median_filter

HERE = Path(__file__).parent
IMAGEJ = Path(os.environ.get("IMAGEJ_JAR", "/usr/share/java/ij.jar"))
TIFF_ENDINGS = (".tif", ".tiff")
NIFTI_ENDINGS = (".nii", ".nii.gz", ".hdr", ".img")
MRC_ENDINGS = tuple(
    f".{it}{gz}" for it in ("mrc", "map", "rec", "st", "ccp4") for gz in ("", ".gz")
)
ENDINGS = TIFF_ENDINGS + NIFTI_ENDINGS + MRC_ENDINGS
JPEG = 7
COMPRESSIONS = {1, 4, 5, JPEG, 8, 32773, 32946, 34926, 34927, 50000, 50001}
# Decoders may round the transform and the colour conversion differently.
JPEG_TOLERANCE = 3
OME_FACTS = ("Name", "PhysicalSize", "TimeIncrement", "Position", "DeltaT", "ExposureTime", "Color")

Array = NDArray[Any]


class Mismatch(Exception):
    """volfilter and the reference disagree."""


@dataclass
class Volume:
    data: Array
    axes: str
    facts: dict[str, Any] = field(default_factory=dict)
    compression: int = 1


def ome_facts(xml: str) -> list[tuple[str, str]]:
    image = next(found for found in ElementTree.fromstring(xml) if found.tag.endswith("Image"))
    attributes = (item for element in image.iter() for item in element.attrib.items())
    return sorted(item for item in attributes if item[0].startswith(OME_FACTS))


def read_tiff(path: Path) -> Volume:
    with tifffile.TiffFile(path) as file:
        if link := re.search('MetadataFile="([^"]+tiff?)"', file.ome_metadata or ""):
            return read_tiff(path.with_name(link[1]))
        series = file.series[0]
        page, data, axes = series.keyframe, series.asarray(), series.axes
        if series.kind == "mmstack" and "R" in axes:
            # Micro-Manager's own index makes an axis of the positions, which its OME calls series.
            data, axes = data.take(0, axes.index("R")), axes.replace("R", "")
        facts: dict[str, Any] = {"resolution": (page.resolution, int(page.resolutionunit))}
        if "PhotometricInterpretation" in page.tags and page.compression != JPEG:
            facts["colour"] = (int(page.photometric), page.extrasamples)
        if page.colormap is not None:
            facts["palette"] = page.colormap
        if series.kind in ("ome", "mmstack"):
            facts["ome"] = ome_facts(file.ome_metadata or "")
        elif series.kind == "imagej":
            # A count of 1 need not be stated.
            counts = {"images": 1, "channels": 1, "slices": 1, "frames": 1}
            facts |= counts | (file.imagej_metadata or {})
        elif series.kind != "shaped" and page.imagedepth == 1:
            facts["description"] = page.description
        widened = {"b1": "u1", "f2": "f4"}.get(data.dtype.str[1:], data.dtype)
        return Volume(data.astype(widened), axes, facts, int(page.compression))


def read_nifti(path: Path) -> Volume:
    image: Any = nib.load(path)
    holder = image.file_map.get("header", image.file_map["image"])
    with holder.get_prepare_fileobj() as file:
        header = image.header_class.from_fileobj(file)
    if path.name.lower().endswith(".gz"):
        # nibabel stops before the checksum.
        gzip.decompress(path.read_bytes())
    if "header" not in image.file_map and header["vox_offset"] == 0:
        # nibabel takes the header for voxels, where the standard says to skip it.
        header["vox_offset"] = header.single_vox_offset
    stored = image.ImageArrayProxy(image.file_map["image"].filename, header)
    data = np.asarray(stored.get_unscaled()).T
    axes = "XYZTCQQ"[: data.ndim][::-1]
    if data.dtype.names:
        data, axes = structured_to_unstructured(data), axes + "S"
    extensions = [(found.get_code(), found.content) for found in getattr(header, "extensions", [])]
    return Volume(data, axes, {"header": header.binaryblock, "extensions": extensions})


def read_mrc(path: Path) -> Volume:
    with mrcfile.open(path) as file:
        kept = "nxstart nystart nzstart mx my mz cella cellb mapc mapr maps ispg origin"
        facts = {name: file.header[name].tolist() for name in kept.split()}
        facts |= {"labels": file.get_labels(), "extended": file.extended_header.tobytes()}
        data = file.data.astype("f4" if file.header.mode == 12 else file.data.dtype)
    return Volume(data, "QZYX"[-data.ndim :], facts)


def validate_mrc(path: Path) -> None:
    complaints = io.StringIO()
    if not mrcfile.validate(path, print_file=complaints):
        raise Mismatch(complaints.getvalue())
    with mrcfile.open(path) as file:
        if file.header.rms < 0 and np.isfinite(file.data).all():
            raise Mismatch("the statistics are marked as unknown")


def slices_in(folder: Path) -> list[Path]:
    """The folder's files in numeric order, if they are one numbered sequence of TIFFs."""
    files = [path for path in folder.iterdir() if path.name.lower().endswith(TIFF_ENDINGS)]
    if len(files) < 2 or len({re.sub(r"\d+", "", path.name) for path in files}) > 1:
        return []
    return sorted(files, key=lambda path: [int(part) for part in re.findall(r"\d+", path.name)])


def read(path: Path) -> Volume:
    if path.name.lower().endswith(MRC_ENDINGS):
        return read_mrc(path)
    if not path.is_dir():
        return read_tiff(path) if path.name.lower().endswith(TIFF_ENDINGS) else read_nifti(path)
    slices = slices_in(path)
    first = read_tiff(slices[0])
    if "Z" in first.axes:
        return first
    return Volume(np.stack([read_tiff(found).data for found in slices]), "Z" + first.axes)


def median(volume: Volume) -> Array:
    axes, data = volume.axes, volume.data
    unnamed = [axis for axis, letter in enumerate(axes) if letter in "QI" and data.shape[axis] > 1]
    z = axes.find("Z") if "Z" in axes else max(unnamed, default=None)
    size = [3 if letter in "YX" or axis == z else 1 for axis, letter in enumerate(axes)]
    if data.dtype.kind == "f" and np.isnan(data).any():

        def upper_median(window: Array) -> float:
            valid = np.sort(window[~np.isnan(window)])
            return float(valid[valid.size // 2]) if valid.size else np.nan

        return np.asarray(generic_filter(data, upper_median, size))
    if data.dtype.itemsize < 8:
        return np.asarray(median_filter(data, size))
    # SciPy goes through doubles, which cannot hold every 64-bit integer, but their ranks.
    values, ranks = np.unique(data, return_inverse=True)
    return np.asarray(values[median_filter(ranks.reshape(data.shape), size)])


def compare(expected: Volume, found: Volume, tolerance: int) -> None:
    # tifffile has several letters for an axis that a file does not name.
    def described(volume: Volume) -> tuple[Any, ...]:
        return re.sub("[QI]", "Q", volume.axes), volume.data.shape, volume.data.dtype.str[1:]

    if described(found) != described(expected):
        raise Mismatch(f"{described(found)} in place of {described(expected)}")
    if tolerance:
        is_equal = np.abs(found.data.astype(int) - expected.data).max() <= tolerance
    else:
        is_equal = np.array_equal(found.data, expected.data, equal_nan=found.data.dtype.kind == "f")
    if not is_equal:
        raise Mismatch(f"{np.count_nonzero(found.data != expected.data)} voxels differ")
    for key, value in expected.facts.items():
        try:
            np.testing.assert_equal(found.facts.get(key), value)
        except AssertionError:
            raise Mismatch(f"{key} is {found.facts.get(key)!r:.200}, not {value!r:.200}") from None


def check(binary: str, path: Path, outputs: Path) -> str:
    """Returns a word on how the file passed."""

    def run(output: str, *options: str) -> subprocess.CompletedProcess[str]:
        command = [binary, "median", "--size", "3", *options, str(path), f"{outputs}/{output}"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    is_tiff = path.is_dir() or path.name.lower().endswith(TIFF_ENDINGS)
    name = "out.tif" if is_tiff else path.name
    result = run(name)
    is_refused = result.returncode == 1 and path.stem in result.stderr
    try:
        volume = read(path)
    except Exception as error:  # noqa: BLE001 (the libraries raise all kinds on damaged files)
        if not is_refused:
            raise Mismatch(f"not refused, though the reference fails with {error!r}") from None
        return result.stderr.strip()
    if is_refused and volume.compression not in COMPRESSIONS:
        return result.stderr.strip()
    if result.returncode != 0:
        raise Mismatch(result.stderr.strip())
    expected = Volume(median(volume), volume.axes, volume.facts)
    tolerance = JPEG_TOLERANCE if volume.compression == JPEG else 0
    if path.is_dir():
        # tifffile gives no letter of its own to the axis that runs through the files.
        expected.axes = read(outputs / name).axes[0] + expected.axes[1:]
    compare(expected, read(outputs / name), tolerance)
    if name.lower().endswith(MRC_ENDINGS):
        validate_mrc(outputs / name)
    for compression in ["lzw", "deflate", "zstd"] if is_tiff else []:
        if failure := run(f"{compression}.tif", "--compress", compression).returncode:
            raise Mismatch(f"--compress {compression} ends with status {failure}")
        compare(expected, read(outputs / f"{compression}.tif"), tolerance)
    return "equal"


def inputs_under(folder: Path) -> Iterator[Path]:
    for path in [folder, *sorted(folder.rglob("*"))]:
        if path.is_dir():
            yield from [path] if slices_in(path) else []
        elif path.name.lower().endswith(ENDINGS) and path.name[0] != ".":
            yield path


def libtiff_faults(outputs: dict[Path, Path]) -> Iterator[str]:
    for output, source in outputs.items():
        result = subprocess.run(["tiffinfo", "-D", output], capture_output=True, check=False)
        lines = result.stderr.decode(errors="replace").splitlines()
        complaints = [line for line in lines if "Unknown field" not in line]
        if result.returncode or complaints:
            yield f"{source}: tiffinfo on {output.name}: {complaints[:1]}"


def as_imagej_sees(output: Path) -> tuple[int, list[float] | None] | None:
    """The CRC and the hyperstack's facts, for the files that plain ImageJ shows as stored."""
    with tifffile.TiffFile(output) as file:
        page, described = file.pages.first, file.imagej_metadata
        is_grey = page.samplesperpixel == 1 and page.dtype in ("u1", "u2", "i2", "f4")
        is_rgb = page.axes == "YXS" and page.shape[-1] == 3 and page.dtype == "u1"
        # ImageJ inverts wide min-is-white samples as it reads them.
        is_inverted = page.photometric == 0 and page.dtype != "u1"
        if output.name == "zstd.tif" or not (is_grey or is_rgb) or is_inverted:
            return None
        data = file.asarray(key=range(len(file.pages)))
        if described and described.get("order") == "zct" and page.compression != 1:
            # ImageJ puts these pages in its own order, but only where it reads them one by one.
            stack = (-1, described.get("channels", 1), described.get("slices", 1), *page.shape)
            data = data.reshape(stack).swapaxes(1, 2)
        if data.dtype == "i2":
            data = data.view("u2") ^ 0x8000
        crc = zlib.crc32(data.astype(data.dtype.newbyteorder(">")).tobytes())
        if not described or "unit" not in described:
            return crc, None
        counts = [described.get(key, 1) for key in ("channels", "slices", "frames")]
        return crc, [
            *counts,
            *(1 / value for value in page.resolution),
            described.get("spacing", 1),
        ]


def imagej_faults(outputs: dict[Path, Path]) -> Iterator[str]:
    wanted = {str(output): seen for output in outputs if (seen := as_imagej_sees(output))}
    java = ["java", "-Djava.awt.headless=true", "-cp", str(IMAGEJ), str(HERE / "PlaneSums.java")]
    printed = subprocess.run([*java, *wanted], capture_output=True, text=True, check=True).stdout
    rows = [line.split("\t") for line in printed.splitlines() if line.startswith("opened\t")]
    opened = {row[1]: (int(row[2]), [float(word) for word in row[3:]]) for row in rows}
    print(f"ImageJ opened {len(opened)} of {len(wanted)} outputs")
    for name, (crc, facts) in wanted.items():
        found_crc, found_facts = opened.get(name, (None, []))
        if found_crc != crc or (facts and not np.allclose(facts, found_facts)):
            yield f"{outputs[Path(name)]}: ImageJ shows {Path(name).name} wrongly: {found_facts}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", default=str(HERE.parent / "target/release/volfilter"))
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)
    inputs = list(inputs_under(arguments.folder))
    compared = 0
    faults: list[str] = []
    tiffs: dict[Path, Path] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for index, path in enumerate(inputs):
            outputs = Path(scratch, str(index))
            outputs.mkdir()
            try:
                if (outcome := check(arguments.binary, path, outputs)) == "equal":
                    compared += 1
                else:
                    print(f"rightly refused: {outcome}")
            except Mismatch as mismatch:
                faults.append(f"{path}: {mismatch}")
            tiffs |= dict.fromkeys(outputs.glob("*.tif"), path)
        for tool, is_there, find_faults in [
            ("tiffinfo", shutil.which("tiffinfo"), libtiff_faults),
            ("ImageJ", shutil.which("java") and IMAGEJ.exists(), imagej_faults),
        ]:
            if is_there:
                faults += find_faults(tiffs)
            else:
                print(f"SKIPPED: {tool} is not installed")
    if not compared:
        faults.append(f"{arguments.folder}: no output was found equal to its reference")
    for fault in faults:
        print(f"WRONG: {fault}")
    print(f"{len(inputs)} inputs, {compared} equal, {len(faults)} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
