import random

import polars as pl
import pytest

from needstream.core.errors import NeedstreamError
from needstream.posts.categories import (
    expand_spellings,
    get_default_category,
    pad_word_boundaries,
    parse_category,
    select_target_sentences,
)
from needstream.store.settings import Category
from needstream.text.cleaning import clean_text


def build_posts(*texts, category=None):
    return pl.DataFrame({"text": texts}).with_columns(title=None, category=pl.lit(category, pl.String))


@pytest.mark.parametrize(
    ("definition", "matching", "non_matching"),
    [
        ("lip balm", ["Lip Balms!", "my lipbalm", "lip-balm", "#LipBalm", "**lip** balm"], ["tulip balm", "lip balmy"]),
        ("toothbrush", ["two toothbrushes", "a tooth brush"], ["toothbrushing", "tooth. Brush"]),
        ("car", ["cars", "my car's seat"], ["who cares", "scar", "caré"]),
        ("batteries", ["a battery"], ["batter"]),
        ("x=knife,mouse,razors", ["knives", "mice", "a razor"], ["mousse"]),
        ("shorts", ["blue shorts"], ["too short"]),
        (
            "x=men's razor,c++,bar of soap",
            ["mens razors", "Men\u2019s razor", "in C++", "bars of soap"],
            ["c", "razor"],
        ),
        ("soap=soap,-soap opera", ["a soap", "s&#111;ap"], ["soap operas", "https://example.com/soap", "> soap"]),
    ],
)
def test_phrases_match_plurals_and_spacing_but_not_parts_of_words(definition, matching, non_matching):
    targets = select_target_sentences(build_posts(*matching, *non_matching), [parse_category(definition)], None)
    assert targets["row"].to_list() == list(range(len(matching)))


def test_only_matching_sentences_are_selected_for_each_category():
    categories = [parse_category("Soap"), parse_category("razor"), Category(" SOAP", ("lather",))]
    targets = select_target_sentences(
        build_posts("Hi.", "Nice soap. Rain today. Razor and lather shine."), categories, "all"
    )
    assert targets.rows() == [
        (1, "razor", "Razor and lather shine."),
        (1, "soap", "Nice soap.\nRazor and lather shine."),
    ]


def test_category_column_selects_every_sentence():
    targets = select_target_sentences(
        build_posts("Fast. No soap.", category=" Sports  Car"), [parse_category("soap")], None
    )
    assert targets.rows() == [(0, "sports car", "Fast.\nNo soap.")]


def test_post_goes_to_default_without_categories():
    assert select_target_sentences(build_posts("Hi"), [], get_default_category(["in/Lip Balm v1.2.csv.gz"])).rows() == [
        (0, "lip balm v1.2", "Hi")
    ]
    assert select_target_sentences(build_posts("Hi"), [], None).is_empty()


def test_parse_category_accepts_valid_and_rejects_invalid_definitions():
    assert parse_category("Soap= soap, bar  soap,-soap opera") == Category(
        "soap", ("soap", "bar soap"), ("soap opera",)
    )
    for definition in ("", "=soap", "soap,razor", "soap=-", "soap=" + "x" * 200):
        with pytest.raises(NeedstreamError):
            parse_category(definition)


def test_category_supports_thousands_of_phrases():
    category = Category("models", tuple(f"supermodel{number}" for number in range(2000)))
    assert select_target_sentences(build_posts("No", "My SuperModel1999s"), [category], None)["row"].to_list() == [1]


def test_prefilter_loses_no_match():
    fragments = [
        *[
            "lip",
            "balm",
            "LIP",
            "s",
            "too",
            "th",
            "tooth",
            "brush",
            "**",
            "_",
            "-",
            ".",
            "<b>",
            "&#108;",
            "ip",
            "\u200b",
            "@ann",
            "#",
            "~~x~~",
            "](/a)",
        ],
        *"   \n\r",
    ]
    rng = random.Random(0)
    texts = ["".join(rng.choices(fragments, k=rng.randint(2, 7))) for _ in range(30_000)]
    category = parse_category("x=lip balm,toothbrush")
    is_match = pad_word_boundaries(pl.lit(clean_text(pl.Series(texts)))).str.contains_any(
        expand_spellings(category.phrases).whole_phrases
    )
    expected = pl.select(is_match).to_series().arg_true().to_list()
    assert len(expected) > 50
    assert select_target_sentences(build_posts(*texts), [category], None)["row"].to_list() == expected


@pytest.mark.parametrize("name", ["Lip  Balm", " lip balm.", "LIP BALM;"])
def test_category_name_is_normalized(name):
    assert select_target_sentences(build_posts("Soft.", category=name), [], None)["category"].to_list() == ["lip balm"]
