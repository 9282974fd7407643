import polars as pl
import pytest

from needstream.text.lemmas import lemmatize_phrases
from needstream.themes.merging import assign_canonical_indices, compute_need_id, has_overlap

MIDDLE_WORD_IGNORED = pytest.mark.xfail(
    strict=True, reason="A rarer two-word phrase merges into any three-word phrase with the same first and last word."
)
INITIALS_COLLIDE = pytest.mark.xfail(
    strict=True, reason="Initials are a match key, so two long phrases with equal initials merge with each other."
)


def lemmatize(*phrases):
    return list(map(tuple, lemmatize_phrases(pl.Series(phrases)).to_list()))


@pytest.mark.parametrize(
    "phrases",
    [
        ("back-up camera", "backup cam"),
        ("backup camera", "back up cam"),
        ("blind spot monitor", "blind-spot monitoring system"),
        ("blind spot monitoring", "blind spot detection"),
        ("heated seats", "seat heaters"),
        ("apple car play", "apple play"),
        ("all wheel drive", "awd"),
        ("third row", "3rd row"),
        ("vanilla", "hints of vanilla"),
        ("bluetooth", "blue tooth feature"),
    ],
)
def test_synonyms_merge(phrases):
    assert assign_canonical_indices(lemmatize(*phrases)) == [0, 0]


@pytest.mark.parametrize(
    "phrases",
    [
        ("heated seats", "cooled seats"),
        ("heated seats", "heated mirrors"),
        ("black cherry", "black currant"),
        ("local multiplayer", "online multiplayer"),
        ("cord headphones", "cordless headphones"),
        ("milk chocolate", "chocolate milk"),
        ("front wheel drive", "rear wheel drive"),
        ("sunroof", "panoramic sunroof"),
        ("heated seats", "heated rear seats"),
        pytest.param(("heated rear seats", "heated seats"), marks=MIDDLE_WORD_IGNORED),
        pytest.param(("large knee airbag", "lane keep assist"), marks=INITIALS_COLLIDE),
        pytest.param(("lane keep assist", "large knee airbag"), marks=INITIALS_COLLIDE),
        ("grapefruit", "grape"),
    ],
)
def test_different_needs_do_not_merge(phrases):
    assert assign_canonical_indices(lemmatize(*phrases)) == [0, 1]


def test_need_id_is_equal_for_all_variants():
    variants = lemmatize("blind spot monitor", "blindspot monitoring", "blind spot monitors system")
    assert len(set(map(compute_need_id, variants))) == 1


def test_overlap_ignores_spacing():
    assert has_overlap(*lemmatize("sunroof", "panoramic sun roof"))
    assert has_overlap(*lemmatize("apple carplay", "car play"))
    assert not has_overlap(*lemmatize("art", "remote start"))
    assert not has_overlap(*lemmatize("heated seats", "leather seats"))
