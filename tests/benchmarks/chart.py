"""Draws docs/images/performance.svg from the figures of the last full run of `peers`.

python -m tests.benchmarks.chart [FIGURES.json ...] [--output FILE.svg]
"""

import argparse
import json
import sys
from html import escape
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
DATABASE_TITLES = {"postgresql": "PostgreSQL", "sqlite": "SQLite"}

MARGIN, GUTTER, PANEL_WIDTH = 24, 32, 400
NAME_WIDTH, BAR_WIDTH, HEADING_HEIGHT, ROW_HEIGHT = 120, 170, 44, 22
WIDTH = 2 * MARGIN + 2 * PANEL_WIDTH + GUTTER
# One slow poller would shrink every other bar to nothing, so its bar is cut off.
LONGEST_DELAY = 8

# It has its own background, since a page's theme need not be the one that the image is told of.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #ffffff } .peer { fill: #8c959f } .ours { fill: #0c7a55 }
.strong { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .page { fill: #0d1117 } .peer { fill: #656c76 } .ours { fill: #44b78b }
}
"""


def figures_path(database, is_full=True):
    suffix = "" if is_full else "-partial"
    return REPOSITORY / "build" / "benchmarks" / f"peers-{database}{suffix}.json"


def format_figure(figure, unit=""):
    digits = 0 if figure >= 100 else 1 if figure >= 10 else 2
    return f"{figure:,.{digits}f}{' ' * unit[:1].isalpha()}{unit}"


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" class="{style}">{escape(words)}</text>'


def panel(left, top, database, row):
    better = "longer" if row["more_is_better"] else "shorter"
    yield text(left, top + 13, row["title"], "strong")
    yield text(left, top + 31, f"{DATABASE_TITLES[database]}; {better} is better", "note")
    results = sorted(
        row["results"].items(), key=lambda item: item[1]["median"], reverse=row["more_is_better"]
    )
    figures = [result["median"] for _, result in results]
    full = max(f for f in figures if row["more_is_better"] or f <= LONGEST_DELAY * figures[0])
    is_cut = full < max(figures)
    for index, (name, result) in enumerate(results):
        x, y = left + NAME_WIDTH, top + HEADING_HEIGHT + index * ROW_HEIGHT
        length = min(BAR_WIDTH, BAR_WIDTH * (0.7 if is_cut else 1) * result["median"] / full)
        fill, weight = ("ours", "strong") if name == "ours" else ("peer", "")
        yield text(left, y + 12, result["title"], weight)
        yield f'<rect x="{x}" y="{y}" width="{length:.1f}" height="15" rx="2" class="{fill}"/>'
        if result["median"] > full:
            yield f'<path d="M{x + length - 20} {y - 1}h5l-6 17h-5z" class="page"/>'
        yield text(x + length + 6, y + 12, format_figure(result["median"], row["unit"]), weight)


def draw(runs):
    rows = [(run["database"], row) for run in runs for row in run["workloads"]]
    order = [row["workload"] for _, row in rows]
    rows = [(database, row) for database, row in rows if len(row["results"]) > 1]
    if not rows:
        sys.exit("These figures compare nothing. Run `peers` with at least two contenders.")
    rows.sort(key=lambda pair: order.index(pair[1]["workload"]))
    shapes, top = [], MARGIN
    for pair in (rows[start : start + 2] for start in range(0, len(rows), 2)):
        for column, (database, row) in enumerate(pair):
            shapes += panel(MARGIN + column * (PANEL_WIDTH + GUTTER), top, database, row)
        top += HEADING_HEIGHT + ROW_HEIGHT * max(len(row["results"]) for _, row in pair) + 20
    footer = (
        f"One worker process, durable commits, {runs[0]['cores']} cores; "
        f"medians of {runs[0]['repeats']}. Huey loses the running job in a crash."
    )
    height = top + MARGIN + 6
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">',
            "<title>The speed of django_agents beside its peers</title>",
            f"<style>{STYLE}</style>",
            f'<rect width="{WIDTH}" height="{height}" rx="8" class="page"/>',
            *shapes,
            text(MARGIN, top + 8, footer, "note"),
            "</svg>\n",
        ]
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.chart")
    full_run = [figures_path(database) for database in DATABASE_TITLES]
    parser.add_argument("figures", nargs="*", type=Path, default=full_run)
    parser.add_argument("--output", type=Path, default=REPOSITORY / "docs/images/performance.svg")
    options = parser.parse_args()
    for path in options.figures:
        if not path.exists():
            parser.error(f"{path} does not exist. Run `make bench ARGS=peers` first.")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(draw([json.loads(path.read_text()) for path in options.figures]))


if __name__ == "__main__":
    main()
