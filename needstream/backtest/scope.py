"""Options of backtests and training runs. The CLI imports this module, so it must import nothing slow."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from needstream.core.errors import NeedstreamError
from needstream.core.months import WINDOW_MONTHS
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions

if TYPE_CHECKING:
    from polars import DataFrame

RESULT_TABLES = {
    "replay": ("lists", "tests", "probabilities", "shares", "leads", "needs", "months", "entries"),
    "paper": ("lists", "binary", "tests", "leads", "needs", "curves", "runs"),
}


@dataclass(frozen=True)
class Scope:
    """The months, posts and labels that a backtest or a training run reads.

    Without `trending` or `launches`, labels come from the workspace's later posts.

    Attributes:
        categories: The categories to read. Empty means all.
        first: The first month, as YYYY-MM.
        last: The last month, as YYYY-MM.
        every: Read one month in this many, counting back from the latest.
        trending: Labels from a table of trending needs, with the columns category, month and phrase.
        launches: Labels from a table of dated product descriptions.
        options: How to read `trending` or `launches`.
        cap: The maximum number of posts per category and month that a ranker reads. Labels use all posts.
        seed: The seed for sampling and training.

    Raises:
        NeedstreamError: Both `trending` and `launches` are set, `every` or `cap` is below 1, or `seed` is negative.

    Examples:
        >>> scope = needstream.Scope(["headphones"], first="2022-06", every=6)
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     result = needstream.run_backtest(workspace, scope=scope)
        >>> sorted(set(result.tables["months"]["month"]))
        ['2022-06', '2022-12']
    """

    categories: Sequence[str] = ()
    first: str | None = None
    last: str | None = None
    every: int | None = None
    trending: "str | Path | DataFrame | None" = None
    launches: "str | Path | DataFrame | None" = None
    options: ReadOptions = DEFAULT_OPTIONS
    cap: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.trending is not None and self.launches is not None:
            raise NeedstreamError("Give one truth: trending (--trending) or launches (--launches), not both.")
        for name, minimum in (("every", 1), ("cap", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None and value < minimum:
                raise NeedstreamError(f"{name} (--{name}) must be at least {minimum}, not {value}.")


@dataclass(frozen=True)
class PaperSettings:
    """The settings of `paper_backtest`.

    Attributes:
        runs: The number of training runs to average.
        train_months: The length of the training period in months.
        gap: The months from the last training month to the first test month.
        unseen: Categories that are tested but never trained on.

    Raises:
        NeedstreamError: `runs` or `train_months` is below 1, or `gap` is below 36.

    Examples:
        >>> needstream.PaperSettings(runs=3)
        PaperSettings(runs=3, train_months=12, gap=36, unseen=())
    """

    runs: int = 10
    train_months: int = 12
    gap: int = WINDOW_MONTHS
    unseen: Sequence[str] = ()

    def __post_init__(self) -> None:
        if min(self.runs, self.train_months) < 1:
            raise NeedstreamError(
                "runs (--runs) and train_months (--train-months) must each be at least 1, "
                f"not {self.runs} and {self.train_months}."
            )
        if self.gap < WINDOW_MONTHS:
            raise NeedstreamError(
                f"gap (--gap) must be at least {WINDOW_MONTHS}, not {self.gap}: "
                "no training month's outcome is known sooner."
            )


DEFAULT_SCOPE, DEFAULT_PAPER_SETTINGS = Scope(), PaperSettings()
