"""Converts raw posts to plain text with one sentence per line.

`strip_markup` decodes HTML, BBCode, entities and decorative Unicode. It is the only step that may join or change
letters, so a word that is absent from its output is also absent from the final text. `split_sentences` does the rest.
"""

import html
import re
from collections.abc import Callable
from functools import partial

import polars as pl

IS_NON_ASCII = pl.first().str.len_bytes() != pl.first().str.len_chars()  # many times faster than a regex
_HTML_BLOCK_TAGS = "br|p|div|li|ul|ol|tr|td|th|table|h[1-6]|hr|pre|blockquote"
_HTML_INLINE_TAGS = (
    "a|b|i|u|s|em|strong|span|font|code|sup|sub|small|big|del|strike|img|input|center|html|body|video|iframe"
)
_BBCODE_TAGS = "b|i|u|s|url|spoiler|strike|noparse|code|color|size|center"
_TAG_RULES = (
    # Unbounded patterns are separate rules: in an alternation, each would rescan to the end after every match.
    (r"(?is)<(?:blockquote|script|style)(?:\s[^<>]*)?>.*?</(?:blockquote|script|style)>", "\n"),
    (r"(?is)\[quote(?:=[^\[\]]*)?\].*?\[/quote\]", "\n"),
    (r"(?s)<!--.*?-->", " "),
    (r"(?i)\[img\][^\[]*\[/img\]|\[\[(?:ASIN|VIDEOID):\w+", " "),
    (rf"(?i)</?(?:{_HTML_BLOCK_TAGS})(?:\s[^<>]*)?/?>|\[/?(?:h[1-6]|o?list|\*|table|t[rdh]|hr|quote)\]", "\n"),
    (rf"(?i)</?(?:{_HTML_INLINE_TAGS})(?:\s[^<>]*=[^<>]*|\s*/?)>|\[/?(?:{_BBCODE_TAGS})(?:=[^\[\]]*)?\]", ""),
)
# A scraper that drops tags leaves the page's JavaScript source in the text.
_JAVASCRIPT_FUNCTION = r"function ?[A-Za-z0-9_]*\([^()\n]*\)\s*\{"
_JAVASCRIPT_LINE = r"(?m)^.*[{};][ \t\r]*$|^[ \t]*(?://|/\*|(?:var|function|if) |[A-Za-z0-9_.]+\(|[0-9]+,[ \t\r]*$).*"
_HTML_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,10});")
# Windows-1252 punctuation that was decoded as Latin-1 becomes \x91 to \x97.
_ASCII_PUNCTUATION = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u00b4\u02bc\x91\x92", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb\x93\x94", '"'),
    **dict.fromkeys("\u2010\u2011\u2212", "-"),
    **dict.fromkeys("\u2012\u2013\u2014\u2015\x96\x97", " - "),
    **dict.fromkeys("\u2028\u2029\u2022\u25cf\u25aa\u25ba\x95", "\n"),
    **dict.fromkeys("\u2122\u00ae\u00a9", " "),
    "\x85": "...",
}
_INVISIBLE_CHARACTER = r"[[\p{Cf}\u{80}-\u{9f}\u{fffd}\u{fdfa}\u{fdfb}]--\u{200d}]"  # except the emoji joiner

_PROTECTED_SPACE = "\x01"  # placeholder for a space that is not a sentence boundary
_REMOVED = "\x02"  # placeholder for removed markup: becomes a space, unless punctuation follows

