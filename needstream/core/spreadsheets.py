"""Escapes a frame so that a spreadsheet evaluates none of its cells as a formula."""

import polars as pl
import polars.selectors as cs

# A formula cannot call anything without parentheses, quotes, `!` or `|`, and joins need the id unchanged.
_SAFE_ID_PATTERN = r"^@?[\p{L}\p{Nd}_-]+$"


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Join string lists, drop control characters, and prefix ' to strings that would be evaluated as a formula.

    An `id` of letters, digits, `_` and `-` after an optional `@` stays unchanged.
    """
    text = cs.string().str.replace_all(r"[\p{Cc}&&[^\n\t]]", "")
    escaped = frame.with_columns(cs.list(cs.string()).list.join("; ")).with_columns(
        text.str.replace(r"^(\s*[=+\-@])", "'$1")
    )
    if frame.schema.get("id") != pl.String:
        return escaped
    return escaped.with_columns(frame["id"].zip_with(frame["id"].str.contains(_SAFE_ID_PATTERN), escaped["id"]))
