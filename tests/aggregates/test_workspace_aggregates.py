import polars as pl
import pytest

from needstream.core.errors import NeedstreamError
from needstream.workspace import Workspace

POSTS = [
    ("2020-01-05", "The steel lid is loose.", 2),
    ("2020-01-06", "I like the steel lids.", 4),
    ("2020-01-07", "The cord is short.", 1),
    ("2020-01-08", "The steel lid is heavy.", 3),
    ("2020-02-05", "The steel lid is fine.", 5),
]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("workspace"), create=True) as workspace:
        posts = pl.DataFrame(POSTS, ["date", "text", "rating"], orient="row")
        workspace.run(posts.with_columns(category=pl.lit("kettles")), processes=1)
        yield workspace


def test_aggregates_merges_spellings_within_one_month(workspace):
    frame = workspace.aggregates("kettles", "2020-01", ["frequency.posts", "frequency.share", "metadata.rating.mean"])
    assert frame.filter(phrase="steel lid").drop("key").rows() == [("steel lid", "2020-01", 3, 0.75, 3)]
    assert frame.filter(phrase="cord")["frequency.posts"].to_list() == [1]


def test_aggregates_selects_series_by_family(workspace):
    all_columns = workspace.aggregates("kettles", "2020-02").columns
    expected = [name for name in all_columns if name.startswith("frequency.")]
    assert 0 < len(expected) < len(all_columns) - 3
    assert workspace.aggregates("kettles", "2020-02", ["frequency"]).columns == ["key", "phrase", "month", *expected]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("kettles", "2020-03"), "no posts in 2020-03"),
        (("tents", "2020-01"), "tents"),
        (("kettles", "2020-01", ["unknown"]), "such as unknown"),
    ],
)
def test_aggregates_rejects_unknown_argument(workspace, arguments, message):
    with pytest.raises(NeedstreamError, match=message):
        workspace.aggregates(*arguments)
