"""Time the HTTP API's ingest, intent and export endpoints: python -m benchmarks.http_api DATA

Each result is the median of five requests with different bodies, after one warm-up request.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import polars as pl

from benchmarks.pages import start_server
from needstream.store.corrections import Correction, add_corrections
from needstream.workspace import Workspace

REQUEST_COUNT = 5
CORRECTION_COUNT = 1_000


def time_request(name: str, request: Callable[[int], httpx.Response]) -> None:
    seconds = []
    for index in range(REQUEST_COUNT + 1):
        start = time.perf_counter()
        request(index).raise_for_status()
        seconds.append(time.perf_counter() - start)
    print(f"{name:50} {median(seconds[1:]):6.3f} s", flush=True)


def main(data_directory: Path, directory: Path) -> None:
    wine = (
        pl.read_parquet(data_directory / "posts/wine.parquet").sort("date").with_columns(pl.col("date").dt.to_string())
    )
    reserved_count = 7 * 1_000
    stored, reserved = wine.head(-reserved_count), wine.tail(reserved_count)
    with Workspace(directory, create=True) as workspace:
        workspace.run(stored)
    with start_server(directory) as (client, _):

        def build_export_request(output_format: str) -> Callable[[int], httpx.Response]:
            return lambda _: client.get("api/export", params={"format": output_format})

        for output_format in ("html", "xlsx", "csv"):
            time_request(f"GET export, {output_format}", build_export_request(output_format))

        def build_intent_request(size: int) -> Callable[[int], httpx.Response]:
            return lambda index: client.post(
                "api/intent", json={"texts": list(reserved["text"].slice(index * size, size))}
            )

        def build_posts_request(offset: int, size: int) -> Callable[[int], httpx.Response]:
            return lambda index: client.post("api/posts", json=reserved.slice(offset + index * size, size).to_dicts())

        time_request("POST intent, 1 text", build_intent_request(1))
        time_request("POST intent, 1,000 texts", build_intent_request(1_000))
        time_request("POST posts, 1 post", build_posts_request(0, 1))
        time_request("POST posts, 1,000 posts", build_posts_request(1_000, 1_000))
        with Workspace(directory) as workspace:
            texts = stored["text"].filter(stored["text"].str.contains(r"\w")).head(CORRECTION_COUNT)
            add_corrections(workspace.store, [Correction(text, wish=False) for text in texts])
        time_request(f"POST intent, 1 text, {CORRECTION_COUNT:,} corrections", build_intent_request(1))
        time_request(f"POST intent, 1,000 texts, {CORRECTION_COUNT:,} corrections", build_intent_request(1_000))


if __name__ == "__main__":
    with TemporaryDirectory() as temp_directory:
        main(Path(sys.argv[1]), Path(temp_directory))
