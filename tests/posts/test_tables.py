from datetime import UTC, datetime

import polars as pl
import pytest

from needstream.core.errors import NeedstreamError
from needstream.posts.options import ReadOptions
from needstream.posts.tables import Column, read_table

SALES = {
    "product": Column("text", ("sku",)),
    "date": Column("date"),
    "sales": Column("number", ("units",)),
    "promoted": Column("flag", required=False),
}
AMOUNTS = {"name": Column("text"), "amount": Column("number")}


def test_table_is_typed_and_uses_requested_names(write_file):
    table = read_table(
        write_file("Sales report\nSKU;Date;Units;Note\n007;25.01.2020;1.234,5;x\nNA;01.02.2020;2.000;\n"), SALES
    )
    assert table.rows() == [
        ("007", datetime(2020, 1, 25, tzinfo=UTC), 1234.5, None),
        ("NA", datetime(2020, 2, 1, tzinfo=UTC), 2000, None),
    ]
    assert table["promoted"].dtype == pl.Boolean
    assert read_table(table, SALES).equals(table)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$1,234.50", "1,234", "(12)", "1e3", "15%", "1,234,567"], [1234.5, 1234, -12, 1000, 0.15, 1234567]),
        (["1 234,5 €", "1,234", "0,125", "1.234.567"], [1234.5, 1.234, 0.125, 1234567]),
        (["1,234", "12"], [1234, 12]),
        (["1.234"], [1.234]),
    ],
)
def test_decimal_mark_is_inferred_from_column(cells, numbers, write_file):
    path = write_file(pl.DataFrame({"name": "a", "amount": cells}).write_csv())
    assert read_table(path, AMOUNTS)["amount"].to_list() == numbers


def test_ambiguous_number_requires_decimal_mark(write_file):
    path = write_file("name;amount\na;1.234\n")
    with pytest.raises(NeedstreamError, match=r"line 2: amount '1\.234'.*--decimal-mark"):
        read_table(path, AMOUNTS)
    assert read_table(path, AMOUNTS, ReadOptions(decimal_mark=","))["amount"][0] == 1234


def test_typed_numbers_and_decimal_comma_text_are_parsed():
    assert (
        read_table(pl.DataFrame({"name": "a", "amount": [1.234]}), AMOUNTS, ReadOptions(decimal_mark=","))[0, 1]
        == 1.234
    )
    assert read_table(pl.DataFrame({"name": "a", "amount": ["1,234", "2,5"]}), AMOUNTS)[0, 1] == 1.234


@pytest.mark.parametrize(
    ("amounts", "extension"), [(["1.200", "950"], "xlsx"), (["1.234"], "xlsx"), (["1.200"], "parquet")]
)
def test_ambiguous_text_in_typed_file_requires_decimal_mark(amounts, extension, tmp_path):
    table, path = pl.DataFrame({"name": "a", "amount": amounts}), tmp_path / f"amounts.{extension}"
    table.write_excel(path) if extension == "xlsx" else table.write_parquet(path)
    with pytest.raises(NeedstreamError, match="--decimal-mark"):
        read_table(path, AMOUNTS)
    assert read_table(path, AMOUNTS, ReadOptions(decimal_mark=","))[0, 1] == int(amounts[0].replace(".", ""))


def test_typed_workbook_numbers_ignore_decimal_mark(tmp_path):
    pl.DataFrame({"name": "a", "amount": [1.234, 2.5]}).write_excel(path := tmp_path / "amounts.xlsx")
    assert read_table(path, AMOUNTS, ReadOptions(decimal_mark=","))["amount"].to_list() == [1.234, 2.5]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,2020-01-01,many,", "line 3: sales 'many' is not a number"),
        ("a,2020-01-01,,", "line 3: sales is empty"),
        ("a,someday,1,", "line 3: date 'someday' is not a date"),
        ("a,2020-01-01,1,perhaps", "line 3: promoted 'perhaps' is not 1, 0"),
        ("a,2020-01-01,1,000,no", "line 3: it has 5 cells"),
    ],
)
def test_invalid_cell_raises_with_location(row, message, write_file):
    with pytest.raises(NeedstreamError, match=message):
        read_table(write_file(f"product,date,sales,promoted\na,2020-01-01,1,Yes\n{row}\n"), SALES)
