"""The training examples: labelled reviews, labelled passages of other posts, and templated sentences."""

import random
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from models.intent.corpora import RECIPE_DIRECTORY, compute_digest, join_post_text, read_corpus, read_labelled_reviews
from needstream.intent.passages import split_passages
from needstream.store.corrections import LABELS
from needstream.text.cleaning import clean_posts, clean_text

COLUMNS = ("domain", "text", *LABELS)
SAMPLES_PER_TEMPLATE = 2
MAX_UNLABELLED_POSTS = {
    "cars": 60_000,
    "electronics": 15_000,
    "personal_care": 7_000,
    "games": 20_000,
    "wine": 30_000,
    "reddit": 5_000,
    "phones": 8_000,
    "goemotions": 40_000,
}


def read_labelled_passages(data_directory: Path) -> pl.DataFrame:
    """Read passages.csv, which identifies each passage by its post and digest, and add the text."""
    labels = pl.read_csv(RECIPE_DIRECTORY / "passages.csv", schema_overrides={"id": pl.String, "passage": pl.String})
    posts = join_post_text(data_directory, labels.select("domain", "id").unique(maintain_order=True))
    passages = split_passages(posts["text"])
    texts = passages.to_texts()
    candidates = posts[passages.rows].with_columns(text=pl.Series(texts), passage=pl.Series(map(compute_digest, texts)))
    keys = ["domain", "id", "passage"]
    return labels.join(candidates.unique(keys), on=keys, maintain_order="left").select(COLUMNS)


def expand_templates() -> pl.DataFrame:
    """Expand the templates in written/. Each file's name lists the labels of its sentences."""
    slots = tomllib.loads((RECIPE_DIRECTORY / "written/slots.toml").read_text())
    rng = random.Random(0)
    rows = [
        ("written", re.sub(r"<(\w+)>", lambda slot: rng.choice(slots[slot[1]]), line), path.stem.split("+"))
        for path in sorted((RECIPE_DIRECTORY / "written").glob("*.txt"))
        for line in path.read_text().splitlines()
        for _ in range(SAMPLES_PER_TEMPLATE if "<" in line else 1)
    ]
    sentences = pl.DataFrame(rows, schema=["domain", "text", "labels"], orient="row")
    return sentences.with_columns(
        *(pl.col("labels").list.contains(name).cast(pl.Int64).alias(name) for name in LABELS),
        text=clean_text(sentences["text"]),
    ).select(COLUMNS)


def read_training_examples(data_directory: Path, excluded_domains: Sequence[str] = ()) -> pl.DataFrame:
    """Return cleaned, labelled texts from the training split of intent.csv and from this directory."""
    reviews = read_labelled_reviews(data_directory).filter(split="train").select(COLUMNS)
    examples = pl.concat([reviews, read_labelled_passages(data_directory), expand_templates()])
    return examples.filter(~pl.col("domain").is_in(list(excluded_domains)))


def sample_unlabelled_passages(data_directory: Path, excluded_domains: Sequence[str] = ()) -> pl.Series:
    """Return distinct shuffled passages, excluding the posts of intent.csv and random_test.csv."""
    text_prefix = pl.col("text").str.to_lowercase().str.replace_all("[^a-z]", "").str.slice(0, 50)
    labelled_prefixes = pl.read_csv(data_directory / "labelled/intent.csv").select(text_prefix).to_series()
    test_ids = pl.read_csv(RECIPE_DIRECTORY / "random_test.csv")["id"]
    texts = []
    for domain, max_count in MAX_UNLABELLED_POSTS.items():
        if domain not in excluded_domains:
            posts = read_corpus(data_directory, domain)
            excluded_prefixes = pl.concat(
                [labelled_prefixes, posts.filter(pl.col("id").is_in(test_ids.implode())).select(text_prefix)["text"]]
            )
            posts = posts.sample(min(max_count, posts.height), seed=0).filter(
                ~text_prefix.is_in(excluded_prefixes.implode())
            )
            texts += split_passages(clean_posts(posts)).to_texts()
    return pl.Series(texts).unique(maintain_order=True).shuffle(seed=0)


def add_typos(texts: list[str]) -> list[str]:
    """Randomly drop an apostrophe or a letter, or swap two letters, in a few words."""
    rng = random.Random(0)

    def add_typo(word: str) -> str:
        if "'" in word and rng.random() < 0.2:
            return word.replace("'", "")
        if len(word) < 5 or rng.random() > 0.04:
            return word
        index = rng.randrange(1, len(word) - 1)
        return word[:index] + word[index + 1] + rng.choice(["", word[index]]) + word[index + 2 :]

    return [" ".join(map(add_typo, text.split())) for text in texts]
