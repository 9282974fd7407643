"""The `run` and `forecasts` commands, and their Python equivalents."""

import io
import json
import os
import subprocess
import sys

import polars as pl
import pytest

import needstream
from needstream.core.months import get_month_start
from needstream.core.parallel import map_in_processes
from needstream.forecast import scorer
from tests.forecast.reviews import MONTHS, generate_reviews

POSTS = generate_reviews().filter(pl.col("date") >= get_month_start(MONTHS[-13])).drop("category")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    POSTS.write_csv("Blenders.csv")


def test_run_names_category_after_file_and_is_idempotent(run_cli):
    out, err = run_cli("run", "Blenders.csv")
    assert err == "Read 780: 780 counted, 0 duplicate, 0 rejected.\n"
    assert "blenders, 2020-12" in out
    assert "Provisional: 13 of 36" in out
    exported = run_cli("forecasts", "--all", "--top", "3", "--format", "csv").out
    assert exported.startswith("category,month,rank,phrase,probability,")
    assert pl.read_csv(io.StringIO(exported)).select("month", "rank").rows() == [
        (month, rank) for month in ("2020-11", "2020-12") for rank in (1, 2, 3)
    ]
    assert "0 counted, 780 duplicate" in run_cli("run", "Blenders.csv").err
    assert run_cli("forecasts", "--all", "--top", "3", "--format", "csv").out == exported


def test_python_api_matches_command_output(run_cli):
    run_cli("run", "Blenders.csv")
    printed = json.loads(run_cli("forecasts", "--format", "json").out)
    assert needstream.forecasts("needstream-workspace").to_dicts() == printed
    assert needstream.run(POSTS.with_columns(category=pl.lit("blenders"))).to_dicts() == printed


def test_second_file_extends_category_and_reports_rejected_row(run_cli):
    run_cli("run", "Blenders.csv")
    dates = ["2021-01-30", "soon", "2021-01-28", "2021-01-29"]
    pl.DataFrame({"date": dates, "text": "I love the glass jar."}).write_csv("more.csv")
    out, err = run_cli("run", "more.csv")
    assert "more.csv, line 3" in err
    assert "3 counted, 0 duplicate, 1 rejected" in err
    assert "blenders, 2021-01" in out


def test_category_definitions_are_stored_and_cannot_be_redefined(run_cli):
    _, err = run_cli("run", "Blenders.csv", "--category", "jar=jar", "--category", "lid=lid")
    assert "skipped (about no category)" in err
    assert needstream.Workspace("needstream-workspace").categories() == ["jar", "lid"]
    assert (
        "already defines the category 'jar'" in run_cli("run", "Blenders.csv", "--category", "jar=jug", exit_code=1).err
    )


def test_errors_name_missing_workspace_history_category_and_month(run_cli):
    assert "no workspace at needstream-workspace" in run_cli("forecasts", exit_code=1).err
    POSTS.head(100).write_csv("short.csv")
    assert "2 closed months" in run_cli("run", "short.csv").err
    assert "needs 12 months" in run_cli("forecasts", exit_code=1).err
    assert "The categories are: short" in run_cli("forecasts", "--category", "soap", exit_code=1).err
    assert "not a month" in run_cli("forecasts", "--month", "December", exit_code=1).err


def test_flag_overrides_variable_which_overrides_settings_file(run_cli, monkeypatch, tmp_path):
    (tmp_path / "needstream.toml").write_text('workspace = "from-file"\n')
    assert "from-file" in run_cli("forecasts", exit_code=1).err
    monkeypatch.setenv("NEEDSTREAM_WORKSPACE", "from-variable")
    assert "from-variable" in run_cli("forecasts", exit_code=1).err
    assert "from-flag" in run_cli("forecasts", "--workspace", "from-flag", exit_code=1).err
    (tmp_path / "needstream.toml").write_text('wrokspace = "x"\n')
    assert "'wrokspace'" in run_cli("forecasts", exit_code=1).err


def test_category_name_is_escaped_in_terminal_and_csv(run_cli):
    POSTS.with_columns(category=pl.lit("=cmd()\x1b[2J")).write_parquet("unsafe.parquet")
    assert "\x1b" not in run_cli("run", "unsafe.parquet").out
    assert run_cli("forecasts", "--format", "csv").out.splitlines()[1].startswith("'=cmd()")


def test_category_filter_matches_name_containing_equals_sign(run_cli):
    POSTS.with_columns(category=pl.lit("size=xl")).write_parquet("sizes.parquet")
    run_cli("run", "sizes.parquet")
    assert "size=xl, 2020-12" in run_cli("forecasts", "--category", "size=xl").out


def test_parallel_scoring_matches_serial_scoring(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "_MIN_PARALLEL_POSTS", 0)
    monkeypatch.setattr(scorer, "MONTHS_PER_TASK", 1)
    scoring_process_ids = []

    def map_and_record_process_ids(operation, *arguments, **keywords):
        def run_task(state, task):
            return os.getpid(), operation(state, task)

        for process_id, result in map_in_processes(run_task, *arguments, **keywords):
            scoring_process_ids.append(process_id)
            yield result

    monkeypatch.setattr(scorer, "map_in_processes", map_and_record_process_ids)
    forecasts = {}
    for process_count in (1, 2):
        scoring_process_ids.clear()
        with needstream.Workspace(tmp_path / str(process_count), create=True) as workspace:
            workspace.run("Blenders.csv", processes=process_count)
            forecasts[process_count] = workspace.select(month="all")
        is_child_process = [process_id != os.getpid() for process_id in scoring_process_ids]
        assert is_child_process == [process_count > 1] * 2  # one task per month
    assert len(forecasts[1]) == 2
    assert forecasts[1] == forecasts[2]


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_results_are_utf8_in_any_locale(tmp_path, encoding):
    text = "Café ☕ I will buy it again"
    (tmp_path / "posts.csv").write_text(f"text\n{text}\n", "utf-8")
    command = [sys.executable, "-m", "needstream", "intent", "posts.csv", "--format", "csv"]
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True).stdout
    assert pl.read_csv(printed)["text"].to_list() == [text]


def test_help_and_core_do_not_import_heavy_dependencies():
    def list_imported_modules(code):
        script = f"{code}; import sys; print(*sys.modules)"
        return set(
            subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
        )

    assert not {"polars", "numpy", "spacy"} & list_imported_modules(
        "from needstream.cli.app import build_app; build_app()"
    )
    assert not {"faust", "redis", "kafka", "sktime"} & list_imported_modules(
        "import needstream.ingest.file_loader, needstream.forecast.scorer"
    )
