"""`run`, `stats`, `info`, `devices` and the command: results, errors and warnings."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import dask.array
import h5py
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from scipy import ndimage as scipy
from skimage.filters import threshold_otsu

import volfilter

ROOT = Path(__file__).resolve().parents[2]


def test_sizes_are_x_y_z_and_other_axes_are_filtered_apart(stack):
    series = np.stack([stack, stack[::-1], stack // 2] * 2).reshape(2, 3, *stack.shape)
    expected = scipy.median_filter(series, (1, 1, 3, 5, 7))
    np.testing.assert_array_equal(
        volfilter.run("median --size 7,5,3", series), expected, strict=True
    )
    row = volfilter.run("median --size 5,1,1", [10, 21, 90, 40, 51])
    assert row.tolist() == [21, 21, 40, 51, 51]


def test_a_chain_may_be_a_spec(stack):
    kernel = np.arange(8.0).reshape(2, 2, 2)
    result = volfilter.run([{"filter": "convolve", "kernel": kernel}, "max"], stack)
    np.testing.assert_array_equal(
        result, scipy.maximum_filter(scipy.convolve(stack * 1.0, kernel), 3)
    )


def test_types(stack):
    assert volfilter.run("dog --sigma 1", stack).dtype == np.float32
    assert volfilter.run("min", stack > 9).dtype == bool
    for type, dtype in [("f64", "f8"), ("int32", "i4"), (np.float32, "f4"), (np.dtype("u8"), "u8")]:
        assert volfilter.run("min", stack, type=type).dtype == dtype
    assert volfilter.run("min", stack % 9, type="u8").dtype == np.uint8
    flags = volfilter.run("threshold --above 2500", stack, np.empty(stack.shape, bool))
    np.testing.assert_array_equal(flags, stack > 2500)
    mean = volfilter.run("mean", stack, np.empty(stack.shape, "f4"))
    np.testing.assert_allclose(mean, scipy.uniform_filter(stack * 1.0), rtol=1e-5)


def test_options_that_change_the_shape(stack):
    binned = stack.reshape(6, 2, 10, 2, 12, 2).max(axis=(1, 3, 5))
    np.testing.assert_array_equal(volfilter.run("bin --factor 2 --by max", stack), binned)
    part = volfilter.run("median", stack, crop="1:9,:,4:6")
    np.testing.assert_array_equal(part, scipy.median_filter(stack, 3)[4:6, :, 1:9])
    np.testing.assert_array_equal(volfilter.run("median", stack, crop=np.s_[1:9, :, 4:6]), part)


@pytest.mark.parametrize(
    ("shape", "binned"), [((0, 4, 6), (0, 2, 3)), ((0, 2, 4, 6), (0, 1, 2, 3))]
)
def test_an_empty_array_gives_an_empty_one(shape, binned):
    result = volfilter.run("dog --sigma 1 | bin --factor 2", np.zeros(shape, "u2"))
    assert (result.shape, result.dtype) == (binned, np.float32)
    with pytest.raises(ValueError, match="medain"):
        volfilter.run("medain", np.zeros(shape))


def test_files_and_arrays_mix(sample, tmp_path):
    voxels = tifffile.imread(sample)
    mask = voxels > np.median(voxels)
    tifffile.imwrite(tmp_path / "mask.tif", mask.astype("u1"))
    expected = volfilter.run("median --size 5", voxels, mask=mask)
    np.testing.assert_array_equal(expected[~mask], voxels[~mask])
    assert (expected != volfilter.run("median --size 5", voxels))[mask].any()
    for input in (sample, str(sample), bytes(sample), voxels):
        for given in (mask, tmp_path / "mask.tif"):
            np.testing.assert_array_equal(
                volfilter.run("median --size 5", input, mask=given), expected
            )
            out = tmp_path / "out.tif"
            assert volfilter.run("median --size 5", input, out, mask=given, force=True) is out
            np.testing.assert_array_equal(tifffile.imread(out), expected)


def test_a_files_channels_and_times_come_first(stack, tmp_path):
    path, series = tmp_path / "series.tif", np.stack([stack + it for it in range(6)])
    series = series.reshape(3, 2, *stack.shape)
    tifffile.imwrite(path, series.swapaxes(1, 2), imagej=True, metadata={"axes": "TZCYX"})
    for options, expected in [
        ({}, series),
        ({"channel": 1}, series[:, 1]),
        ({"time": 2}, series[2]),
        ({"time": "1:", "channel": [1, 0]}, series[1:, ::-1]),
        ({"time": 0, "channel": 0}, series[0, 0]),
    ]:
        np.testing.assert_array_equal(
            volfilter.run("convert", path, **options), expected, strict=True
        )
    tifffile.imwrite(path, stack[0])
    np.testing.assert_array_equal(volfilter.run("convert", path), stack[0], strict=True)


def test_voxel_size_converts_lengths_and_is_recorded(stack, tmp_path):
    out = volfilter.run("min --radius 1um", stack, tmp_path / "out.tif", voxel_size="0.5,0.5,1um")
    np.testing.assert_array_equal(tifffile.imread(out), scipy.minimum_filter(stack, (3, 5, 5)))
    assert volfilter.info(out)["spacing"] == [0.5, 0.5, 1]


def test_voxel_size_takes_numbers(stack, tmp_path):
    scan = volfilter.run("convert", stack, tmp_path / "scan.nii", voxel_size="1mm")
    for input, size, expected in [
        (stack, (0.5, 0.25, 2), ([0.5, 0.25, 2], "um")),
        (stack, np.array([0.5, 0.25, 2], "f4"), ([0.5, 0.25, 2], "um")),
        (stack, 4, ([4, 4, 4], "um")),
        (stack, (0.5, 0.25, 2, "mm"), ([0.5, 0.25, 2], "mm")),
        (stack, (0.5, 0.25, "2mm"), ([0.5, 0.25, 2], "mm")),
        (scan, (0.5, 0.25, 2), ([0.5, 0.25, 2], "mm")),
    ]:
        out = volfilter.run("convert", input, tmp_path / "out.nii", voxel_size=size, force=True)
        found = volfilter.info(out)
        assert (found["spacing"], found["unit"]) == expected


@pytest.mark.filterwarnings("ignore:.*otsu is")
def test_a_report_has_the_measured_levels(stack):
    channels, report = np.stack([stack, stack // 2]), {"stale": 1}
    mask = volfilter.run("threshold --above otsu", channels, report=report)
    assert report["levels"][0]["values"] == [threshold_otsu(it) for it in channels]
    assert report["marked"] == mask.sum() and "stale" not in report
    table = volfilter.objects("threshold --above otsu", stack, report=report)
    assert report["levels"][0]["values"] == [threshold_otsu(stack)]
    assert report["objects"] == len(table["label"])


def test_the_functions_return_what_the_command_prints(python, sample):
    def printed(*words):
        return json.loads(python("-m", "volfilter", *words, "--json"))

    assert volfilter.info(sample) == printed("info", sample)
    assert volfilter.devices() == printed("devices")
    assert volfilter.stats(sample) == printed("stats", sample)
    assert volfilter.stats(tifffile.imread(sample)) == volfilter.stats(sample)


def test_stats_takes_a_mask(stack):
    found = volfilter.stats(stack, mask=stack > 4000)["channels"][0]
    assert (found["count"], found["min"]) == ((stack > 4000).sum(), stack[stack > 4000].min())


def test_the_command_filters_and_fails_as_the_binary_does(python, sample, tmp_path):
    python("-m", "volfilter", "median", "--size", "7", sample, "command.tif")
    out = volfilter.run("median --size 7", sample, tmp_path / "out.tif")
    assert out.read_bytes() == (tmp_path / "command.tif").read_bytes()
    assert python("-m", "volfilter", "--version") == f"volfilter {volfilter.__version__}\n"
    assert "Usage: volfilter median" in python("-m", "volfilter", "median", "-h")
    refusal = python("-m", "volfilter", "median", "--sise", status=2)
    assert refusal == "volfilter: error: unknown option '--sise'; did you mean '--size'?\n"
    assert "--force" in python("-m", "volfilter", "min", sample, "out.tif", status=1)
    python("-c", "import sys, volfilter.__main__; assert 'numpy' not in sys.modules")


@pytest.mark.parametrize(
    ("chain", "options", "kind", "message"),
    [
        ("medain", {}, ValueError, "did you mean 'median'"),
        ("median --size 0", {}, ValueError, "window is empty"),
        ("median --fill 1", {}, ValueError, "--fill has no effect without --border constant"),
        ("min --radius 1um", {}, ValueError, "voxel_size="),
        ("median", {"size": 3}, TypeError, "'size'.*into the chain"),
        ("median", {"dry_run": True}, TypeError, "'dry_run'"),
        ("median", {"memory": "lots"}, ValueError, "'lots' for 'memory='.*500M"),
        ("median", {"axes": "zyx", "crop": "--force"}, ValueError, "'--force' for 'crop='"),
        ("median", {"crop": ":,:,1:", "z_range": "1:"}, ValueError, "crop= and z_range= both"),
        ("median", {"memory": 100}, ValueError, "raise memory="),
        ("median", {"device": 0}, ValueError, "device="),
        ("median", {"report": "report.json"}, TypeError, "report= must be a dict"),
        ("median", {"voxel_size": (1, 2)}, ValueError, "three in x,y,z order"),
        ("median", {"voxel_size": (1, np.nan, 2)}, ValueError, "not a number|unknown unit"),
        ("median", {"threads": 0}, ValueError, "threads="),
        ("median", {"type": "u12"}, ValueError, "unknown type"),
        ("median", {"type": "f32", "out": np.empty((12, 20, 24))}, ValueError, "holds f64"),
        ("median", {"out": [1]}, TypeError, "out must be"),
        ("median", {"out": np.empty((12, 20, 24), complex)}, TypeError, "out is complex128"),
        ("median", {"mask": np.ones((24, 20, 12))}, ValueError, r"must have \(12, 20, 24\)"),
        ("median", {"device": "opencl:99"}, RuntimeError, 'use device="cpu"'),
        ("convolve --kernel [1]", {"mask": np.ones((12, 20, 24))}, ValueError, "refuses mask="),
    ],
)
def test_mistakes_are_told_in_pythons_words(stack, chain, options, kind, message):
    with pytest.raises(kind, match=message) as caught:
        volfilter.run(chain, stack, **options)
    assert type(caught.value) is kind
    assert "`" not in str(caught.value)


def test_inputs_that_are_no_numbers_are_refused(stack):
    for input, cause in [
        (stack * 1j, "is complex128"),
        (np.array(["a"]), "is <U1"),
        (None, "must be a path or an array of numbers, not .*NoneType"),
        ({"a": 1}, "must be a path or an array of numbers, not .*dict"),
    ]:
        with pytest.raises(TypeError, match=f"the input {cause}"):
            volfilter.run("median", input)
    with pytest.raises(TypeError, match="the chain comes first"):
        volfilter.run(stack, "median")


def test_file_errors_are_os_errors(sample, tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        volfilter.info(tmp_path / "none.tif")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, str(tmp_path / "none.tif"))
    (tmp_path / "cut.tif").write_bytes(sample.read_bytes()[:999])
    with pytest.raises(OSError, match="cut.tif"):
        volfilter.run("min", tmp_path / "cut.tif")
    copy = Path(shutil.copy(sample, tmp_path))
    with pytest.raises(FileExistsError, match="use force=True"):
        volfilter.run("min", sample, copy)
    with pytest.raises((OSError, ValueError), match="input"):
        volfilter.run("min", copy, copy, force=True)
    assert copy.read_bytes() == sample.read_bytes()


def test_no_file_that_is_read_is_replaced(stack, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", stack)
    kernel = tmp_path / "kernel.tif"
    tifffile.imwrite(kernel, np.ones((5, 5, 5), "f4"))
    mapped = tifffile.memmap(tmp_path / "in.tif", mode="r")
    stored = zarr.create_array(tmp_path / "in.zarr", data=stack)
    before = {it: it.read_bytes() for it in tmp_path.rglob("*") if it.is_file()}
    for chain, input, mask, out in [
        ("min", mapped[2:], None, "in.tif"),
        ("min", stored, None, "in.zarr"),
        ("min", stack, stored, "in.zarr"),
        ("min", dask.array.from_zarr(stored)[1:], None, "in.zarr"),
        ("min", xarray.DataArray(mapped), None, "in.tif"),
        ([{"filter": "convolve", "kernel": kernel}], stack, None, "kernel.tif"),
    ]:
        with pytest.raises(OSError, match="never overwritten"):
            volfilter.run(chain, input, tmp_path / out, mask=mask, force=True)
    assert before == {it: it.read_bytes() for it in tmp_path.rglob("*") if it.is_file()}


def test_an_hdf5_file_that_is_read_is_not_replaced(stack, tmp_path):
    with h5py.File(tmp_path / "scan", "w") as file:
        file["data"] = stack
        for input in (file["data"], dask.array.from_array(file["data"])):
            with pytest.raises(OSError, match="never overwritten"):
                volfilter.run("min", input, tmp_path / "scan", force=True, format="tiff")
            volfilter.run("min", input, tmp_path / "other.tif", force=True)
    assert h5py.is_hdf5(tmp_path / "scan")


def test_an_array_is_not_written_under_a_name_that_tells_no_format(stack, tmp_path):
    for name, cause in [
        ("out.npy", "the name tells no format.* or give format="),
        ("out.h5", "the name means HDF5, which is not written.* out=h5_dataset"),
    ]:
        with pytest.raises(ValueError, match=cause):
            volfilter.run("min", stack, tmp_path / name)
    assert list(tmp_path.iterdir()) == []
    for name, options in [("out.raw", {}), ("out.bin", {"format": "raw"})]:
        out = volfilter.run("convert", stack, tmp_path / name, **options)
        assert out.read_bytes() == stack.tobytes()


def test_an_arrays_other_axes_are_written_as_channels(stack, tmp_path):
    series = np.stack([stack + it for it in range(6)]).reshape(2, 3, *stack.shape)
    out = volfilter.run("convert", series, tmp_path / "out.tif")
    assert volfilter.info(out)["axes"] == "czyx"
    np.testing.assert_array_equal(tifffile.imread(out), series.reshape(6, *stack.shape))


def test_a_zarr_output_has_zstd_unless_told_otherwise(stack, tmp_path):
    for options, codecs in [({}, ["ZstdCodec"]), ({"compress": "none"}, [])]:
        out = volfilter.run("convert", stack, tmp_path / "out.zarr", force=True, **options)
        written = zarr.open_array(out / "0", mode="r")
        assert [type(it).__name__ for it in written.compressors] == codecs
        np.testing.assert_array_equal(written[...], stack, strict=True)


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
def test_the_command_keeps_its_messages_out_of_files_when_streams_are_closed(sample, tmp_path):
    script = '"$0" -m volfilter -v threshold --above otsu "$1" out.tif <&- >&- 2>&-'
    subprocess.run(["sh", "-c", script, sys.executable, sample], cwd=tmp_path, check=True)
    with pytest.warns(volfilter.Note):
        expected = volfilter.run("threshold --above otsu", sample, tmp_path / "expected.tif")
    assert (tmp_path / "out.tif").read_bytes() == expected.read_bytes()


def test_notes_are_warnings_at_the_callers_line(stack):
    level = threshold_otsu(stack)
    for chain, input, message in [
        ("threshold --above otsu", stack, f"--above otsu is {level}$"),
        ("min --type u8", stack, 'clipped .* type="f32" would keep them'),
        ("min", stack[0], "in 2D; use a flat window, as in --size 5,5,1"),
    ]:
        with pytest.warns(volfilter.Note, match=message) as notes:
            volfilter.run(chain, input)
        assert [note.filename for note in notes] == [__file__]


def test_progress_counts_up_to_the_total(stack):
    calls = []
    volfilter.run("min", stack, slab_depth=4, progress=lambda *counts: calls.append(counts))
    assert calls == [(it * stack[:4].size, stack.size) for it in range(4)]


def test_the_device_comes_from_the_environment(stack, monkeypatch):
    monkeypatch.setenv("VOLFILTER_DEVICE", "opencl:99")
    with pytest.raises(RuntimeError, match="opencl:99"):
        volfilter.ndimage.median_filter(stack, 3)
    assert volfilter.run("min", stack, device="cpu").shape == stack.shape


def test_the_examples_in_the_documents_run(python, sample, tmp_path):
    shutil.copy(sample, tmp_path / "in.tif")
    pages = [(ROOT / name).read_text() for name in ("README.md", "docs/python.md")]
    blocks = [block for page in pages for block in re.findall("```python\n(.*?)```", page, re.S)]
    assert len(blocks) >= 3
    given = """
import h5py, tifffile
stack = tifffile.imread("in.tif")
with h5py.File("scan.h5", "w") as file:
    file["exchange/data"] = stack
"""
    python("-c", given + "\n".join(blocks))


def test_what_would_be_misread_is_refused(stack):
    for group in ({}, {"data": stack}, object()):
        with pytest.raises(TypeError, match="must be a path or an array"):
            volfilter.run("median", group)
    with pytest.raises(ValueError, match="is for files"):
        volfilter.run("median", stack, time="0:1")
    for axes in ("yx", "zzx", "zyk", "xyy"):
        with pytest.raises(ValueError, match="axes="):
            volfilter.run("median", stack, axes=axes)
