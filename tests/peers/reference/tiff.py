"""TIFF files and folders of slices, through tifffile."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from .volume import Format, Spacing, Volume, ending_in

is_tiff = ending_in(".tif", ".tiff", ".btf", ".stk", ".lsm")
JPEG = 7
COMPRESSIONS = {1, 4, 5, JPEG, 8, 32773, 32946, 34926, 34927, 50000, 50001}
# Decoders may round the transform and the colour conversion differently.
JPEG_TOLERANCE = 3
OME_FACTS = ("Name", "PhysicalSize", "TimeIncrement", "Position", "DeltaT", "ExposureTime", "Color")


def spacing(facts: dict[str, Any]) -> Spacing | None:
    """Along x and y, where OME or ImageJ gives it in µm."""
    ome = dict(facts.get("ome", []))
    if "PhysicalSizeX" in ome and ome.get("PhysicalSizeXUnit", "µm") == "µm":
        return [float(ome["PhysicalSizeX"]), float(ome["PhysicalSizeY"])]
    resolution, unit = facts["resolution"]
    if facts.get("unit") in ("um", "micron", "\\u00B5m") and unit == tifffile.RESUNIT.NONE:
        return [1 / value for value in resolution]
    return None


def ome_facts(xml: str) -> list[tuple[str, str]]:
    image = next(found for found in ElementTree.fromstring(xml) if found.tag.endswith("Image"))
    attributes = (item for element in image.iter() for item in element.attrib.items())
    return sorted(item for item in attributes if item[0].startswith(OME_FACTS))


def read(path: Path) -> Volume:
    with tifffile.TiffFile(path) as file:
        if link := re.search('MetadataFile="([^"]+tiff?)"', file.ome_metadata or ""):
            return read(path.with_name(link[1]))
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
        if facts.pop("order", None):
            # An output has its pages in ImageJ's own order.
            in_order = Volume(data, axes).along("".join(sorted(axes, key="TZCYXS".index)))
            data, axes = in_order.data, in_order.axes
        steps = spacing(facts)
        if page.bitspersample == 1:
            # A mask becomes a grey ImageJ stack, which has a display range.
            facts, axes = {"colour": (1, ())}, re.sub("[IQ]", "Z", axes)
        widened = {"b1": "u1", "f2": "f4"}.get(data.dtype.str[1:], data.dtype)
        tolerance = JPEG_TOLERANCE if page.compression == JPEG else 0
        is_unsupported = page.compression not in COMPRESSIONS
        return Volume(data.astype(widened), axes, facts, steps, tolerance, is_unsupported)


def slices_in(folder: Path) -> list[Path]:
    """The folder's files in numeric order, if they are one numbered sequence of TIFFs."""
    files = [path for path in folder.iterdir() if is_tiff(path)]
    if len(files) < 2 or len({re.sub(r"\d+", "", path.name) for path in files}) > 1:
        return []
    return sorted(files, key=lambda path: [int(part) for part in re.findall(r"\d+", path.name)])


def read_folder(path: Path) -> Volume:
    slices = slices_in(path)
    first = read(slices[0])
    if "Z" in first.axes:
        return first
    data = np.stack([read(found).data for found in slices])
    return Volume(data, "Z" + first.axes, spacing=first.spacing)


def pages(path: Path) -> Volume:
    """All pages of a file, or of a folder's files by their names, whatever the metadata says."""
    planes = []
    for name in sorted(filter(is_tiff, path.iterdir())) if path.is_dir() else [path]:
        with tifffile.TiffFile(name, is_ome=False, is_scanimage=False) as file:
            for page in file.pages:
                planes.append(page.asarray())
    return Volume(np.stack(planes), "IYX")


def outputs(_: Path) -> dict[str, list[str]]:
    return {f"{it}.tif": ["--compress", it] for it in ("none", "lzw", "deflate", "zstd")}


FILE = Format(is_tiff, read, outputs)
FOLDER = Format(lambda path: path.is_dir() and bool(slices_in(path)), read_folder, outputs)
