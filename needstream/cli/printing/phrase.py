"""Print a phrase's details, and the list of phrase edits."""

import sys
from collections.abc import Iterable, Sequence

import msgspec
import polars as pl

from needstream.cli.options import OutputFormat
from needstream.cli.output import print_frame, print_note, strip_control_characters
from needstream.cli.printing.forecast import render_sparkline
from needstream.core.months import WINDOW_MONTHS
from needstream.explore.explorer import Explorer
from needstream.explore.records import Count, Edits, Phrase, Quotes
from needstream.explore.resolution import LIST_TITLES

_MAX_PRINTED_POSTS = 5
_MAX_PRINTED_MATCHES = 8


def print_phrases(
    explorer: Explorer, text: str, categories: Sequence[str], month: str | None, output_format: OutputFormat
) -> None:
    """Print the phrase `text` for `categories`, or for every category that mentions it. CSV is its monthly history."""
    available_categories = (
        summary.name for summary in explorer.overview().categories if not month or month in summary.months
    )
    # None selects the default category, whose error explains why `month` is unavailable.
    queried_categories: Sequence[str | None] = categories or list(available_categories) or [None]
    phrases = [explorer.phrase(text, name, month) for name in queried_categories]
    phrases = phrases if categories else [phrase for phrase in phrases if phrase.posts] or phrases[:1]
    if output_format is OutputFormat.csv:
        histories = [(phrase.category, explorer.history(text, phrase.category, month)) for phrase in phrases]
        rows = [
            (category, history.phrase, *counts)
            for category, history in histories
            for counts in zip(history.months, history.posts, history.all_posts, strict=True)
        ]
        print_frame(
            pl.DataFrame(rows, ["category", "phrase", "month", "posts", "all_posts"], orient="row"), output_format
        )
        return
    pages = [(phrase, explorer.posts(text, phrase.category, month, count=_MAX_PRINTED_POSTS)) for phrase in phrases]
    if output_format is OutputFormat.json:
        records = [msgspec.to_builtins(phrase) | {"quotes": quotes.quotes} for phrase, quotes in pages]
        sys.stdout.write(msgspec.json.encode(records).decode() + "\n")
        return
    for phrase, quotes in pages:
        lines = list(_iter_phrase_lines(phrase, quotes))
        if phrase.standing.status in ("absent", "no keyphrase", "too rare", "no need"):
            matches = explorer.search(text, phrase.category, month, _MAX_PRINTED_MATCHES + 1)[1:]
            lines += _format_field("Also found", _format_counts(Count(match.phrase, match.posts) for match in matches))
        print(strip_control_characters("\n".join(lines)))


def print_edits(edits: Edits, output_format: OutputFormat) -> None:
    rows = [(phrase, into, False) for phrase, into in edits.merged.items()] + [
        (phrase, None, True) for phrase in edits.hidden
    ]
    if rows or output_format is not OutputFormat.table:
        print_frame(pl.DataFrame(rows, {"phrase": str, "into": str, "hidden": bool}, orient="row"), output_format)
    else:
        print_note("No phrase is merged or hidden. `needstream phrase TEXT` looks one up.")


def _iter_phrase_lines(phrase: Phrase, quotes: Quotes) -> Iterable[str]:
    listing_status, need = phrase.standing, phrase.need
    yield f"\n{phrase.phrase} ({phrase.category}, {phrase.month})"
    yield (
        "" if listing_status.status == "listed" else "Not among the needs likely to grow. "
    ) + listing_status.explanation
    yield from (
        f"It is number {rank} of the {LIST_TITLES[name]} needs."
        for name, rank in listing_status.ranks.items()
        if name != "needs"
    )
    if phrase.posts:
        share = f"{phrase.posts:,} in {WINDOW_MONTHS} months, {phrase.posts / phrase.all_posts:.2%} of all"
        yield from _format_field("Posts", f"{share}  {render_sparkline(phrase.shares)}")
    if need:
        yield from _format_field("Chance", f"{need.probability:.0%}, {need.stage}")
        yield from _format_field(
            "Forecast",
            *(
                f"{outlook.share:.2%} of posts in {outlook.months} months ({outlook.low:.2%} to {outlook.high:.2%})"
                for outlook in need.outlook
            ),
        )
        yield from _format_field("Reasons", *need.reasons)
    if phrase.posts:
        intent_shares = (f"{name} {share:.0%}" for name, share in msgspec.structs.asdict(phrase.intent).items())
        yield from _format_field("Intent", ", ".join(intent_shares))
    yield from _format_field(
        "Emotions",
        ", ".join(
            f"{emotion.name} {emotion.share:.0%} (usually {emotion.usual:.0%})" for emotion in phrase.emotions[:3]
        ),
    )
    yield from _format_field("Products", _format_counts(phrase.products))
    yield from _format_field("Variants", _format_counts(phrase.variants))
    yield from _format_field("Merged", *(f"{source} -> {into}" for source, into in phrase.edits.merged.items()))
    yield from _format_field("Hidden as", *phrase.edits.hidden)
    yield from _format_field("Similar", _format_counts(phrase.similar))
    examples = (quote.example for quote in quotes.quotes)
    yield from _format_field(
        "Latest", *(f'{example.date} "{example.text}" {example.url or example.post}' for example in examples)
    )


def _format_field(name: str, *values: str) -> list[str]:
    return [
        f"  {'' if index else name:<12}{' '.join(value.splitlines())}" for index, value in enumerate(values) if value
    ]


def _format_counts(counts: Iterable[Count]) -> str:
    return ", ".join(f"{count.name} ({count.posts:,})" for count in counts)