# Old web forms hard-wrap lines, leaving a trailing space or a bare carriage return.
_LINE_WRAP_RULES = (
    (r"\r\n", "\n"),
    (r" \r([^\r])| \n([a-z])|\r([a-z])", " $1$2$3"),
    (r"\r", "\n"),
    (r"\x1b\[[0-9;]*m|[\x00-\x09\x0b-\x1f\x7f]", " "),
)
_MARKDOWN_RULES = (
    (r">!|!<", " "),  # a spoiler tag, not a quotation
    (r"(?m)^ *>+(?:[ A-Za-z0-9\"'(*\[#@[^\x00-\x7f]].*)?$", ""),  # a quoted reply, but not >.< or >$50
    (r"\]\((?:(?:https?://|www\.|[/#])(?:[^()\s]|\([^()\s]*\))*(?: +\"[^\"\n]*\")?)?\)", _REMOVED),
    (r"~~[^~\n]+~~", " "),  # strikethrough
)
_LINK_RULES = (
    (
        r"(?i)(?:https?://|(?-u:\b)www\.|[a-z0-9.-]+\.(?:com|net|org|co|ly|be|io|uk)/)(?:[^\s\]]*[^\s)\].,!?])?",
        _REMOVED,
    ),
    (r"[A-Za-z0-9._+-]+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}", _REMOVED),
    (r"(^|[^A-Za-z0-9])@+[A-Za-z_][A-Za-z0-9_]*(?:[.@-][A-Za-z0-9_]+)*", f"$1{_REMOVED}"),
    (r"(^|[^A-Za-z0-9/'])/?[ru]/[A-Za-z0-9_-]{3,}", f"$1{_REMOVED}"),
)
_SYMBOL_RULES = (
    (r"[*_`~^\[\]\\]+", _REMOVED),
    (rf"\([ {_REMOVED}]*\)", _REMOVED),
    (rf"[ {_REMOVED}]*{_REMOVED}([.,:;!?')])", "$1"),
    (rf"\({_REMOVED}+", "("),
    (_REMOVED, " "),
    (r"\|", "\n"),
)
_HASHTAG_RULES = (*[(r"#([A-Z]?[a-z]{2,})([A-Z][a-z])", "$1 #$2")] * 4, (r"#+([A-Za-z]{2})", " $1"))
_NONFINAL_ABBREVIATIONS = r"Mrs?|Ms|Dr|St|Mt|[Vv]s|e\.g|i\.e|[Aa]pprox|esp|incl"
_ABBREVIATIONS = (
    r"etc|oz|lbs?|ft|min|hrs?|yrs?|mi|No|Co|Inc|Ltd|Jr|Bros|Vol|Jan|Feb|Aug|Sept?|Oct|Nov|Dec|[A-Za-z]\.[A-Za-z]"
)
_SPACING_RULES = (
    (r"  +", " "),
    *[(r"([a-z]{2}[.!?]+)([A-Z][a-z]|I[ '])", "$1 $2")] * 2,  # a missing space; twice, since matches can overlap
    (rf"(?-u:\b)({_NONFINAL_ABBREVIATIONS})\. ", f"$1.{_PROTECTED_SPACE}"),
    (rf"((?-u:\b)(?:{_ABBREVIATIONS})|\.)\. ([-(a-z0-9])", f"$1.{_PROTECTED_SPACE}$2"),
)
_SENTENCE_BREAKS = {
    f"{terminator}{closer} ": f"{terminator}{closer}\n" for terminator in ".!?" for closer in ("", '"', ")")
} | {_PROTECTED_SPACE: " "}
_LINE_RULES = (
    (
        r"(?m)^ ?(?:(?:[-+#=]+|[0-9]{1,2}[.)])(?: |$)|>+(?: |$)|>+(?-u:\b))+",
        "",
    ),  # bullets, numbers and horizontal rules
    (r" \n[ \n]*|\n[ \n]+", "\n"),
    (r" (an?|the|and|or|but|of|to|for|with|from|my|is|was|has|very)\n([a-z])", " $1 $2"),  # wrapped in mid-phrase
)


def strip_markup(texts: pl.Series, remaining_passes: int = 4) -> pl.Series:
    """'<p>#<span>vegan</span> &amp;amp; more</p>' -> '\\n#vegan & more\\n'."""
    plain = transform_matching(texts, r"&#?[A-Za-z0-9]+;", _decode_entities)
    plain = transform_matching(plain, IS_NON_ASCII, _normalize_characters)
    plain = transform_matching(plain, r"[<\[][A-Za-z/!*\[]", lambda tagged: apply_replacements(tagged, _TAG_RULES))
    plain = transform_matching(
        plain, _JAVASCRIPT_FUNCTION, lambda scraped: scraped.str.replace_all(_JAVASCRIPT_LINE, "")
    )
    changed_rows = (plain != texts).arg_true()  # removing one layer of markup can expose another
    return (
        plain.scatter(changed_rows, strip_markup(plain.gather(changed_rows), remaining_passes - 1))
        if remaining_passes and changed_rows.len()
        else plain
    )


