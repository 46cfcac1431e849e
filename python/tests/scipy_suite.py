"""Runs the installed SciPy's own tests of the functions of `volfilter.ndimage` on ours.

It fails unless the tests that do not pass are just those in `scipy_differences.tsv`, which gives
for each test how many of its cases fail, and why. Further arguments go to pytest.
"""

import functools
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
import scipy.ndimage
from scipy._lib._array_api import xp_capabilities_table

from volfilter import ndimage
from volfilter.ndimage import _fallback

HERE = Path(__file__).parent
FILES = ["test_filters.py", "test_morphology.py", "test_measurements.py"]
CHOSEN = re.compile(r"test_filters.py::(?!TestVectorized)|test_morphology.py|label")
# The reasons that a failure itself shows.
SIGNS = {
    r"NotImplementedError: .* is complex": "complex types",
    r"NotImplementedError: the structure is not flat": "a `structure` that is not flat",
    r"NotImplementedError: a window spans": "a window over four axes",
    r"NotImplementedError: a (window|radius) is \d+": "a window past the limit",
}


class Swap:
    """A plugin that puts our functions in the place of SciPy's, and records how they fare."""

    def __init__(self):
        self.calls, self.passed, self.failed = 0, 0, []
        # These count the calls that went back to SciPy, and the passing tests that made one.
        self.declined, self.passed_in_scipy = 0, 0
        self.originals = dict(vars(scipy.ndimage))
        _fallback.in_scipy = self.original
        for name in ndimage.__all__:
            ours = self.counted(getattr(ndimage, name))
            xp_capabilities_table[ours] = xp_capabilities_table[getattr(scipy.ndimage, name)]
            setattr(scipy.ndimage, name, ours)

    def original(self, name):
        self.declined += 1
        return self.originals[name]

    def counted(self, function):
        @functools.wraps(function)
        def call(*arguments, **keywords):
            self.calls += 1
            return function(*arguments, **keywords)

        return call

    def pytest_collection_modifyitems(self, items):
        """Leaves out, to save time, the tests of other functions."""
        items[:] = [item for item in items if CHOSEN.search(item.nodeid)]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        calls, test = self.calls, item.nodeid.split("::", 1)[1].partition("[")[0]
        declined = self.declined
        try:
            yield
        except (Exception, pytest.fail.Exception) as error:
            self.failed.append((test, f"{type(error).__name__}: {error}"))
        else:
            self.passed += self.calls > calls
            self.passed_in_scipy += self.declined > declined


def main():
    lines = (HERE / "scipy_differences.tsv").read_text().splitlines()[1:]
    listed = Counter({(test, why): int(n) for test, n, why in (it.split("\t") for it in lines)})
    manual = (HERE.parents[1] / "docs/python.md").read_text()
    undocumented = {why for _, why in listed if f"| {why} |" not in manual}
    others = {test: why for test, why in listed if why not in SIGNS.values()}

    swap, tests = Swap(), Path(scipy.ndimage.__file__).parent / "tests"
    with tempfile.NamedTemporaryFile(suffix=".ini") as no_settings:
        options = ["-qq", "-c", no_settings.name, "-p", "no:cacheprovider", "--disable-warnings"]
        files = [str(tests / name) for name in FILES]
        status = pytest.main([*options, f"--rootdir={tests}", *files, *sys.argv[1:]], [swap])

    found, examples = Counter(), {}
    for test, error in swap.failed:
        signs = (why for sign, why in SIGNS.items() if re.match(sign, error))
        why = next(
            signs, others.get(test, "?") if re.match("AssertionError|Failed", error) else "?"
        )
        found[test, why] += 1
        examples[test, why] = error
    wrong = sorted(key for key in found | listed if found[key] != listed[key])
    for key in wrong:
        print(f"{key[0]}\t{found[key]}\t{key[1]}\t(listed: {listed[key]})")
        if key[1] == "?":
            print("   ", examples[key][:600].replace("\n", "\n    "))
    for why in undocumented:
        print(f"docs/python.md does not give the reason: {why}")
    print(f"SciPy {scipy.__version__}: {swap.passed} of {swap.passed + len(swap.failed)} pass")
    print(f"{swap.passed_in_scipy:5} of those that pass hand a call to SciPy")
    for why, count in Counter(why for _, why in found.elements()).most_common():
        print(f"{count:5} {why}")
    return 1 if status or wrong or undocumented or not swap.passed else 0


if __name__ == "__main__":
    sys.exit(main())
