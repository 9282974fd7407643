"""Compare the bundled tagger's keyphrases with en_core_web_lg's: python -m models.tagger.agreement DATA"""

import sys
from pathlib import Path

import polars as pl

from models.tagger.train import sample_texts
from needstream.text.keyphrases import extract_keyphrases
from needstream.text.lemmas import compute_keyphrase_keys
from needstream.text.tagging import Tagger, load_tagger
from needstream.text.tokens import Tokens, tokenize

HELD_OUT_CORPORA = ("cars", "personal_care")


def extract_keyphrase_keys(tokens: Tokens, tagger: Tagger) -> set[tuple[int, str]]:
    keyphrases = (
        extract_keyphrases(tokens, tagger.tag(tokens)).with_row_index().explode("keyphrases", empty_as_null=False)
    )
    return set(zip(keyphrases["index"], compute_keyphrase_keys(keyphrases["keyphrases"]), strict=True))


def main(data_directory: Path) -> None:
    student, teacher = load_tagger(), load_tagger("en_core_web_lg")
    rows = []
    for corpus in HELD_OUT_CORPORA:
        tokens = tokenize(sample_texts(data_directory / "posts" / f"{corpus}.parquet", 60_000))
        predicted, expected = extract_keyphrase_keys(tokens, student), extract_keyphrase_keys(tokens, teacher)
        overlap = len(predicted & expected)
        rows.append(
            (
                corpus,
                len(expected),
                overlap / len(predicted),
                overlap / len(expected),
                2 * overlap / (len(predicted) + len(expected)),
            )
        )
    print(pl.DataFrame(rows, ["corpus", "keyphrases", "precision", "recall", "f1"], orient="row"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
