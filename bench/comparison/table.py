"""The lines of the table. Each sets hbuild's figure beside another, and most hold it to a multiple of that."""

from dataclasses import dataclass

HEADING = "| Work | hbuild | Against | Its figure | Ratio | Target | Holds |\n|---|--:|---|--:|--:|---|---|"


@dataclass(frozen=True)
class Line:
    work: str
    ours: float
    against: str
    theirs: float
    most: float | None = None
    unit: str = "s"

    @property
    def holds(self) -> bool:
        return self.most is None or self.ours <= self.most * self.theirs

    def __str__(self) -> str:
        ours, theirs = (f"{figure(value)} {self.unit}" for value in (self.ours, self.theirs))
        verdict = "yes" if self.holds else "**no**"
        target = "None |" if self.most is None else f"At most {self.most:.3g} | {verdict}"
        return f"| {self.work} | {ours} | {self.against} | {theirs} | {figure(self.ours / self.theirs)} | {target} |"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")
