import json
from datetime import datetime

import polars as pl
import pytest

from needstream.posts.categories import parse_category
from needstream.posts.check import check_posts


def build_monthly_posts(month_count, posts_per_month=1):
    dates = [datetime(2020 + month // 12, month % 12 + 1, 5) for month in range(month_count)]
    return pl.DataFrame({"date": dates * posts_per_month, "text": "Nice soap"})


@pytest.mark.parametrize(
    ("month_count", "posts_per_month", "expected_status"),
    [(11, 100, "no:"), (12, 100, "provisional:"), (35, 100, "provisional:"), (36, 100, "yes"), (40, 2, "yes; thin")],
)
def test_check_reports_whether_history_is_sufficient(month_count, posts_per_month, expected_status, now):
    (summary,) = check_posts(build_monthly_posts(month_count, posts_per_month), now=now).categories.to_dicts()
    assert summary["forecast"].startswith(expected_status)
    assert ("thin" in summary["forecast"]) == (posts_per_month < 100)
    assert (summary["posts"], summary["history"]) == (month_count * posts_per_month, min(month_count, 36))


def test_every_row_is_accounted_for(write_file, now):
    rows = ["1,2020-01-05,Soap and razor", "1,2020-01-05,Soap and razor", "2,2020-03-09,Soaps", "3,2020-04-01,Rain"]
    path = write_file("\n".join(["id,date,text", *rows, "4,2020-01-01,[deleted]", "5,never,Soap"]))
    result = check_posts(path, [parse_category(name) for name in ("soap", "razor", "comb")], now=now)
    assert (result.read, result.counted, result.duplicate) == (6, 2, 1)
    assert dict(result.skipped.rows()) == {"deleted": 1, "about no category": 1}
    assert result.rejected.select("rows", "first").rows() == [(1, f"{path}, line 7")]
    assert result.months.rows() == [("razor", "2020-01", 1), ("soap", "2020-01", 1), ("soap", "2020-03", 1)]
    assert (result.first_date.day, result.last_date.day) == (5, 9)
    assert result.categories.filter(category="comb")["forecast"][0] == "no: no post matches its phrases"


def test_check_command_reports_and_stores_nothing(write_file, tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    write_file("Words,When,Category\nNice,03/04/2020,\x1b[31mSoap\n")

    def run_check(*flags):
        columns = ("--column", "text=Words", "--column", "date=When")
        return run_cli("check", "posts.csv", *columns, "--date-order", "dmy", *flags).out

    report = run_check()
    assert "Dated 2020-04-03 to 2020-04-03" in report
    assert "Source: plain table (posts.csv)" in report
    assert "\x1b" not in report
    assert json.loads(run_check("--format", "json"))["counted"] == 1
    assert run_check("--format", "csv") == "category,month,posts\n[31msoap,2020-04,1\n"
    assert [path.name for path in tmp_path.iterdir()] == ["posts.csv"]
