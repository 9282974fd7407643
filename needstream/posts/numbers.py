"""Parse numbers in spreadsheet formats: $1,234.50, 1.234,5, 1 234, (12), 15%."""

import polars as pl

AMBIGUOUS_DECIMAL_MARK = (
    r"^[^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*$"  # 1,234 and 1.234 may hold thousands or decimals
)
DECIMAL_COMMA = r",(?:[0-9]{1,2}|[0-9]{4,})[^0-9,.]*$|\.[0-9]{3}[.,][0-9]|^[^0-9]*(?:0|[0-9]{4,}),[0-9]"
DECIMAL_POINT = r"\.(?:[0-9]{1,2}|[0-9]{4,})[^0-9,.]*$|,[0-9]{3}[.,][0-9]|^[^0-9]*(?:0|[0-9]{4,})\.[0-9]"
_LEADING_NUMBER = r"^\[?(-?[0-9](?:[0-9]|[.,'][0-9]| [0-9]{3})*)(?:$|[^0-9A-Za-z.,]|, )"
_UNITS_AND_SPACING = r"[\s\p{Sc}'\u{2019}%]|^(?:USD|EUR|GBP|CHF|US)|(?:USD|EUR|GBP|CHF)$"


def parse_numbers(text: pl.Expr, decimal_mark: str) -> pl.Expr:
    """Parse `text`, with null where it is not a finite number. `decimal_mark` applies only to ambiguous values."""
    stripped = text.str.replace_all(_UNITS_AND_SPACING, "").str.replace(r"^\((.*)\)$", "-$1").str.replace("\u2212", "-")
    has_decimal_comma = stripped.str.contains(DECIMAL_COMMA) | (
        stripped.str.contains(AMBIGUOUS_DECIMAL_MARK) & (decimal_mark == ",")
    )
    normalized = pl.when(has_decimal_comma).then(stripped.str.replace_many({".": ",", ",": "."})).otherwise(stripped)
    has_digit_groups = normalized.str.contains(r"^[+-]?[0-9]{1,3}(?:,[0-9]{2,3})*,[0-9]{3}(?:\.[0-9]*)?$")
    number = (
        pl.when(has_digit_groups)
        .then(normalized.str.replace_all(",", ""))
        .otherwise(normalized)
        .cast(pl.Float64, strict=False)
    )
    return pl.when(number.is_finite()).then(number / pl.when(text.str.ends_with("%")).then(100).otherwise(1))


def parse_leading_numbers(texts: pl.Series, decimal_mark: str) -> pl.Series:
    """Parse the number at the start of each text, as in '4.0 out of 5 stars' or '[2, 3]'."""
    numbers = texts.cast(pl.Float64, strict=False)
    if numbers.null_count() > texts.null_count():
        leading = pl.first().str.normalize("NFKC").str.extract(_LEADING_NUMBER)
        formatted_numbers = texts.to_frame().select(leading).select(parse_numbers(pl.first(), decimal_mark)).to_series()
        numbers = numbers.fill_null(formatted_numbers)
    return numbers.set(~numbers.is_finite(), None)


def parse_counts(texts: pl.Series, delimiter: str | None) -> pl.Series:
    """Parse counts such as likes and replies.

    A point is a thousands separator if `delimiter` is ";". In a typed input (`delimiter` is None) it is one only if the
    value ends in 0, as no formatted float does.
    """
    if delimiter in (";", None):
        last_digit = "[0-9]" if delimiter else "0"
        texts = texts.str.replace(rf"^([1-9][0-9]{{0,2}})\.([0-9]{{2}}{last_digit})$", "$1$2")
    return parse_leading_numbers(texts, ".")
