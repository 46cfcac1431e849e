"""Holds volfilter against the reference readers and SciPy on every volume under a folder.

Each is filtered with `median --size 3`. The output must equal SciPy's answer on what the readers
give, and must open in them with the input's axes, spacing and header. `info` must agree with them,
or with reference/answers.py where they do not know. A file may be refused only if the readers fail
on it too, or for a compression that docs/files.md lists as unsupported. A further format is a
module in reference/ and an entry of FORMATS. Needs what .ci/requirements.txt lists.
"""

import argparse
import json
import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from reference import mrc, nifti, tiff, viewers, zarr
from reference.answers import Answer, answer_for
from reference.volume import Format, Mismatch, Volume, compare, compare_description, median

FORMATS = [zarr.STORE, tiff.FOLDER, tiff.FILE, nifti.FILE, mrc.FILE]


def format_of(path: Path) -> Format | None:
    return next((found for found in FORMATS if found.takes(path)), None)


def read(path: Path) -> Volume:
    found = format_of(path)
    assert found, f"{path} is in no known format"
    return found.read(path)


@dataclass
class Case:
    binary: str
    path: Path
    format: Format
    # The folder for its outputs.
    outputs: Path

    def run(self, *words: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run([self.binary, *words], capture_output=True, text=True, check=False)

    def succeed(self, *words: str | Path) -> str:
        result = self.run(*words)
        if result.returncode:
            raise Mismatch(f"status {result.returncode}: {result.stderr.strip()}")
        return result.stdout

    def refusal(self) -> str | None:
        # Not a dry run, as some damage shows only in the voxels.
        result = self.run("convert", self.path, self.outputs / "voxels.raw")
        is_refused = result.returncode == 1 and self.path.stem in result.stderr
        return result.stderr.strip() if is_refused else None

    def filtered(self, volume: Volume, options: list[str]) -> Iterator[Volume]:
        """Each output, once it is found valid and `info` agrees with `volume` on it."""
        compare_description(volume, json.loads(self.succeed("info", "--json", *options, self.path)))
        for name, own in self.format.outputs(self.path).items():
            output = self.outputs / name
            self.succeed("median", "--size", "3", *options, *own, self.path, output)
            self.format.validate(output)
            compare_description(volume, json.loads(self.succeed("info", "--json", output)))
            yield read(output)

    def check(self) -> str | None:
        """Returns the message if the input is rightly refused."""
        if answer := answer_for(self.path):
            return self.check_against(answer)
        try:
            volume = self.format.read(self.path)
        except Exception as error:  # noqa: BLE001 (the libraries raise all kinds on damaged files)
            if refusal := self.refusal():
                return refusal
            raise Mismatch(f"not refused, though the reference fails with {error!r}") from None
        if volume.is_unsupported and (refusal := self.refusal()):
            return refusal
        expected = replace(volume, data=median(volume))
        has_series = json.loads(self.succeed("info", "--json", self.path))["series"] > 1
        for found in self.filtered(volume, ["--series", "0"] if has_series else []):
            if self.format is tiff.FOLDER:
                # tifffile gives no letter of its own to the axis that runs through the files.
                expected.axes = found.axes[0] + expected.axes[1:]
            compare(expected, found)
        return None

    def check_against(self, answer: Answer) -> str | None:
        if answer.refusal:
            if answer.refusal not in (refusal := self.refusal() or ""):
                raise Mismatch(f"not refused as {answer.refusal}")
            return refusal
        if " ".join(answer.options) not in self.run("info", self.path).stderr:
            raise Mismatch(f"no message names {answer.options}")
        if answer.options and not self.run("median", self.path, self.outputs / "a.tif").returncode:
            raise Mismatch(f"not refused without {answer.options}")
        volume = answer.volume(self.path)
        expected = replace(volume, data=median(volume))
        for found in self.filtered(volume, answer.options):
            # Pages that nothing describes are slices.
            found.axes = re.sub("[IQ]", "Z", found.axes)
            compare(expected, found.along(volume.axes))
        if self.format is tiff.FOLDER:
            folder = self.outputs / "slices"
            self.succeed("median", "--size", "3", self.path, f"{folder}/")
            if [it.name for it in tiff.slices_in(folder)] != [
                it.name for it in tiff.slices_in(self.path)
            ]:
                raise Mismatch("the output folder has other names")
            compare(expected, answer.volume(folder))
        return None


def inputs_under(path: Path) -> Iterator[tuple[Path, Format]]:
    if found := format_of(path):
        yield path, found
    # The slices of a folder are inputs too, unless only the whole has an answer.
    if path.is_dir() and found in (None, tiff.FOLDER) and not answer_for(path):
        for inner in sorted(it for it in path.iterdir() if it.name[0] != "."):
            yield from inputs_under(inner)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    default = Path(__file__).parents[2] / "target/release/volfilter"
    parser.add_argument("--binary", default=str(default))
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)
    inputs = list(inputs_under(arguments.folder))
    compared = 0
    faults: list[str] = []
    tiffs: dict[Path, Path] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for index, (path, found) in enumerate(inputs):
            outputs = Path(scratch, str(index))
            outputs.mkdir()
            try:
                if refusal := Case(arguments.binary, path, found, outputs).check():
                    print(f"rightly refused: {refusal}")
                else:
                    compared += 1
            except Mismatch as mismatch:
                faults.append(f"{path}: {mismatch}")
            tiffs |= dict.fromkeys(outputs.glob("*.tif"), path)
        faults += viewers.faults(tiffs)
    if not compared:
        faults.append(f"{arguments.folder}: no output was found equal to its reference")
    for fault in faults:
        print(f"WRONG: {fault}")
    print(f"{len(inputs)} inputs, {compared} equal, {len(faults)} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
