"""Parse category definitions, and select the sentences of a post that are about each category.

Each phrase is expanded into all its spellings, so that any number of phrases is matched in one pass.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.files import strip_extensions
from needstream.store.settings import Category
from needstream.text.cleaning import join_title_and_text, split_sentences, strip_markup

_MAX_JOINABLE_WORDS = 4  # a longer phrase matches only with all its spaces
_MIN_PART_LENGTH = 3  # 'lipbalm' matches 'lip balm', but 'apart' does not match 'a part'
_IRREGULAR_PLURALS = (("mouse", "mice"), ("tooth", "teeth"), ("foot", "feet"), ("man", "men"), ("child", "children"))
# Without the final "s", these are different words or none.
_NO_SINGULAR_PATTERN = re.compile(
    "shorts|glasses|jeans|tights|pants|briefs|boxers|trunks|flats|news|goods|arms|spirits|greens|sweets|windows"
    "|lens|canvas|atlas|series|species|chaos|ios|macos|gas"
)

_TARGET_SCHEMA = pl.Schema({"row": pl.UInt32(), "category": pl.String(), "text": pl.String()})
_MAX_PHRASE_LENGTH = 100


@dataclass(frozen=True)
class Spellings:
    whole_phrases: list[str]  # a matching sentence contains one of these after `pad_word_boundaries`
    substrings: list[str]  # a prefilter: the lowercased post then contains one of these before sentence splitting


def pad_word_boundaries(texts: pl.Expr) -> pl.Expr:
    """Lowercase `texts` and delimit every word by spaces: "Lip-balm, too" -> " lip balm , too "."""
    separated = texts.str.to_lowercase().str.replace_all(r"[^\p{L}\p{N} -]", " $0 ")
    return pl.format(" {} ", separated).str.replace_all(r"[ -]{2,}|-", " ")


@lru_cache(maxsize=1024)
def expand_spellings(phrases: tuple[str, ...]) -> Spellings:
    """Return the singular, plural, joined and split spellings of `phrases`."""
    whole_phrases, substrings = set[str](), set[str]()
    normalized = strip_markup(pl.Series(phrases, dtype=pl.String)).str.strip_chars_start("#@ ")
    for phrase in normalized.to_frame().select(pad_word_boundaries(pl.first())).to_series():
        tokens = phrase.replace("_", " ").split()
        # The noun that takes the plural is the last word, or the one before 'of': 'bars of soap'.
        noun_index = [*tokens, "of"].index("of") - 1
        forms = [
            get_singular_and_plural(token) if index == noun_index and token.isalnum() else {token}
            for index, token in enumerate(tokens)
        ]
        substrings |= max(forms, key=lambda words: min(map(len, words)), default=set())
        separator_options = [{" ", ""} if len(tokens) <= _MAX_JOINABLE_WORDS else {" "}] * (len(tokens) - 1)
        for words, separators in product(product(*forms), product(*separator_options)):
            spelling = "".join(word + separator for word, separator in zip(words, (*separators, ""), strict=False))
            whole_phrases |= {spelling, spelling.replace(" ' ", "")}
        if len(tokens) == 1:  # one word may be written as two
            for word, split_index in product(
                forms[0], range(_MIN_PART_LENGTH, min(map(len, forms[0])) - _MIN_PART_LENGTH + 1)
            ):
                whole_phrases.add(f"{word[:split_index]} {word[split_index:]}")
                substrings.add(word[:split_index] if 2 * split_index >= len(tokens[0]) else word[split_index:])
    return Spellings([f" {spelling} " for spelling in whole_phrases if spelling], list(substrings))


def contains_any(texts: pl.Expr, spellings: list[str]) -> pl.Expr:
    return texts.str.contains_any(pl.lit(spellings, pl.List(pl.String)))


def get_singular_and_plural(word: str) -> set[str]:
    """Return both forms: 'battery' and 'batteries' each give both. Forms that are not words are harmless."""
    if _NO_SINGULAR_PATTERN.fullmatch(word):
        return {word, word + "es"}
    forms = {word, word + "es" if word.endswith(("s", "x", "z", "ch", "sh")) else word + "s"}
    endings = [("y", "ies"), ("f", "ves"), ("fe", "ves"), ("o", "oes"), *_IRREGULAR_PLURALS]
    endings += [(end, end + "es") for end in ("ss", "x", "ch", "sh", "lens")]
    for singular_ending, plural_ending in endings:
        if word.endswith(singular_ending) and len(word) > 2:
            forms.add(word.removesuffix(singular_ending) + plural_ending)
        if word.endswith(plural_ending) and len(singular := word.removesuffix(plural_ending) + singular_ending) > 2:
            forms.add(singular)
    if len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us", "is")):
        forms.add(word[:-1])
    return forms


def parse_category(definition: str) -> Category:
    """Parse a category definition, as given to --category.

    Args:
        definition: "NAME=PHRASE,PHRASE,-EXCLUDED". Without a phrase, the name is the phrase.

    Returns:
        The category, with its name normalized.

    Raises:
        NeedstreamError: The name or a phrase is empty, the name has a comma, or a phrase exceeds 100 characters.

    Examples:
        >>> category = needstream.parse_category("Soap=soap,bar soap,-soap opera")
        >>> category.name, category.phrases, category.excluded
        ('soap', ('soap', 'bar soap'), ('soap opera',))
    """
    name, _, phrase_list = definition.partition("=")
    items = [" ".join(item.strip(" \"'").split()) for item in phrase_list.split(",")]
    excluded = tuple(item[1:].strip(" \"'") for item in items if item.startswith("-"))
    phrases = tuple(item for item in items if item and not item.startswith("-")) or (normalize_category_name(name),)
    if not name.strip() or "," in name or not all(phrase.strip("-_#@' ") for phrase in phrases + excluded):
        raise NeedstreamError(f"{definition!r} is not a category. Write NAME=PHRASE,PHRASE,-EXCLUDED.")
    if max(map(len, phrases + excluded)) > _MAX_PHRASE_LENGTH:
        raise NeedstreamError(
            f"A phrase of {name!r} is longer than {_MAX_PHRASE_LENGTH} characters. Separate phrases with commas."
        )
    return Category(normalize_category_name(name), phrases, excluded)


def normalize_category_names(names: pl.Expr) -> pl.Expr:
    """Normalize Unicode form, case, whitespace and trailing punctuation. An empty name becomes null."""
    normalized = names.str.normalize("NFKC").str.replace_all(r"[\s\p{Cc}]+", " ").str.to_lowercase()
    normalized = normalized.str.strip_chars_start(" ").str.strip_chars_end(" .,;:")
    return pl.when(normalized != "").then(normalized)


@lru_cache(maxsize=1024)
def normalize_category_name(name: str) -> str:
    """Normalize one name: ' Lip  Balm' -> 'lip balm'."""
    return pl.select(normalize_category_names(pl.lit(name))).item() or ""


def get_default_category(inputs: Sequence[str | Path] | str | Path | pl.DataFrame) -> str:
    """Return the category for posts that have none: the first file's name, or "posts"."""
    if isinstance(inputs, pl.DataFrame):
        return "posts"
    first_input = inputs if isinstance(inputs, str | Path) else next(iter(inputs), "-")
    return "posts" if str(first_input) == "-" else normalize_category_name(strip_extensions(first_input)) or "posts"


