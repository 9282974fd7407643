"""The report sections that side analyses store in a workspace."""

from typing import Any

import msgspec
import polars as pl

from needstream.store.keys import SECTIONS_PREFIX
from needstream.store.protocol import Store

MAX_TABLE_ROWS = 200
QUOTE_COLUMNS = ("example", "evidence", "text")  # a section holds post text under these column names only


class Line(msgspec.Struct, frozen=True):
    """A chart series, with one value for each `Chart.x` or None for a gap. `low` and `high` bound a shaded band."""

    label: str
    values: list[float | None]
    dashed: bool = False
    low: list[float | None] | None = None
    high: list[float | None] | None = None


class Chart(msgspec.Struct, frozen=True):
    title: str
    x: list[str]
    lines: list[Line]
    unit: str = ""


class Table(msgspec.Struct, frozen=True):
    title: str
    columns: list[str]
    rows: list[tuple[Any, ...]]
    all_rows: int  # the row count before truncation to MAX_TABLE_ROWS


class Section(msgspec.Struct, frozen=True):
    name: str
    title: str
    notes: list[str] = []
    charts: list[Chart] = []
    tables: list[Table] = []
    categories: list[str] = []  # the section's categories, if its tables have no `category` column


def build_section_table(title: str, frame: pl.DataFrame) -> Table:
    return Table(title, frame.columns, frame.head(MAX_TABLE_ROWS).rows(), frame.height)


def save_section(store: Store, section: Section) -> None:
    """Store `section`, replacing the one with the same name."""
    store.put(SECTIONS_PREFIX + section.name, msgspec.json.encode(section))


def read_sections(store: Store) -> list[Section]:
    return [
        msgspec.json.decode(blob, type=Section) for blob in map(store.get, store.list_keys(SECTIONS_PREFIX)) if blob
    ]


def remove_quote_columns(section: Section) -> Section:
    """Return `section` without the QUOTE_COLUMNS of its tables."""
    tables = []
    for table in section.tables:
        indices = [index for index, name in enumerate(table.columns) if name not in QUOTE_COLUMNS]
        rows = [tuple(row[index] for index in indices) for row in table.rows]
        tables.append(msgspec.structs.replace(table, columns=[table.columns[index] for index in indices], rows=rows))
    return msgspec.structs.replace(section, tables=tables)
