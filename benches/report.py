"""Turns the results in benches/results into the tables and the plot of docs/performance.md."""

import json
import re
from collections.abc import Iterator
from typing import Any

from arena import Row
from figures import duration
from ours import ROOT
from peers import module

RESULTS = ROOT / "benches" / "results"
PAGE = ROOT / "docs" / "performance.md"
# The page shows the figures whose measure starts with one of these. `show` prints all.
ON_PAGE = (
    "kernels, 512³, median",
    "kernels, 512³, gaussian",
    "kernels, 512³, convolve 7³",
    "kernels, 512³, convolve 63³",
    "kernels, 512³, min ball of radius 30",
    "kernels, 512³, `nlmeans",
    "whole command, 8 GiB u16, median",
    "the same",
    "200 scans",
    "whole command, 256³, `bilateral",
    "whole command, 128³, `nlmeans",
    "Python, 256³, median 7³",
    "Python, 256³, gaussian",
    "Python, peak memory",
)
# It leaves out those that the plot shows, or that compare with an earlier release.
OFF_PAGE = ("over 31³", "4096² image", "baseline")


def to_json(results: Row) -> str:
    """A row a line, to four digits."""
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    return (
        re.sub(r'(\{"(measure|filter)")', r"\n\1", json.dumps(rounded, ensure_ascii=False)) + "\n"
    )


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def figure_line(row: Row) -> str:
    value = number(row["value"]) + row["unit"]
    return f"| {row['measure']} | {value} | {', '.join(row['parts'])} |"


def cell_text(cell: Row) -> str:
    """Our milliseconds, and how many times as long the best peer takes."""
    ours = cell["ours"]["seconds"]
    text = f"{number(ours * 1e3)} by {cell['ours']['method']}"
    if not cell["rivals"]:
        return f"{text}, no peer"
    best = cell["rivals"][0]
    marks = "†" * (best["side"] < cell["side"]) + "‡" * (best["equal"] is False)
    disputed = ", NO PEER AGREES" * all(rival["equal"] is False for rival in cell["rivals"])
    return f"{text}, {number(best['seconds'] / ours)}× {best['peer']}{marks}{disputed}"


def line(row: Row) -> str:
    if "measure" in row:
        return figure_line(row)
    rivals = (
        f"{it['peer']} {duration(it['seconds'])}{' ≠' * (it['equal'] is False)}"
        for it in row["rivals"][1:]
    )
    where = f"{row['filter']} {row['window']} {row['sample']} {row['data']}"
    return f"{where}: {cell_text(row)}; {', '.join(rivals)}"


def stored_runs() -> list[Row]:
    return [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"), reverse=True)]


def rows_of(run: Row) -> list[Row]:
    return [row for rows in run["parts"].values() for row in rows]


def show() -> None:
    """Prints every stored figure."""
    print("Filters: our ms, the fastest peer's time over ours; the other peers.")
    print("† scaled from a smaller cube; ‡ or ≠ computes something else, such as an IIR Gaussian.")
    for run in stored_runs():
        print(f"\n{run['machine']}; {run['versions']}")
        for row in rows_of(run):
            print(line(row))


def sections(runs: list[Row]) -> Iterator[str]:
    for run in runs:
        rows = [row for row in rows_of(run) if row.get("measure", "").startswith(ON_PAGE)]
        rows = [row for row in rows if not any(it in figure_line(row) for it in OFF_PAGE)]
        if rows:
            yield f"\n### {run['machine']}\n\nPeers: {run['versions']}."
            yield "\n| measure | figure | from |\n| --- | --- | --- |"
            yield from map(figure_line, rows)


def plot(runs: list[Row]) -> None:
    pyplot: Any = module("matplotlib.pyplot")
    runs = [run for run in runs if "sweep" in run["parts"]]
    names = ("median", "min", "mean", "gaussian", "convolve")
    figure, grid = pyplot.subplots(
        len(runs),
        len(names),
        figsize=(15, 3.6 * len(runs)),
        sharex=True,
        sharey="row",
        squeeze=False,
    )
    for run, panels in zip(runs, grid, strict=True):
        for name, panel in zip(names, panels, strict=True):
            for colour, shape in enumerate(("box", "flat", "ball")):
                cells = [
                    it
                    for it in run["parts"]["sweep"]
                    if (it["filter"], it["shape"]) == (name, shape)
                ]
                for who, style, timed in (
                    ("volfilter", "o-", [(it, it["ours"]) for it in cells]),
                    ("fastest peer", "x:", [(it, it["rivals"][0]) for it in cells if it["rivals"]]),
                ):
                    widths = [cell["width"] for cell, _ in timed]
                    times = [time["seconds"] * 1e3 for _, time in timed]
                    panel.loglog(
                        widths, times, style, color=f"C{colour}", ms=3, label=f"{who}, {shape}"
                    )
            panel.set_xticks([3, 7, 15, 31, 63, 101], ["3", "7", "15", "31", "63", "101"])
            panel.minorticks_off()
            panel.grid(alpha=0.3)
            panel.set_title(name, fontsize=10)
        side, device = run["parts"]["sweep"][0]["side"], run["machine"].split(" on ")[0]
        panels[0].set_ylabel(f"{device}\nmilliseconds for {side}³", fontsize=9)
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="upper center", ncols=6)
    figure.supxlabel("width of the window", fontsize=10)
    figure.tight_layout(rect=(0, 0, 1, 0.95))
    figure.savefig(PAGE.parent / "images" / "sweep.png", dpi=90)


def write_page(runs: list[Row]) -> None:
    page, body = PAGE.read_text(), "\n".join(sections(runs))
    start, end = "<!-- figures -->", "<!-- end of figures -->"
    PAGE.write_text(f"{page[: page.index(start)]}{start}\n{body}\n\n{page[page.index(end) :]}")


def write_docs() -> None:
    runs = stored_runs()
    write_page(runs)
    if any("sweep" in run["parts"] for run in runs):
        plot(runs)
