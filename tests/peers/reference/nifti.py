"""NIfTI and Analyze, through nibabel."""

import gzip
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from .volume import Format, Volume, ending_in


def read(path: Path) -> Volume:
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
    volume = Volume(data, axes, {"header": header.binaryblock, "extensions": extensions})
    if isinstance(header, nib.Nifti1Header) and header.get_xyzt_units()[0] == "mm":
        volume.spacing = [1e3 * step for step in header.get_zooms()[:3]]
    return volume


FILE = Format(ending_in(".nii", ".nii.gz", ".hdr", ".img"), read)
