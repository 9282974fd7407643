"""Groups rows by month in a temporary file, so that input in any date order needs memory for a few months only."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile

import polars as pl

ROWS_IN_MEMORY = 20_000
SPILL_THRESHOLD_BYTES = 64 << 20


def group_by_month(frames: Iterable[pl.DataFrame], months: pl.Series) -> Iterator[tuple[str, int, pl.DataFrame]]:
    """Yield the rows of each category and month. `months` must include the month of every row in `frames`."""
    month_counts = months.rename("month").value_counts().sort("month")
    bucket_index = pl.col("month").replace_strict(
        month_counts["month"], month_counts["count"].cum_sum() // ROWS_IN_MEMORY
    )
    byte_ranges: dict[int, list[tuple[int, int]]] = defaultdict(list)
    with SpooledTemporaryFile(SPILL_THRESHOLD_BYTES) as spill:  # unlinked, so a killed process leaves no text on disk
        for frame in frames:
            for (bucket,), rows in frame.group_by(bucket_index.alias("bucket")) if frame.height else ():
                buffer = io.BytesIO()
                rows.write_ipc(buffer, compression="lz4")
                byte_ranges[bucket].append((spill.tell(), spill.write(buffer.getbuffer())))
        for bucket in sorted(byte_ranges):
            chunks = []
            for start, size in byte_ranges[bucket]:
                spill.seek(start)
                chunks.append(pl.read_ipc(spill.read(size)))
            for (category, month), rows in pl.concat(chunks, how="diagonal").group_by("category", "month"):
                yield category, month, rows
