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
# The page shows the figures whose measure starts with one of these.
ON_PAGE = ("kernels", "whole command", "the same", "200 scans", "peak memory", "start-up")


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
    """Our milliseconds, the floor in brackets, and how many times as long the best peer takes."""
    ours = cell["ours"]["seconds"]
    text = f"{number(ours * 1e3)} ({number(cell['floor'] * 1e3)})"
    if not cell["rivals"]:
        return f"{text}, no peer"
    best = cell["rivals"][0]
    marks = "†" * (best["side"] < cell["side"]) + "‡" * (not best["equal"])
    unchecked = "" if any(rival["equal"] for rival in cell["rivals"]) else ", NO PEER AGREES"
    return f"{text}, {number(best['seconds'] / ours)}× {best['peer']}{marks}{unchecked}"


def line(row: Row) -> str:
    if "measure" in row:
        return figure_line(row)
    rivals = (
        f"{it['peer']} {duration(it['seconds'])}{'' if it['equal'] else ' ≠'}"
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
    print("Filters: our ms (the floor), the fastest peer's time over ours; the other peers.")
    print("† scaled from a smaller cube; ‡ or ≠ computes something else, such as an IIR Gaussian.")
    for run in stored_runs():
        print(f"\n{run['machine']}; {run['versions']}")
        for row in rows_of(run):
            print(line(row))


def sections(runs: list[Row]) -> Iterator[str]:
    for run in runs:
        rows = [row for row in rows_of(run) if row.get("measure", "").startswith(ON_PAGE)]
        if rows:
            yield f"\n### {run['machine']}\n\nPeers: {run['versions']}."
            yield "\n| measure | figure | from |\n| --- | --- | --- |"
            yield from map(figure_line, rows)


def plot(runs: list[Row]) -> None:
    pyplot: Any = module("matplotlib.pyplot")
    runs = [run for run in runs if "table" in run["parts"]]
    figure, panels = pyplot.subplots(1, len(runs), figsize=(5 * len(runs), 4), squeeze=False)
    for run, panel in zip(runs, panels[0], strict=True):
        for colour, sample in zip(("C0", "C1", "C2"), ("u8", "u16", "f32"), strict=True):
            wanted = ("median", sample, "noise", True)
            cells = [
                it
                for it in run["parts"]["table"]
                if (it["filter"], it["sample"], it["data"], it["window"].isdigit()) == wanted
            ]
            for name, style, timed in (
                ("volfilter", "o-", [(it, it["ours"]) for it in cells]),
                ("fastest peer", "x--", [(it, it["rivals"][0]) for it in cells if it["rivals"]]),
            ):
                rates = [cell["side"] ** 3 / 1e6 / time["seconds"] for cell, time in timed]
                widths = [int(cell["window"]) for cell, _ in timed]
                panel.loglog(widths, rates, style, color=colour, label=f"{name}, {sample}")
        panel.set_xticks([3, 5, 7, 9, 15, 31], ["3³", "5³", "7³", "9³", "15³", "31³"])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
        panel.set(xlabel="median window", ylabel="million voxels a second")
        panel.set_title(run["machine"].split(" on ")[0], fontsize=10)
    panels[0][0].legend(fontsize=8, loc="lower left")
    figure.tight_layout()
    figure.savefig(PAGE.parent / "images" / "median-speed.png", dpi=100)


def write_page(runs: list[Row]) -> None:
    page, body = PAGE.read_text(), "\n".join(sections(runs))
    start, end = "<!-- figures -->", "<!-- end of figures -->"
    PAGE.write_text(f"{page[: page.index(start)]}{start}\n{body}\n\n{page[page.index(end) :]}")


def write_docs() -> None:
    runs = stored_runs()
    write_page(runs)
    if any("table" in run["parts"] for run in runs):
        plot(runs)
