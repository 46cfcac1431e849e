"""The right answers for samples whose axes or spacing the reference readers do not know."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from . import tiff
from .volume import Spacing, Volume


@dataclass
class Answer:
    # The axes through which the first pages run, slowest first. None leaves them to tifffile.
    stack: dict[str, int] | None = None
    spacing: Spacing | None = None
    # With these it is read. Without them, it is refused and `info` names them.
    options: list[str] = field(default_factory=list)
    # It must be refused, with these words.
    refusal: str | None = None
    # The letters for the axes of tifffile's array, where the file names none.
    axes: str | None = None

    def volume(self, path: Path) -> Volume:
        if self.stack is None:
            described = tiff.read(path)
            return Volume(described.data, self.axes or described.axes, spacing=self.spacing)
        data, shape = tiff.pages(path).data, list(self.stack.values())
        data = data[: int(np.prod(shape))].reshape(*shape, *data.shape[1:])
        return Volume(data, "".join(self.stack) + "YX", spacing=self.spacing)


SLICES_AS_COLOURS = Answer(axes="ZYX", options=["--axes", "zyx"])
ANSWERS = {
    "awkward/appended.tif": Answer({"Z": 15}, options=["--axes", "z=15,y,x"]),
    "awkward/count_too_high.tif": Answer({"Z": 5}, options=["--axes", "z=5,y,x"]),
    "awkward/decimal_positions": Answer({"Z": 6}),
    "awkward/fei_slices": Answer({"Z": 5}, [4, 4, None]),
    "awkward/imagej_um_and_cm.tif": Answer(spacing=[0.5, 0.5, 2]),
    "awkward/qptiff_bands.tif": Answer({"C": 4}),
    "awkward/scanimage_two_channels.tif": Answer({"Z": 5, "C": 2}, [None, None, 2]),
    "awkward/short_order.ome.tif": Answer({"Z": 5}),
    "awkward/slices_and_channels": Answer({"Z": 5, "C": 2}),
    "awkward/stopped_early.ome.tif": Answer({"T": 2, "Z": 5}),
    "awkward/three_channels": Answer({"C": 3}),
    "awkward/two_cameras.ome.tif": Answer({"C": 2}, options=["--axes", "c=2,y,x"]),
    "files/appended.tif": Answer({"Z": 5}),
    "files/three_planes.tif": SLICES_AS_COLOURS,
    "files/unnamed.tif": Answer(axes="TZYX", options=["--axes", "tzyx"]),
    "made/default_z3.tif": SLICES_AS_COLOURS,
    "made/default_z4.tif": SLICES_AS_COLOURS,
    "microscopes/cifti.dconn.nii": Answer(refusal="surface"),
    "microscopes/metamorph_scifio.stk": Answer(spacing=[3.62606, 3.62606, 10]),
    "microscopes/metaxpress.tif": Answer(spacing=[1.3668, 1.3668]),
    "microscopes/ndtiff_tc.tif": Answer({"T": 5, "C": 2}, [1, 1]),
    "microscopes/yokogawa_2ch": Answer({"C": 2, "Z": 4}),
}


def answer_for(path: Path) -> Answer | None:
    return ANSWERS.get("/".join(path.absolute().parts[-2:]))
