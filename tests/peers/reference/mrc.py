"""MRC, through mrcfile."""

import io
from pathlib import Path

import mrcfile
import numpy as np

from .volume import MICROMETRES, Format, Mismatch, Volume, ending_in

NAMES = ("mrc", "mrcs", "map", "rec", "st", "ccp4")
ENDINGS = [f".{it}{gz}" for it in NAMES for gz in ("", ".gz")]


def read(path: Path) -> Volume:
    with mrcfile.open(path) as file:
        kept = "nxstart nystart nzstart mx my mz cella cellb mapc mapr maps ispg origin"
        facts = {name: file.header[name].tolist() for name in kept.split()}
        facts |= {"labels": file.get_labels(), "extended": file.extended_header.tobytes()}
        data = file.data.astype("f4" if file.header.mode == 12 else file.data.dtype)
        steps, is_stack = file.voxel_size.tolist(), file.is_image_stack() and facts["mz"] == 1
    spacing = [abs(step) * MICROMETRES["A"] or None for step in steps]
    axes = "TYX" if is_stack else "".join("XYZ"[facts[it] - 1] for it in ("maps", "mapr", "mapc"))
    return Volume(data, f"Q{axes}"[-data.ndim :], facts, spacing)


def validate(path: Path) -> None:
    complaints = io.StringIO()
    if not mrcfile.validate(path, print_file=complaints):
        raise Mismatch(complaints.getvalue())
    # mrcfile lets unknown statistics pass, and a mean or an RMS that is off by 1%.
    with mrcfile.open(path) as file:
        data, stated = (
            file.data.astype("f8"),
            file.header[["dmin", "dmax", "dmean", "rms"]].tolist(),
        )
    if np.isfinite(data).all():
        true = [data.min(), data.max(), data.mean(), data.std()]
        if not np.allclose(stated, true, rtol=1e-6, atol=1e-9 * np.abs(data).max()):
            raise Mismatch(f"the statistics are {stated}, not {true}")


FILE = Format(ending_in(*ENDINGS), read, validate=validate)