def select_target_sentences(
    posts: pl.DataFrame, categories: Sequence[Category], default: str | None, *, default_is_pinned: bool = False
) -> pl.DataFrame:
    """Return one row per post and category that it is about, with the cleaned sentences, one per line.

    All sentences of a post with a `category` value belong to that category. Other posts are matched against
    `categories` or, if that is empty, assigned entirely to `default`. With `default_is_pinned`, both apply.
    """
    category_names = normalize_category_names(pl.col("category").cast(pl.String))
    rows = posts.select(category=category_names, text=join_title_and_text(posts)).with_row_index("row")
    if default is not None and (default_is_pinned or not categories):
        assigned_rows = rows.with_columns(pl.col("category").fill_null(normalize_category_name(default)))
        categories = [
            category
            for category in categories
            if normalize_category_name(category.name) != normalize_category_name(default)
        ]
    else:
        assigned_rows = rows.filter(pl.col("category").is_not_null())
    parts = [pl.DataFrame(schema=_TARGET_SCHEMA)]
    if assigned_rows.height:
        parts.append(assigned_rows.with_columns(text=split_sentences(strip_markup(assigned_rows["text"]))))
    if categories and rows["category"].has_nulls():
        parts += _match_sentences(rows.filter(pl.col("category").is_null()), categories)
    return pl.concat(parts).sort("row", "category")


def _match_sentences(rows: pl.DataFrame, categories: Sequence[Category]) -> list[pl.DataFrame]:
    text = pl.col("text")
    rows = rows.with_columns(text=strip_markup(rows["text"]))
    # Most social posts are about none of the categories, and need no cleaning.
    substrings = [
        substring for category in categories for substring in expand_spellings(tuple(category.phrases)).substrings
    ]
    rows = rows.filter(contains_any(text.str.to_lowercase(), substrings))
    if rows.is_empty():
        return []
    sentences = rows.with_columns(text=split_sentences(rows["text"]).str.split("\n")).explode("text")
    sentences = sentences.with_columns(words=pad_word_boundaries(text))
    match_by_category: dict[str, pl.Expr] = {}
    for category in categories:
        is_match = contains_any(pl.col("words"), expand_spellings(tuple(category.phrases)).whole_phrases)
        if category.excluded:
            is_match &= ~contains_any(pl.col("words"), expand_spellings(tuple(category.excluded)).whole_phrases)
        name = normalize_category_name(category.name)
        match_by_category[name] = match_by_category[name] | is_match if name in match_by_category else is_match
    return [
        sentences.filter(is_match)
        .group_by("row")
        .agg(text.str.join("\n"))
        .select("row", pl.lit(name).alias("category"), text)
        for name, is_match in match_by_category.items()
    ]
