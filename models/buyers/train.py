"""Train the bundled relevance model: python -m models.buyers.train DATA"""

import re
import sys
import zlib
from pathlib import Path

import numpy as np
import polars as pl

from needstream.buyers.mentions import RelevanceSettings, build_word_sequences
from needstream.buyers.training import fit_network
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, save_model
from needstream.text.cleaning import clean_posts, clean_text

RECIPE_DIRECTORY = Path(__file__).parent
METHOD = "feed-forward"


def compute_checksum(sentence: str) -> int:
    return zlib.crc32(re.sub("[^a-z]", "", sentence.lower()).encode())


def read_labelled_sentences(data_directory: Path) -> pl.DataFrame:
    """Read split, label, text and relevant. labels.csv identifies a sentence by file, row and letter checksum."""
    written = pl.read_csv(RECIPE_DIRECTORY / "written.tsv", separator="\t", quote_char=None)
    parts = [written.select(pl.lit("train").alias("split"), "label", clean_text(written["text"]))]
    for (name,), labels in pl.read_csv(RECIPE_DIRECTORY / "labels.csv").group_by("file", maintain_order=True):
        if name.endswith(".tsv"):
            table = pl.read_csv(data_directory / name, separator="\t", quote_char=None, has_header=False)
            posts = table.select(text=pl.first())
        else:
            posts = pl.read_parquet(data_directory / name)
        lines = labels.with_columns(text=clean_posts(posts[labels["row"]]).str.split("\n")).explode("text")
        matches = lines.filter(lines["crc"] == pl.Series(map(compute_checksum, lines["text"])))
        parts.append(matches.unique(["row", "crc"], keep="first", maintain_order=True).select("split", "label", "text"))
    return pl.concat(parts).with_columns(relevant=pl.col("label") != "irrelevant")


def main(data_directory: Path) -> None:
    train = read_labelled_sentences(data_directory).filter(split="train")
    network = fit_network(
        METHOD, build_word_sequences(train["text"]), train["relevant"].to_numpy(), np.arange(train.height)
    )
    save_model(BUNDLED_MODELS_DIRECTORY / "buyers", "relevance", RelevanceSettings(METHOD), network.weights)
    print(f"Trained on {train.height} sentences, {train['relevant'].sum()} of them relevant.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
