import io
import json
from pathlib import Path

import polars as pl
import pytest

from needstream.intent.labelling import label_intent

SLANG = "This kettle lives rent free in my basket"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_csv(captured):
    return pl.read_csv(io.StringIO(captured.out), infer_schema=False)


def test_intent_prints_every_row_in_order(run_cli):
    rows = [{"id": "a", "text": "I will buy it again."}, {"text": ""}, {"text": "[deleted]"}, {"id": "a", "text": "Hi"}]
    Path("posts.jsonl").write_text("\n".join([*map(json.dumps, rows), "{broken", '{"text": "RT @x: never again"}']))
    captured = run_cli("intent", "posts.jsonl", "--format", "csv")
    assert captured.out.startswith("id,positive,negative,unknown,")
    assert parse_csv(captured).select("id", "positive", "negative", "unknown").rows() == [
        ("a", "1", "0", "0"),
        ("2", "0", "0", "1"),
        ("3", "0", "0", "1"),
        ("a", "0", "0", "1"),
        ("5", None, None, None),
        ("6", "0", "1", "0"),
    ]
    assert "line 5" in captured.err


def test_intent_concatenates_files(run_cli):
    Path("posts.csv").write_text("title,text\nWould buy again,Fine \x1b[31mkettle\n")
    rows = json.loads(run_cli("intent", "posts.csv", "posts.csv", "--format", "json").out)
    assert [(row["id"], row["positive"]) for row in rows] == [("1", 1), ("2", 1)]
    assert rows[0]["model"].startswith("intent-")
    output = run_cli("intent", "posts.csv").out
    assert "positive 9" in output
    assert "\x1b" not in output


def test_intent_escapes_csv_formulas(run_cli):
    Path("posts.csv").write_text("id,text\n=1+1,=cmd()\n")
    assert parse_csv(run_cli("intent", "posts.csv", "--format", "csv")).select("id", "text").row(0) == (
        "'=1+1",
        "'=cmd()",
    )


def test_feedback_corrects_model_until_reset(run_cli):
    Path("posts.csv").write_text(f"text\n{SLANG}\n")
    before = parse_csv(run_cli("intent", "posts.csv", "--format", "csv"))
    assert before["positive"].item() == "0"
    before.with_columns(positive=1).write_csv("edited.csv")
    run_cli("feedback", "edited.csv")
    after = parse_csv(run_cli("intent", "posts.csv", "--format", "csv"))
    assert after.select("positive", "unknown").row(0) == ("1", "0")
    assert after["model"].item().startswith(before["model"].item() + "+1-")
    assert parse_csv(run_cli("feedback", "--format", "csv")).rows() == [(SLANG, "1", "0", "0")]
    assert label_intent(pl.DataFrame({"text": [SLANG]}), workspace="needstream-workspace")["positive"].item()
    run_cli("feedback", "--reset")
    assert parse_csv(run_cli("intent", "posts.csv", "--format", "csv")).equals(before)


def test_invalid_feedback_file_changes_nothing_even_with_reset(run_cli):
    Path("good.csv").write_text(f"text,positive\n{SLANG},yes\n")
    Path("bad.csv").write_text("text,positive\nfine,1\nhm,perhaps\n")
    run_cli("feedback", "good.csv")
    assert "perhaps" in run_cli("feedback", "bad.csv", "--reset", exit_code=1).err
    assert parse_csv(run_cli("feedback", "--format", "csv")).rows() == [(SLANG, "1", None, None)]


def test_intent_rejects_missing_workspace(run_cli):
    Path("posts.csv").write_text("text\nfine\n")
    assert "no workspace at typo" in run_cli("intent", "posts.csv", "--workspace", "typo", exit_code=1).err


def test_intent_uses_trained_model(run_cli, labelled_posts):
    labelled_posts.rename({"positive": "negative", "negative": "positive"}).write_csv("swapped.csv")
    scores = parse_csv(run_cli("intent-train", "swapped.csv", "--folds", "2", "--save", "mine", "--format", "csv"))
    assert scores.columns[:4] == ["method", "label", "posts", "f1"]
    Path("posts.csv").write_text("text\nI will buy it again.\n")
    assert (
        parse_csv(run_cli("intent", "posts.csv", "--intent-model", "mine", "--format", "csv"))["negative"].item() == "1"
    )
