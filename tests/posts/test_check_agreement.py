import polars as pl
import pytest

import needstream
from needstream.aggregates.catalog import read_catalog
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month
from needstream.posts.check import check_posts
from needstream.workspace import Workspace


def write_posts(path, rows, columns=("id", "date", "text")):
    pl.DataFrame(rows, list(columns), orient="row").write_csv(path)
    return path


def test_check_counts_what_run_stores(tmp_path):
    columns = ("id", "date", "text", "source")
    paths = [
        write_posts(tmp_path / "a.csv", [(1, "2020-01-05", "Nice soap"), (2, "2020-01-06", "Mild soap")]),
        write_posts(tmp_path / "b.csv", [(1, "2020-02-05", "Dry soap"), (2, "2020-01-06", "Mild soap")]),
        write_posts(tmp_path / "c.csv", [(1, "2020-03-05", "Old", "shop"), (1, "2020-04-05", "New", "shop")], columns),
    ]
    result = check_posts(paths)
    with Workspace(tmp_path / "workspace", create=True) as workspace:
        counts = workspace.run(paths, processes=1).accounts
        stored = {format_month(month): table.posts for _, month, table in read_catalog(workspace.store).list_tables()}
    assert (result.counted, result.duplicate) == (counts.counted, counts.duplicate) == (4, 2)
    assert dict(result.months.select("month", "posts").rows()) == stored == {"2020-01": 2, "2020-02": 1, "2020-04": 1}


@pytest.mark.parametrize(
    ("second_row", "expected_warning"),
    [
        ((1, "2020-01-05", "Other text"), "1 of the duplicates had a known id"),
        ((2, "never", "Soap"), "1 rows were rej"),
    ],
)
def test_run_warns_of_conflicts_and_rejected_rows(tmp_path, second_row, expected_warning):
    path = write_posts(tmp_path / "soap.csv", [(1, "2020-01-05", "Nice soap"), second_row])
    with pytest.warns(UserWarning, match=expected_warning), pytest.raises(NeedstreamError, match="too little history"):
        needstream.run(path)


@pytest.mark.parametrize("edited_text", ["Muy buen producto, llegó a tiempo", "Nice weather"])
def test_check_matches_run_when_edit_is_skipped(tmp_path, edited_text):
    rows = [
        (1, "2020-01-05", "Nice soap", "shop", None),
        (1, "2020-01-05", edited_text, "shop", "2020-01-07"),
        (2, "2020-01-06", "Mild soap", "shop", None),
    ]
    path = write_posts(tmp_path / "a.csv", rows, ("id", "date", "text", "source", "edited_at"))
    result = check_posts(path, [needstream.parse_category("soap")])
    assert (result.counted, result.duplicate, result.skipped["rows"].sum()) == (1, 1, 1)
    with Workspace(tmp_path / "workspace", create=True) as workspace:
        counts = workspace.run(path, ["soap"], processes=1).accounts
    assert (counts.counted, counts.duplicate, counts.skipped) == (1, 1, dict(result.skipped.rows()))
