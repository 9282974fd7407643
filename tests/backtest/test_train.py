import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from needstream.aggregates.catalog import update_catalog
from needstream.backtest.choosing import list_rankers, use_ranker
from needstream.backtest.evaluation import describe_leakage
from needstream.backtest.replay import backtest
from needstream.backtest.scope import Scope
from needstream.backtest.train import train_ranker
from needstream.core.errors import NeedstreamError
from needstream.core.months import parse_month
from needstream.demo.posts import SNACKS
from needstream.forecast.curation import read_curation
from needstream.forecast.forecaster import load_forecaster, read_forecaster
from needstream.forecast.rankers.registry import DEFAULT_RANKER
from needstream.forecast.repository import read_latest_revisions
from needstream.forecast.training.labels import TRENDING
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY


def test_trained_ranker_warns_of_leakage_and_can_be_selected_and_reset(
    workspace, create_trending_table, tmp_path, run_cli
):
    workspace_option, directory = ["--workspace", workspace.store.location], tmp_path / "ranker"
    create_trending_table((2025, slice(8))).write_csv(table := tmp_path / "trends.csv")
    assert (
        TRENDING
        in run_cli("train", *workspace_option, "--ranker", "linear", "--trending", table, "--out", directory).out
    )
    trained = read_forecaster(directory)
    assert trained.metadata.trained_until[SNACKS] == "2022-12"
    notes = backtest(workspace, [directory], Scope([SNACKS], "2022-12")).notes
    assert any(note.startswith(f"{trained.name} was trained on snack bars itself") for note in notes)

    update_catalog(workspace.store, lambda catalog: replace(catalog, closed=parse_month("2018-12")))  # one forecast
    run_cli("ranker", directory, *workspace_option, "--processes", "1")
    assert list(read_latest_revisions(workspace.store, SNACKS)) == [parse_month("2018-12")]
    shutil.rmtree(directory)
    assert workspace.forecast(SNACKS).ranker == trained.name
    assert list_rankers(workspace).filter("in_use")["ranker"].to_list() == [trained.name]

    use_ranker(workspace, "default")
    assert (workspace.forecast(SNACKS).ranker, read_curation(workspace.store).ranker) == (DEFAULT_RANKER, None)


def test_ranker_with_missing_series_is_rejected(workspace, create_trending_table, tmp_path):
    scope = Scope(trending=create_trending_table((2025, slice(8))))
    train_ranker(workspace, directory := tmp_path / "rocket", "minirocket", scope, series=["frequency"])
    assert use_ranker(workspace, directory).startswith("minirocket-")
    use_ranker(workspace, "default")

    arrays = dict(np.load(directory / "arrays.npz"))
    assert all(name.startswith("frequency.") for name in arrays["names"])
    np.savez(directory / "arrays.npz", **arrays | {"names": np.array(["model.irony.mean", *arrays["names"][1:]])})
    with pytest.raises(NeedstreamError, match=r"lacks 1 of the series needed, such as model\.irony\.mean"):
        use_ranker(workspace, directory)
    assert read_curation(workspace.store).ranker is None


def test_leakage_ends_when_last_training_outcome_is_known(workspace):
    bundled = load_forecaster(workspace.store, None)
    outcome_month = (
        max(parse_month(last) for name, last in bundled.metadata.trained_until.items() if name.endswith("car")) + 36
    )
    assert "was trained on public posts about car" in describe_leakage([bundled], {"car": [outcome_month - 1]})[0]
    assert describe_leakage([bundled], {"car": [outcome_month], SNACKS: [outcome_month - 1]}) == []
    assert describe_leakage([load_forecaster(workspace.store, "momentum")], {"car": [outcome_month - 1]}) == []


def test_unknown_ranker_leaves_curation_unchanged(workspace):
    with pytest.raises(NeedstreamError, match="There is no ranker 'forest'"):
        use_ranker(workspace, "forest")
    assert read_curation(workspace.store).ranker is None


def test_training_overwrites_only_rankers(workspace, tmp_path):
    with pytest.raises(NeedstreamError, match="something other than a ranker"):
        train_ranker(workspace, workspace.store.location)
    with pytest.raises(NeedstreamError, match="a ranker model is required"):
        train_ranker(workspace, shutil.copytree(BUNDLED_MODELS_DIRECTORY / "questions", tmp_path / "questions"))


def test_insufficient_history_error_names_requirement(workspace, tmp_path):
    update_catalog(workspace.store, lambda catalog: replace(catalog, closed=parse_month("2021-11")))
    with pytest.raises(NeedstreamError, match="must reach 36 months past it"):
        train_ranker(workspace, tmp_path / "ranker")
    assert not (tmp_path / "ranker").exists()
