"""Shortcuts for the two most common uses of `Workspace`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from needstream.aggregates.catalog import describe_conflicts
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.posts.reading import Inputs
from needstream.workspace import Workspace


def run(
    inputs: Inputs,
    categories: Sequence[str] = (),
    workspace: str | Path | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> pl.DataFrame:
    """Load posts, and forecast the needs of each category.

    Warns of rejected rows, and of rows that have a known id and different content.

    Args:
        inputs: A path, several paths, or a data frame of posts.
        categories: Category definitions, as `parse_category` reads them.
        workspace: A directory or a Redis URL to add the posts to. With None, nothing is stored.
        options: How to read `inputs`.

    Returns:
        The top 20 needs of each category's latest month, one per row.

    Raises:
        NeedstreamError: If `inputs` cannot be read, or no category has enough history for a forecast.

    Examples:
        >>> needs = needstream.run("reviews.csv")
        >>> needs["month"].unique().to_list()
        ['2025-12']
    """
    with (
        TemporaryDirectory() as temporary_directory,
        Workspace(workspace or temporary_directory, create=True) as opened_workspace,
    ):
        result = opened_workspace.run(inputs, categories, options=options)
        if result.accounts.dead_lettered:
            location, cause = result.rejected.row(0)
            warnings.warn(
                f"{result.accounts.dead_lettered:,} rows were rejected, first {location}: {cause}", stacklevel=2
            )
        if result.accounts.conflicts:
            warnings.warn(describe_conflicts(result.accounts.conflicts), stacklevel=2)
        return opened_workspace.forecasts()


def forecasts(
    workspace: str | Path, category: str | None = None, month: str | None = None, top: int = 20
) -> pl.DataFrame:
    """Read the forecasts of an existing workspace.

    Args:
        workspace: A directory or a Redis URL.
        category: A category name, or None for all that have forecasts.
        month: "YYYY-MM", "all", or None for the latest.
        top: The maximum number of needs per forecast.

    Returns:
        One row per need.

    Raises:
        NeedstreamError: If the workspace does not exist, or has no forecast for `category` and `month`.

    Examples:
        >>> needstream.forecasts("needstream-workspace", "headphones", top=1).select("month", "rank").rows()
        [('2025-12', 1)]
    """
    with Workspace(workspace) as opened_workspace:
        return opened_workspace.forecasts(category, month, top=top)
