import io

import polars as pl

from needstream.core.spreadsheets import escape_formulas

PLAIN_IDS = ["-5Xq_9", "@anna_b", "-12", "@-", "-é1"]
ESCAPED_IDS = ["=A1", "+1", "-1+1", "@SUM(A1)", "@@a", "-a|b", "-1.5"]


def test_intent_csv_keeps_plain_ids_and_escapes_other_cells(tmp_path, run_cli):
    pl.DataFrame({"id": PLAIN_IDS + ESCAPED_IDS, "text": "-great"}).write_csv(tmp_path / "posts.csv")
    output = run_cli("intent", tmp_path / "posts.csv", "--format", "csv").out
    printed = pl.read_csv(io.StringIO(output), infer_schema=False)
    assert printed["id"].to_list() == PLAIN_IDS + [f"'{value}" for value in ESCAPED_IDS]
    assert set(printed["text"]) == {"'-great"}


def test_id_with_whitespace_or_control_character_is_escaped():
    frame = pl.DataFrame({"id": ["-a\n", " -a", "-a\x00", None]})
    assert escape_formulas(frame)["id"].to_list() == ["'-a\n", "' -a", "'-a", None]
