"""Zarr, through zarr-python. ome-zarr-models and ngff-zarr validate what is OME-Zarr."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import ngff_zarr
import numpy as np
import zarr
from ome_zarr_models import open_ome_zarr

from .volume import Format, Mismatch, Volume, ending_in

MICROMETRES = {"angstrom": 1e-4, "nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3}


def ome_of(group: Any) -> Any:
    """Version 0.5 keeps OME's attributes under a key."""
    return group.attrs.get("ome", dict(group.attrs))


def transform(image: Any, level: int = 0) -> tuple[list[float], list[float]]:
    """A level's scale and translation, with those that all levels share."""
    scale, shift = np.ones(len(image["axes"])), np.zeros(len(image["axes"]))
    key = "coordinateTransformations"
    for step in image["datasets"][level].get(key, []) + image.get(key, []):
        factor = step.get("scale", 1)
        scale, shift = scale * factor, shift * factor + step.get("translation", 0)
    return scale.tolist(), shift.tolist()


def read(path: Path) -> Volume:
    node: Any = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return Volume(np.asarray(node), ("Q" * node.ndim + "ZYX")[-node.ndim :])
    ome = ome_of(node)
    if "multiscales" not in ome:
        # bioformats2raw numbers a file's series.
        return read(path / "0")
    image = ome["multiscales"][0]
    axes, channels = image["axes"], ome.get("omero", {}).get("channels", [])
    facts = {
        "axes": [(it["name"], it["type"], it.get("unit")) for it in axes],
        "transform": transform(image),
        "channels": [(it.get("label"), it["color"].upper()) for it in channels],
        "levels": len(image["datasets"]),
    }
    steps = zip(axes, transform(image)[0], strict=True)
    lengths = [it * MICROMETRES.get(axis.get("unit"), np.nan) for axis, it in steps]
    letters = "".join(it["name"] for it in axes).upper()
    spacing = [lengths[letters.index(it)] for it in "XYZ" if it in letters]
    return Volume(np.asarray(node[image["datasets"][0]["path"]]), letters, facts, spacing)


def validate(path: Path) -> None:
    if (path / "labels").is_dir():
        # They are copies of the input's labels, which may not be valid themselves.
        with tempfile.TemporaryDirectory() as folder:
            image = Path(folder, path.name)
            shutil.copytree(path, image, ignore=shutil.ignore_patterns("labels"))
            validate(image)
        return
    node: Any = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return
    image = ome_of(node)["multiscales"][0]
    # The validator of ngff-zarr 0.50 crashes on any transformation that all levels share.
    is_strict = "coordinateTransformations" not in image
    try:
        open_ome_zarr(node)
        levels = ngff_zarr.from_ngff_zarr(str(path), validate=is_strict).images
    except Exception as error:  # noqa: BLE001 (the validators raise all kinds)
        raise Mismatch(f"{error!r} for {json.dumps(dict(node.attrs))}") from None
    for level, dataset in zip(levels, image["datasets"], strict=True):
        np.testing.assert_array_equal(level.data, node[dataset["path"]])


def outputs(path: Path) -> dict[str, list[str]]:
    return {f"v{it}-{path.name}": ["--zarr-version", it] for it in "23"}


STORE = Format(ending_in(".zarr"), read, outputs, validate)
