"""Compress en_core_web_lg's word vectors by PCA and product quantization: python -m models.vectors.train"""

import numpy as np
import spacy
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from wordfreq import iter_wordlist

from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, save_model
from needstream.ml.vectors import VectorSettings, normalize_vectors

WORD_COUNT = 140_000
SUBVECTOR_COUNT, SUBVECTOR_SIZE = 40, 3


def main() -> None:
    vocab = spacy.load("en_core_web_lg").vocab
    rows: dict[str, int] = {}
    for word in iter_wordlist("en", "large"):  # most frequent first
        casings = [vocab.vectors.find(key=casing) for casing in (word, word.title(), word.upper())]
        if word.isalnum() and max(casings) >= 0 and len(rows) < WORD_COUNT:
            rows[word] = next(row for row in casings if row >= 0)
    full = normalize_vectors(np.asarray(vocab.vectors.data)[list(rows.values())])
    reduced = normalize_vectors(
        PCA(SUBVECTOR_COUNT * SUBVECTOR_SIZE, random_state=0).fit(full[:60_000]).transform(full)
    )
    subvectors = np.split(reduced, SUBVECTOR_COUNT, axis=1)
    codebooks = [
        KMeans(256, init="random", max_iter=15, n_init=1, random_state=0).fit(subvector[::6])
        for subvector in subvectors
    ]
    arrays = {
        "words": np.frombuffer("\n".join(rows).encode(), np.uint8),
        "codes": np.stack(
            [codebook.predict(subvector) for codebook, subvector in zip(codebooks, subvectors, strict=True)], 1
        ).astype(np.uint8),
        "codebooks": np.stack([codebook.cluster_centers_ for codebook in codebooks]).astype(np.float32),
    }
    save_model(BUNDLED_MODELS_DIRECTORY / "vectors", "vectors", VectorSettings("en_core_web_lg 3.8.0"), arrays)


if __name__ == "__main__":
    main()
