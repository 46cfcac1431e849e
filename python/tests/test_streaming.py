"""Inputs and outputs that are only sliced: HDF5, Zarr, Dask and the caller's own."""

import os
import subprocess
import tracemalloc
from pathlib import Path

import dask.array
import h5py
import numpy as np
import pytest
import zarr
from scipy import ndimage as scipy

import volfilter


class Sliced:
    """An array that offers no more than it must, and records how it is sliced."""

    def __init__(self, array, chunks=None):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.chunks, self.keys = chunks, []

    def __getitem__(self, key):
        self.keys.append(key)
        return self.array[key]

    def __setitem__(self, key, value):
        assert value.shape == self[key].shape
        self.array[key] = value

    def planes(self):
        return [(key[-3].start, key[-3].stop) for key in self.keys]


@pytest.mark.parametrize("seed", range(40))
def test_any_chunks_and_budget_give_the_same_voxels(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 3, rng.integers(2)), rng.integers(2, 40), *rng.integers(100, 300, 2))
    array = rng.integers(0, 999, shape).astype(rng.choice(["<u2", ">i4", "f2"]))
    inside = rng.random(shape[-3:]) < 0.9
    chain = f"max --size 3,2,4 --border {rng.choice(['reflect', 'wrap'])}"
    expected = volfilter.run(chain, array, mask=inside)
    input, mask, out = (
        Sliced(it, (*it.shape[:-3], rng.integers(1, 20), 9, 9))
        for it in (array, inside, np.zeros_like(array))
    )
    budget = {"memory": rng.choice([None, "600K", "2M"]), "slab_depth": rng.choice([None, 3, 7])}
    assert volfilter.run(chain, input, out, mask=mask, **budget) is out
    np.testing.assert_array_equal(out.array, expected)


def test_each_layer_of_chunks_is_read_once_and_written_once(stack):
    input, out = Sliced(stack, (5, 8, 8)), Sliced(np.zeros_like(stack), (8, 8, 8))
    volfilter.run("median", input, out, slab_depth=2)
    assert input.planes() == [(0, 5), (5, 10), (10, 12)]
    assert out.planes() == [(0, 8), (8, 12)]


def test_hdf5_streams_to_zarr_within_the_budget(tmp_path):
    planes = np.random.default_rng(0).integers(0, 9, (8, 256, 256), np.uint16)
    shape = (512, 256, 256)
    out = zarr.create_array(tmp_path / "out.zarr", shape=shape, chunks=(16, 128, 256), dtype="u2")
    with h5py.File(tmp_path / "in.h5", "w") as file:
        data = file.create_dataset("data", data=np.tile(planes, (64, 1, 1)), chunks=(128, 64, 64))
        tracemalloc.start()
        assert volfilter.run("min --border wrap", data, out, memory="12M") is out
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 16 << 20  # A quarter of the volume, and one layer of the input's chunks.
    expected = scipy.minimum_filter(planes, 3, mode="wrap")
    np.testing.assert_array_equal(out[...], np.tile(expected, (64, 1, 1)))


def test_an_array_on_disk_may_be_its_own_output(stack, tmp_path):
    expected = scipy.median_filter(stack, 5, mode="wrap")
    stack.tofile(tmp_path / "a.raw")
    for name in ("a.zarr", "b.zarr", "c.zarr"):
        zarr.create_array(tmp_path / name, data=stack, chunks=(1, 20, 24))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"], own, plain = stack, Sliced(stack.copy()), stack.copy()
        in_memory = zarr.create_array({}, data=stack, chunks=(1, 20, 24))
        for input, out in [
            (own, own),
            (Sliced(plain), plain),
            (dask.array.from_zarr(tmp_path / "c.zarr"), zarr.open(tmp_path / "c.zarr")),
            (file["data"], file["/data"]),
            (zarr.open(tmp_path / "a.zarr"), zarr.open(tmp_path / "b.zarr/../a.zarr")),
            (in_memory, zarr.open(in_memory.store)),
            [np.memmap(tmp_path / "a.raw", stack.dtype, shape=stack.shape) for _ in range(2)],
        ]:
            volfilter.run("median --size 5 --border wrap", input, out, slab_depth=1)
            np.testing.assert_array_equal(out[:, :, :], expected)


def test_a_dask_array_is_an_input(stack):
    lazy = dask.array.from_array(stack, chunks=5) // 2
    np.testing.assert_array_equal(volfilter.run("median", lazy), scipy.median_filter(stack // 2, 3))


def test_an_arrays_own_exception_comes_through(stack):
    class Broken(Sliced):
        def __getitem__(self, key):
            if key[0].stop > 6:
                raise ConnectionError("the share is gone")
            return self.array[key]

    for input, out in [(Broken(stack), None), (stack, Broken(stack.copy()))]:
        with pytest.raises(ConnectionError, match="the share is gone"):
            volfilter.run("median", input, out, slab_depth=2)


def test_slices_that_are_not_as_announced_are_refused(stack):
    scaled, short = Sliced(stack / 2), Sliced(stack[:, :9])
    scaled.dtype, short.shape = stack.dtype, stack.shape
    with pytest.raises(TypeError, match="says that it is uint16, but its slices are float64"):
        volfilter.run("median", scaled)
    with pytest.raises(ValueError, match="a slice of the input has the shape"):
        volfilter.run("median", short)


@pytest.mark.filterwarnings("ignore::volfilter.Note")
@pytest.mark.parametrize(
    ("chain", "options"),
    [
        ("median --size 3,3,5 --border wrap | dog --sigma 1", []),
        ("median | threshold --above otsu", ["--freeze"]),
    ],
)
def test_the_dask_example_equals_a_single_run(python, stack, tmp_path, chain, options):
    zarr.create_array(tmp_path / "in.zarr", data=stack, chunks=(5, 8, 8))
    example = Path(__file__).parents[2] / "examples/dask_cluster.py"
    python(example, *options, chain, "in.zarr", "out.zarr")
    result = zarr.open_array(tmp_path / "out.zarr")[...]
    np.testing.assert_array_equal(result, volfilter.run(chain, stack), strict=True)


@pytest.mark.parametrize("call", [volfilter.devices, lambda: volfilter.stats(np.eye(3))])
def test_a_child_process_gets_the_whole_list_of_drivers(monkeypatch, call):
    monkeypatch.setenv("OCL_ICD_FILENAMES", "first.so:second.so")
    # NVIDIA's loader leaves it so.
    os.putenv("OCL_ICD_FILENAMES", "first.so")
    call()
    assert subprocess.check_output(["printenv", "OCL_ICD_FILENAMES"]) == b"first.so:second.so\n"
