"""Opens TIFF outputs with libtiff's tiffinfo and with ImageJ, where those are installed."""

import os
import shutil
import subprocess
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile

IMAGEJ = Path(os.environ.get("IMAGEJ_JAR", "/usr/share/java/ij.jar"))
PLANE_SUMS = Path(__file__).parent.with_name("PlaneSums.java")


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
        if data.dtype == "i2":
            data = data.view("u2") ^ 0x8000
        crc = zlib.crc32(data.astype(data.dtype.newbyteorder(">")).tobytes())
        if not described or "unit" not in described:
            return crc, None
        counts = [described.get(key, 1) for key in ("channels", "slices", "frames")]
        # With this one unit, ImageJ takes the resolution as pixels per centimetre.
        is_per_cm = described["unit"] == "um" and page.resolutionunit == tifffile.RESUNIT.CENTIMETER
        return crc, [
            *counts,
            *((1e4 if is_per_cm else 1) / value for value in page.resolution),
            described.get("spacing", 1),
        ]


def imagej_faults(outputs: dict[Path, Path]) -> Iterator[str]:
    wanted = {str(output): seen for output in outputs if (seen := as_imagej_sees(output))}
    java = ["java", "-Djava.awt.headless=true", "-cp", str(IMAGEJ), str(PLANE_SUMS)]
    printed = subprocess.run([*java, *wanted], capture_output=True, text=True, check=True).stdout
    rows = [line.split("\t") for line in printed.splitlines() if line.startswith("opened\t")]
    opened = {row[1]: (int(row[2]), [float(word) for word in row[3:]]) for row in rows}
    print(f"ImageJ opened {len(opened)} of {len(wanted)} outputs")
    for name, (crc, facts) in wanted.items():
        found_crc, found_facts = opened.get(name, (None, []))
        if found_crc != crc or (facts and not np.allclose(facts, found_facts)):
            yield f"{outputs[Path(name)]}: ImageJ shows {Path(name).name} wrongly: {found_facts}"


def faults(outputs: dict[Path, Path]) -> Iterator[str]:
    """`outputs` has the input of each output."""
    for tool, is_there, find_faults in [
        ("tiffinfo", shutil.which("tiffinfo"), libtiff_faults),
        ("ImageJ", shutil.which("java") and IMAGEJ.exists(), imagej_faults),
    ]:
        if is_there:
            yield from find_faults(outputs)
        else:
            print(f"SKIPPED: {tool} is not installed")
