"""Extracts the sentence that contains a mention from a post."""

import re
from collections.abc import Sequence
from typing import Any

from needstream.forecast.records import Example

QUOTE_LENGTH_RANGE = range(40, 220)  # characters


def compile_mention_pattern(spellings: Sequence[str]) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(map(re.escape, sorted(spellings)))})\b", re.IGNORECASE)


def extract_quote(post: dict[str, Any], pattern: re.Pattern[str]) -> Example:
    """Return the sentence of `post` that matches `pattern`, truncated around the match if it is too long."""
    text = post["text"]
    match = pattern.search(text)
    start, end = match.span() if match else (0, 0)
    sentence_start = text.rfind("\n", 0, start) + 1
    sentence_end = text.find("\n", end) % (len(text) + 1)
    if sentence_end - sentence_start > QUOTE_LENGTH_RANGE.stop:
        radius = QUOTE_LENGTH_RANGE.stop // 2
        left = text.find(" ", start - radius, start) + 1 if start - radius > sentence_start else sentence_start
        right = text.rfind(" ", end, end + radius) if end + radius < sentence_end else sentence_end
        left, right = left or start, max(right, end)
        sentence = "…" * (left > sentence_start) + text[left:right] + "…" * (right < sentence_end)
    else:
        sentence = text[sentence_start:sentence_end]
    return Example(post["date"], sentence, post["id"], post["source"], post["product"], post["url"])
