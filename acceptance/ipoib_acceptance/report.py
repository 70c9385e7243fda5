# SPDX-License-Identifier: GPL-2.0
"""The results: KTAP on standard output as they come, and a Markdown report at the end.

The report ends with a block of JSON, which is all that a later run reads of it. Sites keep reports,
so every later version must go on reading format 1. Documentation/acceptance.md describes it.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from .measure import ON_BULK, Figure

FORMAT = 1
DATA_START, DATA_END = "\n```json\n", "\n```\n"
Outcome = Literal["passed", "failed", "skipped"]

# This ends the name of a setting in which the test has switched bulk connections off.
BULK_OFF = ", bulk off"


@dataclass
class SavedRun:
    title: str
    figures: dict[tuple[str, str], float]

    @classmethod
    def load(cls, path: str) -> SavedRun:
        """Raises OSError or ValueError if the file cannot be used."""
        try:
            block = Path(path).read_text("utf-8").rpartition(DATA_START)[2]
            data, _ = json.JSONDecoder().raw_decode(block)
            if data["format"] == FORMAT:
                figures = {(f["setting"], f["name"]): float(f["value"]) for f in data["figures"]}
                return cls(str(data["title"]), figures)
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{path} is not a report of ipoib-acceptance") from None
        raise ValueError(f"{path} is from a later version of ipoib-acceptance")

    def figure(self, setting: str, name: str) -> float | None:
        """A run that used no bulk connections also stands for one that switched them off."""
        if (setting, name) not in self.figures and setting.endswith(BULK_OFF):
            setting = setting.removesuffix(BULK_OFF)
            if self.used_bulk(setting):
                return None
        return self.figures.get((setting, name))

    def used_bulk(self, setting: str) -> bool:
        return any(
            where == setting and name.startswith(ON_BULK) and value
            for (where, name), value in self.figures.items()
        )


def gain(figure: Figure, before: float) -> str:
    """Returns a ratio that is above 1 where the figure is better than the one before."""
    if figure.unit == "%" or not figure.value or not before:
        return "-"
    return f"{figure.value / before if figure.unit == 'Gb/s' else before / figure.value:.2f}"


def table(rows: Iterable[Iterable[str]]) -> str:
    """Lays out a Markdown table that also reads well as it is. The first row is the heading."""
    cells = [[" ".join(cell.replace("|", "/").split()) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


class Report:
    def __init__(self, subject: str, saved: SavedRun | None) -> None:
        self.title = f"{subject}, {datetime.now().astimezone():%Y-%m-%d %H:%M %z}"
        self.saved = saved
        self.results: list[tuple[str, Outcome, str]] = []
        self.figures: list[tuple[str, Figure]] = []
        self.sections: list[tuple[str, str]] = []

    def add_result(self, name: str, outcome: Outcome, reason: str = "") -> None:
        self.results.append((name, outcome, reason))
        line = f"ok {len(self.results)} {name}"
        if outcome == "failed":
            line = "".join(f"# {part}\n" for part in reason.splitlines()) + f"not {line}"
        elif outcome == "skipped":
            line += f" # SKIP {reason}"
        print(line, flush=True)

    def add_figures(self, setting: str, figures: list[Figure]) -> None:
        self.figures += [(setting, figure) for figure in figures]

    def add_section(self, heading: str, text: str) -> None:
        self.sections.append((heading, text))

    def failed(self) -> bool:
        return any(outcome == "failed" for _, outcome, _ in self.results)

    def totals(self) -> str:
        counts = Counter(outcome for _, outcome, _ in self.results)
        return f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"

    def comparison(self, setting: str, figure: Figure) -> list[str]:
        """Returns the saved figure, and a ratio that is above 1 where this run is better."""
        if self.saved is None:
            return []
        if not (before := self.saved.figure(setting, figure.name)):
            return ["-", "-"]
        return [f"{before:.4g}", gain(figure, before)]

    def bulk_text(self) -> str:
        """Sets the figures with and without bulk connections side by side, if there are both."""
        values = {(setting, f.name): f.value for setting, f in self.figures}
        rows = [
            [setting, f.name, f.unit, f"{f.value:.4g}", f"{off:.4g}", gain(f, off)]
            for setting, f in self.figures
            if (off := values.get((setting + BULK_OFF, f.name))) is not None
        ]
        if not rows:
            return ""
        note = "Below, a gain above 1 means that bulk connections are better."
        heading = ["Setting", "Figure", "Unit", "Bulk on", "Bulk off", "Gain"]
        return f"\n\n{note}\n\n{table([heading, *rows])}"

    def figures_text(self) -> str:
        heading = ["Setting", "Figure", "Unit", "This run"]
        note = ""
        if self.saved:
            heading += ["Saved run", "Gain"]
            note = f"The saved run is of {self.saved.title}.\n"
            note += "A gain above 1 means that this run is better.\n\n"
        rows = [
            [setting, f.name, f.unit, f"{f.value:.4g}", *self.comparison(setting, f)]
            for setting, f in self.figures
        ]
        return note + table([heading, *rows]) + self.bulk_text()

    def markdown(self) -> str:
        data = {
            "format": FORMAT,
            "title": self.title,
            "results": [dict(zip(("name", "outcome", "reason"), row)) for row in self.results],
            "figures": [{"setting": setting, **asdict(f)} for setting, f in self.figures],
        }
        parts = [
            f"# IPoIB acceptance test\n\n{self.title}: {self.totals()}.",
            f"## Checks\n\n{table([('Check', 'Result', 'Reason'), *self.results])}",
            f"## Figures\n\n{self.figures_text()}",
            *(f"## {heading}\n\n```text\n{text}\n```" for heading, text in self.sections),
            f"## Data\n{DATA_START}{json.dumps(data)}{DATA_END}",
        ]
        return "\n\n".join(parts)
