"""Write en_core_web_lg's lemmas for the words that the suffix rule gets wrong: python -m models.tagger.lemmas"""

import json

import polars as pl
import spacy
from spacy.tokens import Doc

from needstream.ml.vectors import load_word_vectors
from needstream.text.lemmas import LEMMAS_PATH, strip_regular_suffix

WORD_COUNT = 80_000


def main() -> None:
    nlp = spacy.load("en_core_web_lg", enable=["lemmatizer"])
    nouns = set(nlp.get_pipe("lemmatizer").lookups.get_table("lemma_index")["noun"])
    words = [word for word in load_word_vectors().words[:WORD_COUNT] if word.isalpha()]
    rank = {word: index for index, word in enumerate(words)}
    nouns &= rank.keys()
    doc = nlp(Doc(nlp.vocab, words, pos=["NOUN"] * len(words), morphs=["Number=Plur"] * len(words)))
    lemmas = {}
    for word, token, rule_lemma in zip(
        words, doc, pl.select(strip_regular_suffix(pl.lit(pl.Series(words)))).to_series(), strict=True
    ):
        # The lemmatiser applies the first matching rule, which gives "len" for "lens" and "lense" for "lenses".
        candidates = [token.lemma_, word[:-2]] if word.endswith("ses") else [token.lemma_]
        lemma = min((candidate for candidate in candidates if candidate in nouns), key=rank.__getitem__, default=word)
        if lemma != rule_lemma and lemma in nouns and (lemma != word or rule_lemma not in nouns):
            lemmas[word] = lemma
    LEMMAS_PATH.write_text(json.dumps(lemmas, sort_keys=True, separators=(",", ":")))


if __name__ == "__main__":
    main()
