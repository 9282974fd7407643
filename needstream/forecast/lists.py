"""Builds deduplicated lists from scores, and explains why each other keyphrase is not listed."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from needstream.core.arrays import Floats, Mask
from needstream.core.months import WINDOW_MONTHS
from needstream.forecast.candidates import MIN_EFFECTIVE_MENTIONS, Candidates
from needstream.forecast.exclusion_reasons import ExclusionReason
from needstream.forecast.statistics import SOURCES, YEAR
from needstream.forecast.trends import classify_stages, compare_last_year, sum_months
from needstream.text.lemmas import compute_keyphrase_keys
from needstream.themes.merging import has_overlap
from needstream.themes.need_model import NEED_CLASSES

MAIN_LIST_LENGTH = 50
SECONDARY_LIST_LENGTH = 20
_MIN_SECONDARY_NEED_PROBABILITY = 0.6  # no ranker score penalizes an uncertain need in the secondary lists


@dataclass(frozen=True)
class RankedLists:
    """Row indices of `Candidates.needs`, best first."""

    needs: list[int]
    established: list[int]
    fading: list[int]


def select_top_distinct(needs: pl.DataFrame, scores: Floats, allowed: Mask, count: int) -> list[int]:
    """Return the indices of the `count` allowed needs with the highest scores, skipping overlaps with a higher one."""
    order = np.argsort(-scores, kind="stable")
    lemmas = needs["lemmas"]
    selected: dict[int, tuple[str, ...]] = {}
    for need in order[allowed[order]].tolist():
        if len(selected) == count:
            break
        need_lemmas = tuple(lemmas[need])
        if not any(has_overlap(need_lemmas, other_lemmas) for other_lemmas in selected.values()):
            selected[need] = need_lemmas
    return list(selected)


def can_grow(candidates: Candidates) -> Mask:
    """Return whether each need is eligible for the main list: listable, and not fading."""
    not_fading: Mask = np.array(classify_stages(candidates.statistics), str) != "fading"
    return candidates.is_listable & not_fading


def build_lists(candidates: Candidates, probabilities: Floats) -> RankedLists:
    needs, statistics, is_eligible = candidates.needs, candidates.statistics, can_grow(candidates)
    is_confident = candidates.is_listable & (needs["need"].to_numpy() >= _MIN_SECONDARY_NEED_PROBABILITY)
    decline_scores = -compare_last_year(
        statistics.mentions_excluding_top_product, statistics.words_excluding_top_product
    ).z_score
    return RankedLists(
        select_top_distinct(needs, probabilities, is_eligible, MAIN_LIST_LENGTH),
        select_top_distinct(
            needs, sum_months(statistics.effective_mentions, YEAR), is_confident, SECONDARY_LIST_LENGTH
        ),
        select_top_distinct(needs, decline_scores, is_confident & ~is_eligible, SECONDARY_LIST_LENGTH),
    )


def find_exclusion_reasons(candidates: Candidates, probabilities: Floats, listed: list[int]) -> pl.DataFrame:
    """Return the first reason that applies to each supported keyphrase. `read_exclusion_reasons` lists the columns."""
    reasons = _explain_needs(candidates, probabilities, listed)
    needs = candidates.needs.select("variants", need="phrase").with_columns(
        verdict=pl.Series([reason for reason, _ in reasons], dtype=pl.String),
        detail=pl.Series([detail for _, detail in reasons], dtype=pl.String),
        posts=candidates.statistics.posts[:, -WINDOW_MONTHS:].sum(axis=1).astype(np.int32),
        probability=probabilities.round(4),
    )
    needs = needs.explode("variants", empty_as_null=False)
    needs = needs.drop("variants").with_columns(key=compute_keyphrase_keys(needs["variants"]))
    non_need_classes = pl.Series(list(NEED_CLASSES.values())[1:])
    non_needs = candidates.vocabulary.keyphrases.select(
        "key",
        verdict=pl.lit("no need"),
        detail=non_need_classes.gather(candidates.class_probabilities[:, 1:].argmax(axis=1)),
    )
    return pl.concat([needs, non_needs.join(needs, "key", "anti")], how="diagonal").sort("key")


def _explain_needs(
    candidates: Candidates, probabilities: Floats, listed: list[int]
) -> list[tuple[ExclusionReason, str | None]]:
    statistics, is_hidden = candidates.statistics, candidates.needs["hidden"].to_list()
    stages = classify_stages(statistics)
    phrases, lemmas = candidates.needs["phrase"], candidates.needs["lemmas"]
    effective_mentions = statistics.effective_mentions[:, -WINDOW_MONTHS:].sum(axis=1)
    is_dominated = np.asarray(candidates.is_dominated.any(axis=1))
    listed_lemmas = {phrases[need]: tuple(lemmas[need]) for need in listed}
    min_listed_probability = probabilities[listed].min(initial=1)

    def explain_need(need: int) -> tuple[ExclusionReason, str | None]:
        if is_hidden[need]:
            return "hidden", None
        if is_dominated[need]:
            source = int(candidates.is_dominated[need].argmax())
            share = statistics.top_source_share[need, source]
            return "one source", f"{share:.0%} of its posts share one {SOURCES[source]}"
        if not candidates.is_listable[need]:
            return "few voices", f"{int(effective_mentions[need])}, and {MIN_EFFECTIVE_MENTIONS} are needed"
        if stages[need] == "fading":
            return "fading", None
        if need not in listed and (probabilities[need] >= min_listed_probability or len(listed) < MAIN_LIST_LENGTH):
            need_lemmas = tuple(lemmas[need])
            overlapping = (phrase for phrase, other in listed_lemmas.items() if has_overlap(need_lemmas, other))
            if overlapping_phrase := next(overlapping, None):
                return "overlaps", overlapping_phrase
        return "outranked", None

    return [explain_need(need) for need in range(len(candidates))]
