"""Lists the available rankers, and selects the one that a workspace uses."""

from pathlib import Path

import msgspec
import polars as pl

from needstream.aggregates.catalog import read_catalog, retry_on_conflict
from needstream.aggregates.series import list_series_names
from needstream.aggregates.window import WindowReader
from needstream.backtest.evaluation import find_forecaster, find_ranker_directory, strip_corpus_prefix
from needstream.backtest.results import TRUTH_NAMES
from needstream.core.errors import NeedstreamError
from needstream.forecast.curation import read_curation
from needstream.forecast.forecaster import Forecaster, load_forecaster, store_forecaster
from needstream.forecast.rankers.registry import DEFAULT_RANKER, RANKER_KINDS
from needstream.store.keys import RANKERS_PREFIX
from needstream.store.protocol import Store
from needstream.workspace import Workspace


def list_rankers(workspace: Workspace) -> pl.DataFrame:
    """Return one row per bundled ranker and per trained ranker in the workspace."""
    store, in_use = workspace.store, read_curation(workspace.store).ranker or DEFAULT_RANKER
    stored_names = [key.split("/")[1] for key in store.list_keys(RANKERS_PREFIX) if key.endswith("/model.json")]
    rows = []
    for name in (*RANKER_KINDS, *stored_names):
        metadata = load_forecaster(store, name).metadata
        origin = "default" if name == DEFAULT_RANKER else "shipped" if name in RANKER_KINDS else "trained"
        categories = sorted(set(map(strip_corpus_prefix, metadata.trained_on)))
        rows.append((name, name == in_use, origin, categories, TRUTH_NAMES.get(metadata.truth, metadata.truth)))
    return pl.DataFrame(rows, ["ranker", "in_use", "origin", "trained_on", "truth"], orient="row")


def use_ranker(workspace: Workspace, name: str | Path = "default") -> str:
    """Select the workspace's ranker. A change makes every stored forecast due again.

    Args:
        workspace: The workspace to change.
        name: A bundled ranker's kind, a directory that `train_ranker` wrote, the name of a ranker in the workspace, or
            "default". A directory is copied into the workspace.

    Returns:
        The name of the selected ranker.

    Raises:
        NeedstreamError: The ranker does not exist, or it reads series that the workspace does not have.

    Examples:
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     needstream.use_ranker(workspace, "momentum")
        ...     workspace.forecast("headphones").ranker
        'momentum'
        'momentum'
    """
    store = workspace.store
    forecaster = find_forecaster(store, None if name == "default" else name)
    if forecaster.metadata.kind == "minirocket":
        retry_on_conflict(store, lambda: _require_series(store, forecaster))
    if name != "default" and (directory := find_ranker_directory(name)):
        store_forecaster(store, directory)
    stored_name = None if name == "default" else forecaster.name
    workspace.curate(lambda curation: msgspec.structs.replace(curation, ranker=stored_name))
    return forecaster.name


def _require_series(store: Store, forecaster: Forecaster) -> None:
    if not (tables := read_catalog(store).tables):
        raise NeedstreamError(f"Add posts first: they show whether the workspace has the series of {forecaster.name}.")
    category, category_tables = next(iter(tables.items()))
    window = WindowReader(store).read(category, category_tables, max(category_tables), 1)
    list_series_names(window, forecaster.ranker.to_arrays()["names"].tolist())
