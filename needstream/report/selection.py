"""Restricts the side analyses of a report to the report's categories."""

import re
from collections.abc import Iterable, Sequence, Set

from msgspec.structs import replace

from needstream.store.sections import Section, Table

_CATEGORY_COLUMN = "category"


def select_sections(sections: Sequence[Section], categories: Set[str], workspace_categories: Set[str]) -> list[Section]:
    """Return the parts of `sections` that concern `categories` only.

    A section whose tables have a `category` column is filtered by it. Any other is included or omitted whole. One
    that declares no categories is assumed to concern all `workspace_categories`.
    """
    selected = []
    for section in sections:
        row_categories = {name for table in section.tables for name in _get_row_categories(table)}
        if (row_categories or set(section.categories) or workspace_categories) <= categories:
            selected.append(section)
        elif row_categories & categories:
            selected.append(_filter_section(section, categories, (row_categories | workspace_categories) - categories))
    return selected


def _filter_section(section: Section, categories: Set[str], other_categories: Iterable[str]) -> Section:
    other_names = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, other_categories))})(?!\w)")
    title_suffixes = tuple(f": {category}" for category in categories)
    return replace(
        section,
        notes=[note for note in section.notes if not other_names.search(note)],
        charts=[chart for chart in section.charts if chart.title.endswith(title_suffixes)],
        tables=[_filter_table(table, categories) for table in section.tables],
    )


def _filter_table(table: Table, categories: Set[str]) -> Table:
    if _CATEGORY_COLUMN not in table.columns:
        return table
    rows = [row for row, name in zip(table.rows, _get_row_categories(table), strict=True) if name in categories]
    return replace(table, rows=rows, all_rows=len(rows))


def _get_row_categories(table: Table) -> list[str]:
    if _CATEGORY_COLUMN not in table.columns:
        return []
    index = table.columns.index(_CATEGORY_COLUMN)
    return [str(row[index]) for row in table.rows]