def transform_matching(
    texts: pl.Series, pattern: str | pl.Expr, transform: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """Apply the expensive `transform` only to the texts that match `pattern`, a regex or a Boolean expression."""
    is_match = pl.first().str.contains(pattern) if isinstance(pattern, str) else pattern
    rows = texts.to_frame().select(is_match.arg_true()).to_series()
    return texts.clone().scatter(rows, transform(texts.gather(rows))) if rows.len() else texts


def apply_replacements(texts: pl.Series, rules: tuple[tuple[str, str], ...]) -> pl.Series:
    """Apply each (regex, replacement) of `rules` in order."""
    expression = pl.first()
    for pattern, replacement in rules:
        expression = expression.str.replace_all(pattern, replacement)
    return texts.to_frame().select(expression).to_series()


def _decode_entities(texts: pl.Series) -> pl.Series:
    return pl.Series([_HTML_ENTITY.sub(lambda match: html.unescape(f"&{match[1]};"), text) for text in texts])


def _normalize_characters(texts: pl.Series) -> pl.Series:
    texts = texts.str.replace_many(_ASCII_PUNCTUATION).str.replace_all(_INVISIBLE_CHARACTER, "")
    return transform_matching(
        texts, r"[[^\x00-\x7f]--\p{Emoji_Presentation}]", lambda non_ascii: non_ascii.str.normalize("NFKC")
    )


def clean_text(texts: pl.Series) -> pl.Series:
    """'**Great** soap. See https://a.com/b &amp; more' -> 'Great soap.\\nSee & more'. Null gives ''."""
    return split_sentences(strip_markup(texts.cast(pl.String).fill_null(""))).rename(texts.name)


def clean_posts(posts: pl.DataFrame) -> pl.Series:
    """Return each post's title and text as one cleaned text, title first."""
    return clean_text(join_title_and_text(posts))


def join_title_and_text(posts: pl.DataFrame) -> pl.Series:
    """Return the raw title and text joined by a newline. Omit a title that is a prefix of the text."""
    if "title" not in posts.columns or posts["title"].null_count() == posts.height:
        return posts["text"]
    title, text = pl.col("title"), pl.col("text")
    is_prefix = text.str.starts_with(title.str.strip_chars_end(". \u2026"))
    joined = pl.concat_str(pl.when(~is_prefix).then(title), text, separator="\n", ignore_nulls=True)
    return posts.select(joined.alias("text")).to_series()


def split_sentences(texts: pl.Series) -> pl.Series:
    """Remove Markdown and links from the output of `strip_markup`, and split it into lines. Never joins letters."""
    texts = transform_matching(
        texts, r"[\x00-\x09\x0b-\x1f\x7f]| \n", partial(apply_replacements, rules=_LINE_WRAP_RULES)
    )
    texts = transform_matching(
        texts, r"[>*_`~^\[\]\\|@]|!<|\( *\)|[Ww]{3}\.|[.:][A-Za-z]*/|[ru]/", _strip_markdown_and_links
    )
    texts = transform_matching(texts, "#", partial(apply_replacements, rules=_HASHTAG_RULES))
    texts = apply_replacements(texts, _SPACING_RULES).str.replace_many(_SENTENCE_BREAKS)
    return apply_replacements(texts, _LINE_RULES).str.strip_chars(" \n")


def _strip_markdown_and_links(texts: pl.Series) -> pl.Series:
    texts = transform_matching(
        apply_replacements(texts, _MARKDOWN_RULES), r"[/@]|[Ww]{3}\.", partial(apply_replacements, rules=_LINK_RULES)
    )
    return apply_replacements(texts, _SYMBOL_RULES)
