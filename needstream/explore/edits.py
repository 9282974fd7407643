"""Lists a workspace's merged and hidden phrases, and reads such lists from files."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from needstream.explore.records import Edits
from needstream.forecast.curation import Curation, compute_phrase_keys, index_phrases_by_key
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.posts.reading import get_table_options
from needstream.posts.tables import Column, read_table
from needstream.text.cleaning import clean_text

TableInput = str | Path | pl.DataFrame
_PHRASE_HEADERS = ("phrase", "phrases", "keyphrase", "need", "term", "word")
_ALIAS_COLUMNS = {
    "phrase": Column("text", (*_PHRASE_HEADERS, "alias", "variant", "from")),
    "into": Column("text", ("merge_into", "to", "target", "canonical")),
}


def get_edits(curation: Curation) -> Edits:
    return Edits(dict(sorted(curation.aliases.items())), list(curation.ignored))


def select_edits(curation: Curation, keys: Sequence[str]) -> Edits:
    """Return the edits that apply to the keyphrases in `keys`."""
    merged, hidden = index_phrases_by_key(curation.aliases), index_phrases_by_key(curation.ignored)
    return Edits(
        {merged[key]: curation.aliases[merged[key]] for key in keys if key in merged},
        [hidden[key] for key in keys if key in hidden],
    )


def read_aliases(source: TableInput, options: ReadOptions = DEFAULT_OPTIONS) -> list[tuple[str, str]]:
    """Read pairs from the columns `phrase` and `into`, skipping rows whose two values are the same keyphrase."""
    table = read_table(source, _ALIAS_COLUMNS, get_table_options(options, "aliases", _ALIAS_COLUMNS))
    phrases, targets = (clean_text(column).to_list() for column in table)
    rows = zip(phrases, targets, compute_phrase_keys(phrases), compute_phrase_keys(targets), strict=True)
    return [(phrase, target) for phrase, target, key, target_key in rows if key != target_key]


def read_ignored(source: TableInput, options: ReadOptions = DEFAULT_OPTIONS) -> list[str]:
    """Read phrases from the column `phrase`, or from a .txt file with one phrase per line."""
    columns = {"text": Column("text", _PHRASE_HEADERS)}  # only a single `text` column may lack a header
    table_options = get_table_options(options, "ignore", () if str(source).endswith(".txt") else columns)
    phrases = clean_text(read_table(source, columns, table_options)["text"]).to_list()
    return phrases[1:] if phrases and phrases[0].lower() in _PHRASE_HEADERS else phrases
