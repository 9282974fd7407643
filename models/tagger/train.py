"""Distil the bundled tagger from en_core_web_lg: python -m models.tagger.train DATA"""

import random
import sys
from pathlib import Path

import numpy as np
import polars as pl
import spacy
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Adam, fix_random_seed

from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY
from needstream.text.cleaning import clean_text
from needstream.text.tagging import TAGS, PipelineTagger
from needstream.text.tokens import tokenize

# Words sampled per corpus. Cars and personal care are held out for evaluation.
WORDS_PER_CORPUS = {
    "posts/games.parquet": 450_000,
    "posts/electronics.parquet": 650_000,
    "posts/reddit_shaving.parquet": 350_000,
    "posts/wine.parquet": 100_000,
    "posts/games_launches.parquet": 200_000,
    "sales/film_reviews.parquet": 250_000,
}
EPOCHS = 5
MODEL_CONFIG = {
    "@architectures": "spacy.Tagger.v2",
    "tok2vec": {
        "@architectures": "spacy.Tok2Vec.v2",
        "embed": {
            "@architectures": "spacy.MultiHashEmbed.v2",
            "width": 32,
            "attrs": ["NORM", "PREFIX", "SUFFIX", "SHAPE"],
            "rows": [8000, 200, 2000, 300],
            "include_static_vectors": False,
        },
        "encode": {
            "@architectures": "spacy.MaxoutWindowEncoder.v2",
            "width": 32,
            "depth": 2,
            "window_size": 1,
            "maxout_pieces": 2,
        },
    },
}


def sample_texts(path: Path, word_count: int) -> pl.Series:
    texts = pl.read_parquet(path, columns=["text"])["text"].drop_nulls().sample(fraction=1.0, shuffle=True, seed=0)
    cleaned = clean_text(texts.filter(texts.str.count_matches(" ").cum_sum() < word_count))
    return cleaned.filter(cleaned != "")


def load_teacher_tags(data_directory: Path, cache_path: Path) -> pl.DataFrame:
    """Return each text's words with the tags of the teacher, en_core_web_lg. The result is cached at `cache_path`."""
    if not cache_path.exists():
        tokens = tokenize(
            pl.concat(sample_texts(data_directory / name, word_count) for name, word_count in WORDS_PER_CORPUS.items())
        )
        tags = pl.Series(TAGS).gather(PipelineTagger("en_core_web_lg").tag(tokens))
        frame = pl.DataFrame(
            {"text": tokens.text_indices, "words": tokens.types.gather(tokens.type_indices), "tags": tags}
        )
        cache_path.parent.mkdir(exist_ok=True)
        frame.group_by("text", maintain_order=True).all().write_parquet(cache_path)
    return pl.read_parquet(cache_path)


def main(data_directory: Path) -> None:
    fix_random_seed(0)
    nlp = spacy.blank("en")
    nlp.meta.update(name="needstream_tagger", version="1.0.0")
    nlp.add_pipe("tagger", config={"model": MODEL_CONFIG})
    examples = [
        Example(Doc(nlp.vocab, words), Doc(nlp.vocab, words, tags=tags))
        for _, words, tags in load_teacher_tags(data_directory, Path(".cache/teacher_tags.parquet")).iter_rows()
    ]
    nlp.initialize(lambda: examples[:500])
    optimizer = Adam(use_averages=False)
    for learning_rate in np.geomspace(0.004, 0.0004, EPOCHS):
        optimizer.learn_rate = learning_rate
        random.shuffle(examples)
        losses: dict[str, float] = {}
        for batch in spacy.util.minibatch(examples, 16):
            nlp.update(batch, sgd=optimizer, drop=0.1, losses=losses)
        print(losses, flush=True)

    # Save with an empty vocabulary, so that the package contains no word of the training text.
    exported = spacy.blank("en")
    exported.meta.update(nlp.meta)
    exported.add_pipe("tagger", config={"model": MODEL_CONFIG}).from_bytes(
        nlp.get_pipe("tagger").to_bytes(exclude=["vocab"]), exclude=["vocab"]
    )
    (BUNDLED_MODELS_DIRECTORY / "tagger").mkdir(exist_ok=True)
    exported.to_disk(BUNDLED_MODELS_DIRECTORY / "tagger" / "pipeline")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
