"""Patterns that must not count as a rising need, each with a control that must."""

import random

import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.core.months import format_month
from needstream.forecast.curation import Curation
from needstream.forecast.features import compute_growth_features
from needstream.forecast.jobs import create_window_job
from needstream.workspace import Workspace
from tests.forecast.reviews import (
    LAST_MONTH,
    MONTHS,
    RISING,
    STEADY,
    create_mention,
    create_review,
    generate_reviews,
    index_by_phrase,
    load_workspace,
)

NEW_NEED = "voice control"
SPAM = "Everyone needs the {} from our wonderful discount warehouse, with guaranteed overnight delivery. Offer {}!"


def create_spike(phrase, **shared_fields):
    rng = random.Random(1)
    return [
        create_review(rng, month, [create_mention(rng, phrase)], **shared_fields)
        for month in range(LAST_MONTH - 5, LAST_MONTH + 1)
        for _ in range(12)
    ]


def create_spam_copies(phrase):
    rng = random.Random(1)
    return [
        create_review(rng, post["date"].year * 12 + post["date"].month - 1, [], text=SPAM.format(phrase, index))
        for index, post in enumerate(create_spike(phrase))
    ]


def compute_slopes(workspace, month=LAST_MONTH):
    job = create_window_job(read_catalog(workspace.store), Curation(), "blender", month, 1)
    candidates = workspace.scorer.rank_needs(job).candidates
    features = compute_growth_features(candidates)
    return {
        phrase: (features["slope"][index], features["acceleration"][index])
        for index, phrase in enumerate(candidates.needs["phrase"])
    }


SINGLE_SOURCE_SPIKES = {
    "one viral thread": lambda phrase: create_spike(phrase, thread="viral"),
    "one prolific author": lambda phrase: create_spike(phrase, author="prolific"),
    "one product's launch": lambda phrase: create_spike(phrase, product="just launched"),
    "copy-pasted spam": create_spam_copies,
}


def test_spike_from_many_authors_ranks_high(workspace_directory):
    assert (
        index_by_phrase(load_workspace(workspace_directory, create_spike(NEW_NEED)).forecast().needs)[NEW_NEED].rank
        <= 2
    )


@pytest.mark.parametrize("spike_name", SINGLE_SOURCE_SPIKES)
def test_one_source_cannot_list_a_new_need(workspace_directory, spike_name):
    forecast = load_workspace(workspace_directory, SINGLE_SOURCE_SPIKES[spike_name](NEW_NEED)).forecast()
    assert NEW_NEED not in index_by_phrase([*forecast.needs, *forecast.established])
    assert forecast.needs[0].phrase == RISING


@pytest.mark.parametrize("spike_name", SINGLE_SOURCE_SPIKES)
def test_one_source_cannot_make_a_steady_need_rise(workspace_directory, spike_name):
    before = compute_slopes(Workspace(workspace_directory))[STEADY[0]][0]
    after = compute_slopes(load_workspace(workspace_directory, SINGLE_SOURCE_SPIKES[spike_name](STEADY[0])))[STEADY[0]][
        0
    ]
    control = compute_slopes(load_workspace(workspace_directory, create_spike(STEADY[1])))[STEADY[1]][0]
    assert after - before < 0.06 < 0.12 < control


def test_seasonal_peak_is_not_trend(workspace_directory):
    rng = random.Random(2)
    autumns = [month for month in MONTHS if month % 12 in (9, 10)]
    workspace = load_workspace(
        workspace_directory,
        [create_review(rng, month, [create_mention(rng, "pumpkin spice")]) for month in autumns for _ in range(15)],
    )
    slope, acceleration = compute_slopes(workspace, LAST_MONTH - 1)["pumpkin spice"]
    assert abs(slope) < 0.1
    assert abs(acceleration) < 0.2
    needs = index_by_phrase(workspace.forecast(month=format_month(LAST_MONTH - 1)).needs)
    assert needs["pumpkin spice"].stage == "peaked"
    assert needs["pumpkin spice"].probability < 1.25 * max(needs[need].probability for need in STEADY if need in needs)
    assert needs[RISING].rank == 1


@pytest.mark.parametrize(
    "drift",
    [
        {"get_post_count": lambda month: 40 if month < LAST_MONTH - 11 else 160},
        {"get_padding_count": lambda month: 2 * (month >= LAST_MONTH - 11)},
    ],
    ids=["volume", "post length"],
)
def test_volume_or_length_drift_does_not_raise_steady_need(tmp_path, drift):
    workspace = load_workspace(tmp_path, generate_reviews(**drift))
    slopes_by_phrase = compute_slopes(workspace)
    assert max(abs(slopes_by_phrase[need][0]) for need in STEADY if need in slopes_by_phrase) < 0.2
    needs = workspace.forecast().needs
    assert needs[0].phrase == RISING
    assert not [need.phrase for need in needs if need.phrase in STEADY and need.stage == "emerging"]
