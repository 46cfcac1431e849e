"""The GIL, Ctrl-C, threads and forks."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import ndimage as scipy

import volfilter

# On `endless`, this is one slab that takes many minutes on one thread.
SLOW = "median --shape ball --radius 8 --repeat 100"
# And this takes minutes for one tile.
WIDE = "nlmeans --search 63 --patch 15 --noise 1"
unix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell starts background jobs with SIGINT ignored, and Python would leave it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def endless():
    return np.random.default_rng(0).random((32, 500, 500), np.float32)


@unix
@pytest.mark.parametrize("chain", [SLOW, SLOW + " | threshold --above otsu", WIDE])
def test_other_threads_run_meanwhile_and_ctrl_c_stops_it_within_a_slab(chain, stack, tmp_path):
    input, sent = endless(), []

    def interrupt():
        # This thread gets here only if the filter has released the GIL.
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    timer = threading.Timer(1, interrupt)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        volfilter.run(chain, input, tmp_path / "out.tif", device="cpu", threads=1, slab_depth=32)
    # The benchmark has the real time; this only tells a stop from a run to the end of the slab.
    assert time.monotonic() - sent[0] < 30
    assert list(tmp_path.iterdir()) == []
    result = volfilter.run("median", stack, device="cpu", threads=1, slab_depth=32)
    np.testing.assert_array_equal(result, scipy.median_filter(stack, 3))


@unix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_and_leaves_no_file(number, tmp_path):
    volfilter.run("convert", endless(), tmp_path / "in.tif")
    words = [sys.executable, "-m", "volfilter", *SLOW.split(), "--device=cpu", "in.tif", "out.tif"]
    with subprocess.Popen(words, cwd=tmp_path) as command:
        try:
            while len(list(tmp_path.iterdir())) == 1 and command.poll() is None:
                time.sleep(0.01)
            command.send_signal(number)
            assert command.wait(60) == 130
        finally:
            command.kill()
    assert [it.name for it in tmp_path.iterdir()] == ["in.tif"]


def test_an_exception_in_progress_cancels_the_job(stack, tmp_path):
    def give_up(done, total):
        if done == total:
            raise LookupError("enough")

    with pytest.raises(LookupError, match="enough"):
        volfilter.run("min", stack, tmp_path / "out.tif", progress=give_up)
    assert list(tmp_path.iterdir()) == []


def test_threads_may_call_at_once(stack):
    sizes = [2, 3, 4, 5] * 8
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda size: volfilter.ndimage.median_filter(stack, size), sizes))
    expected = {size: scipy.median_filter(stack, size) for size in set(sizes)}
    for size, result in zip(sizes, results, strict=True):
        np.testing.assert_array_equal(result, expected[size])


def test_an_input_is_sliced_on_the_calling_thread_and_may_filter_too(stack):
    class Lazy:
        shape, dtype = stack.shape, stack.dtype

        def __getitem__(self, key):
            assert threading.current_thread() is threading.main_thread()
            return volfilter.run("min", stack, slab_depth=2)[key]

    result = volfilter.run("max", Lazy(), slab_depth=2)
    np.testing.assert_array_equal(result, scipy.grey_opening(stack, 3))


DAEMON = f"""
import atexit, threading
import numpy as np

atexit.register(lambda: print(volfilter.run("max", np.arange(3))))
import volfilter

started, stack = threading.Event(), np.zeros((32, 500, 500), "f4") + np.arange(500, dtype="f4")
keywords = dict(device="cpu", progress=lambda done, total: started.set())
job = "{SLOW}", stack, "out.tif"
threading.Thread(target=volfilter.run, args=job, kwargs=keywords, daemon=True).start()
started.wait()
"""


def test_an_exit_ends_the_call_of_a_daemon_thread(python, tmp_path):
    assert python("-c", DAEMON) == "[1 2 2]\n"
    assert list(tmp_path.iterdir()) == []


FORKS = """
import multiprocessing, sys, tempfile
import numpy as np
import volfilter

stack = np.random.default_rng(0).random((40, 64, 64), np.float32)

def work(device):
    try:
        path = volfilter.run("convert", stack, tempfile.mkdtemp(dir=".") + "/in.zarr")
        return volfilter.run("median", path, mask=stack.round(), device=device).tobytes()
    except RuntimeError as error:
        return str(error)

expected = work(sys.argv[1])
assert isinstance(expected, bytes), expected
with multiprocessing.get_context("fork").Pool(2) as pool:
    *results, last = pool.map_async(work, ["cpu", "auto", "cpu", sys.argv[1]]).get(120)
assert results == [expected] * 3 and work("cpu") == expected
print("the same" if last == expected else last)
"""


@unix
def test_workers_may_be_forked_after_a_call(python):
    assert python("-c", FORKS, "cpu") == "the same\n"


@unix
def test_a_worker_that_is_forked_after_opencl_was_used_keeps_off_it(python):
    if len(volfilter.devices()) == 1 and not os.environ.get("VOLFILTER_REQUIRE_OPENCL"):
        pytest.skip("there is no OpenCL device")
    assert "does not survive a fork" in python("-c", FORKS, "opencl")


FORKS_MEANWHILE = """
import os, signal, threading, time, numpy, volfilter
small, large = numpy.zeros((4, 4, 4), "f4"), numpy.zeros((256, 256, 256), "f4")
volfilter.run("median", small)
# This job is long enough for `auto` to load the drivers.
threading.Thread(target=volfilter.run, args=("median --size 15", large), daemon=True).start()
children = []
for _ in range(12):
    time.sleep(0.004)
    children.append(os.fork())
    if children[-1] == 0:
        signal.alarm(30)
        volfilter.run("median", small)
        os._exit(0)
print(sum(os.waitpid(child, 0)[1] == 0 for child in children), flush=True)
os._exit(0)
"""


@unix
def test_a_worker_may_be_forked_while_another_thread_chooses_its_device(python):
    assert python("-W", "ignore", "-c", FORKS_MEANWHILE) == "12\n"
