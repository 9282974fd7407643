"""Time each feature through the CLI and through Python, on a small and a large input.

python -m benchmarks.features DATA [FEATURE...]
A command is timed as a whole process. A Python call is timed after one warm-up call on the small input.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import needstream
from benchmarks.timing import run_needstream
from needstream.backtest.replay import backtest
from needstream.posts.categories import parse_category
from needstream.upkeep.erasing import erase, erasures_of
from needstream.upkeep.rebuilding import rebuild

TEST_FROM = date(2015, 1, 1)
PHRASE = "cherry"


def write_inputs(data_directory: Path, directory: Path, stride: int) -> str:
    """Write every `stride`-th row of each corpus to `directory`, and return the id of one post."""
    directory.mkdir()
    wine = pl.read_parquet(data_directory / "posts/wine.parquet").sort("date").gather_every(stride)
    is_last_month = pl.col("date").dt.truncate("1mo") == pl.col("date").dt.truncate("1mo").max()
    sales = pl.read_csv(data_directory / "sales/film_sales.csv")
    is_sampled_film = pl.col("product").is_in(sales["product"].unique().sort().gather_every(stride).implode())
    labelled = pl.read_csv(data_directory / "labelled/intent.csv").filter(split="train")
    wine.filter(~is_last_month).write_csv(directory / "wine.csv")
    wine.filter(is_last_month).write_csv(directory / "month.csv")
    sales.filter(is_sampled_film).write_csv(directory / "sales.csv")
    labelled.select("text", "positive", "negative", "wish").gather_every(stride).write_csv(directory / "labelled.csv")
    pl.read_parquet(data_directory / "sales/film_reviews.parquet").filter(is_sampled_film).write_parquet(
        directory / "films.parquet"
    )
    for corpus in ("electronics", "reddit_shaving"):
        pl.read_parquet(data_directory / f"posts/{corpus}.parquet").gather_every(stride).write_parquet(
            directory / f"{corpus}.parquet"
        )
    return wine["id"][-500]


def rebuild_workspace(workspace: needstream.Workspace) -> None:
    rebuild(workspace.store, needstream.Models(signal_models=("question",)))
    workspace.refresh()


@dataclass(frozen=True)
class Feature:
    name: str
    command: str  # {} is the input directory, and {post} a post's id
    call: Callable[[Path, needstream.Workspace, str], object]


FEATURES = (
    Feature("check", "check {}/wine.csv", lambda directory, *_: needstream.check_posts(directory / "wine.csv")),
    Feature(
        "intent",
        "intent {}/wine.csv --format csv",
        lambda directory, *_: needstream.label_intent(directory / "wine.csv"),
    ),
    Feature("run", "run {}/wine.csv", lambda directory, workspace, _: workspace.run(directory / "wine.csv")),
    Feature(
        "run, one more month",
        "run {}/month.csv",
        lambda directory, workspace, _: workspace.run(directory / "month.csv"),
    ),
    Feature(
        "forecasts --all", "forecasts --all --format csv", lambda _, workspace, __: workspace.forecasts(month="all")
    ),
    Feature("phrase", f"phrase {PHRASE}", lambda _, workspace, __: needstream.Explorer(workspace).phrase(PHRASE)),
    Feature(
        "report",
        "report {}/a.html",
        lambda directory, workspace, _: needstream.write_report(workspace, directory / "a.html"),
    ),
    Feature(
        "report, XLSX",
        "report {}/a.xlsx --all",
        lambda directory, workspace, _: needstream.write_report(workspace, directory / "a.xlsx", month="all"),
    ),
    Feature("backtest", "backtest", lambda _, workspace, __: backtest(workspace)),
    Feature(
        "backtest, paper", "backtest --protocol paper", lambda _, workspace, __: needstream.paper_backtest(workspace)
    ),
    Feature(
        "train",
        "train --out {}/ranker",
        lambda directory, workspace, _: needstream.train_ranker(workspace, directory / "ranker"),
    ),
    Feature(
        "export",
        "export {}/copy",
        lambda directory, workspace, _: needstream.copy_workspace(workspace.store.location, directory / "copy"),
    ),
    Feature("erase", "erase --post {post}", lambda _, workspace, post: erase(workspace.store, erasures_of([post], []))),
    Feature("rebuild", "rebuild --signal-model question", lambda _, workspace, __: rebuild_workspace(workspace)),
    Feature(
        "intent-train",
        "intent-train {}/labelled.csv",
        lambda directory, *_: needstream.train_intent(pl.read_csv(directory / "labelled.csv")),
    ),
    Feature(
        "sales",
        f"sales --sales {{}}/sales.csv --reviews {{}}/films.parquet --test-from {TEST_FROM} --format csv",
        lambda directory, *_: needstream.forecast_sales(
            directory / "sales.csv", directory / "films.parquet", test_from=TEST_FROM
        ),
    ),
    Feature(
        "buyers",
        "buyers {}/reddit_shaving.parquet --category razor",
        lambda directory, *_: needstream.find_buyers(directory / "reddit_shaving.parquet", [parse_category("razor")]),
    ),
    Feature(
        "transfer",
        "transfer {}/electronics.parquet --target phone --rival camera",
        lambda directory, *_: needstream.transfer_needs("phone", "camera", directory / "electronics.parquet"),
    ),
)
_COMMANDS_WITHOUT_WORKSPACE = ("check", "intent", "intent-train", "sales", "buyers", "transfer")


def main(data_directory: Path, temp_directory: Path, requested: list[str]) -> None:
    sizes = {"small command": 10, "large command": 1, "warm-up": 10, "small call": 10, "large call": 1}
    post_ids = {
        name: write_inputs(data_directory, temp_directory / name.replace(" ", "-"), stride)
        for name, stride in sizes.items()
    }
    fastest = min((run_needstream("--help") for _ in range(3)), key=lambda measurement: measurement.seconds)
    print(f"needstream --help: {fastest.seconds:.2f} s (target 0.3 s)")
    headers = ("small command", "large command", "its peak GB", "small call", "large call")
    print(f"{'Seconds':20}" + "".join(f"{header:>15}" for header in headers))
    for feature in FEATURES:
        command_name, cells = feature.command.split()[0], []
        if requested and command_name not in requested:
            continue
        for name, post in post_ids.items():
            directory = temp_directory / name.replace(" ", "-")
            if name.endswith("command"):
                workspace_flags = (
                    [] if command_name in _COMMANDS_WITHOUT_WORKSPACE else ["--workspace", directory / "workspace"]
                )
                measurement = run_needstream(
                    *(word.format(directory, post=post) for word in feature.command.split()), *workspace_flags
                )
                cells += (
                    [measurement.seconds, measurement.gigabytes] if name.startswith("large") else [measurement.seconds]
                )
                continue
            with needstream.Workspace(directory / "workspace", create=True) as workspace:
                start = time.perf_counter()
                feature.call(directory, workspace, post)
                cells += [time.perf_counter() - start] if name != "warm-up" else []
        print(f"{feature.name:20}" + "".join(f"{cell:15.2f}" for cell in cells), flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory), sys.argv[2:])
