"""Tables, written as Markdown, as CSV and as a plot each."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

Row = dict[str, float]


class Table(NamedTuple):
    title: str
    rows: dict[str, Row]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    def markdown(self) -> str:
        cells = [["", *self.columns], ["---"] * (1 + len(self.columns))]
        for name, row in self.rows.items():
            cells.append([name.replace("|", "\\|"), *(f"{row[c]:.4g}" if c in row else "" for c in self.columns)])
        lines = [f"## {self.title}", "", *(f"| {' | '.join(line)} |" for line in cells), "", self.note]
        return "\n".join(lines).rstrip() + "\n"

    def write(self, folder: Path) -> None:
        path = folder / re.sub(r"\W+", "-", self.title.lower())
        path.with_suffix(".md").write_text(self.markdown(), "utf-8")
        with path.with_suffix(".csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, ["name", *self.columns])
            writer.writeheader()
            writer.writerows({"name": re.sub(r"^[=+@-]", r"'\g<0>", name)} | row for name, row in self.rows.items())
        if not self.columns:
            return
        figure = Figure((2.5 + 2 * len(self.columns), 1.2 + 0.3 * len(self.rows)), layout="constrained")
        figure.suptitle(self.title)
        names = [name.replace("$", r"\$") for name in self.rows]
        for column, axes in zip(
            self.columns, figure.subplots(1, len(self.columns), sharey=True, squeeze=False)[0], strict=True
        ):
            axes.barh(range(len(names)), [row.get(column, 0) for row in self.rows.values()], tick_label=names)
            axes.set_title(column, fontsize=9)
            axes.set_ylim(len(names) - 0.5, -0.5)
        figure.savefig(path.with_suffix(".png"))


def mean(rows: list[Row]) -> Row:
    return {column: sum(row[column] for row in rows) / len(rows) for column in rows[0]}
