"""The lines of the table. Each holds hbuild's figure to a multiple of another, or to a limit."""

from dataclasses import dataclass

HEADING = "| Work | hbuild | Against | Its figure | Ratio | Target | Holds |\n|---|--:|---|--:|--:|---|---|"


@dataclass(frozen=True)
class Line:
    work: str
    ours: float
    against: str
    theirs: float
    most: float
    unit: str = "s"

    @property
    def holds(self) -> bool:
        return self.ours <= self.most * self.theirs

    def __str__(self) -> str:
        ours, theirs = (f"{figure(value)} {self.unit}" for value in (self.ours, self.theirs))
        ratio, verdict = figure(self.ours / self.theirs), "yes" if self.holds else "**no**"
        return f"| {self.work} | {ours} | {self.against} | {theirs} | {ratio} | At most {self.most:g} | {verdict} |"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")
