"""Generated blender reviews with rising, steady and fading needs."""

import random
from datetime import timedelta

import polars as pl

from needstream.core.months import get_month_start, parse_month
from needstream.core.progress import discard_progress
from needstream.ingest.file_loader import load_posts
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.store.settings import Models
from needstream.workspace import Workspace

LAST_MONTH = parse_month("2020-12")
MONTHS = range(LAST_MONTH - 59, LAST_MONTH + 1)
RISING, FADING = "wireless charging", "cord storage"
STEADY = ("glass jar", "pulse mode", "travel lid", "stainless steel", "digital timer", "suction feet", "ice crushing")
NON_NEEDS = {
    "vitamix": "I bought a Vitamix before this.",
    "leaking": "It started leaking, a real problem.",
    "amazing": "It is really amazing.",
    "tuesday": "It arrived on Tuesday.",
}
_TEMPLATES = (
    *("I love the {} on this one.", "It comes with {}, which is nice.", "I wish it had {}.", "The {} is great."),
    *("My favorite feature is the {}.", "We chose it for the {}.", "No {} on this model."),
)
_OWNERS = ["sister", "neighbor", "roommate", "mother", "brother", "cousin", "friend", "father", "aunt", "uncle", "boss"]
_FOODS = ["soup", "salsa", "hummus", "pesto", "batter", "gravy", "dressing", "sauce", "puree", "dough", "dip"]
_VERBS = ["prepared", "ruined", "finished", "wanted", "ordered", "spilled", "tasted", "shared", "served", "cooked"]


def create_review(rng, month, sentences, **fields):
    filler = [f"My {rng.choice(_OWNERS)} {rng.choice(_VERBS)} {rng.choice(_FOODS)} yesterday." for _ in range(2)]
    return {
        "id": f"{rng.getrandbits(64):x}",
        "date": get_month_start(month)
        + timedelta(hours=rng.randrange((get_month_start(month + 1) - get_month_start(month)).days * 24)),
        "category": "blender",
        "text": " ".join([*sentences, *filler]),
        "author": f"a{rng.getrandbits(32)}",
        "product": f"p{rng.randrange(12)}",
        "thread": f"t{rng.getrandbits(32)}",
    } | fields


def create_mention(rng, need):
    return rng.choice(_TEMPLATES).format(need)


def generate_reviews(get_post_count=lambda month: 60, get_padding_count=lambda month: 0, seed=0):
    rng, rows = random.Random(seed), []
    for month in MONTHS:
        age = (month - MONTHS[0]) / len(MONTHS)
        shares = dict.fromkeys(STEADY, 0.06) | {RISING: 0.1 * age**4, FADING: 0.15 * (1 - age)}
        for _ in range(get_post_count(month)):
            sentences = []
            for _ in range(1 + get_padding_count(month)):  # a longer post has more mentions of every phrase
                sentences += [create_mention(rng, need) for need, share in shares.items() if rng.random() < share]
                sentences += [sentence for sentence in NON_NEEDS.values() if rng.random() < 0.1 * age**3]
            rows.append(
                create_review(
                    rng, month, sentences + ["It was all as it was to be, and so on and on."] * get_padding_count(month)
                )
            )
    return pl.DataFrame(rows)


def load_workspace(directory, posts):
    """Store `posts` without scoring, so that a test scores only the months that it reads."""
    workspace = Workspace(directory, create=True)
    load_posts(workspace.store, pl.DataFrame(posts), DEFAULT_OPTIONS, (), Models(), 1, discard_progress)
    return workspace


def index_by_phrase(needs):
    return {need.phrase: need for need in needs}
