"""The cascade's fine-tuned transformer encoder, run by ONNX Runtime, and its tokenizer."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from needstream.core.arrays import Floats
from needstream.store.corrections import LABELS

MAX_TOKENS = 64  # including [CLS] and [SEP]
_MAX_WORD_CHARACTERS = 30  # a longer word becomes [UNK]


class PassageTokenizer:
    """BERT's WordPiece tokenizer for passages, which are lowercase and have no punctuation except ' , and ?"""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        ids = {token: index for index, token in enumerate(vocabulary)}
        self._start_id, self._end_id = ids["[CLS]"], ids["[SEP]"]
        self._tokenizer = Tokenizer.from_str(json.dumps(_build_tokenizer_config(ids)))

    def encode(self, passage: str) -> list[int]:
        """Return at most MAX_TOKENS token ids. There is no batch version: its thread pool would not survive a fork."""
        return [self._start_id, *self._tokenizer.encode(passage).ids[: MAX_TOKENS - 2], self._end_id]


def _build_tokenizer_config(ids: dict[str, int]) -> dict[str, Any]:
    strip_accents = {"type": "Replace", "pattern": {"Regex": "[\u0300-\u036f]"}, "content": ""}
    split_apostrophes = {"type": "Split", "pattern": {"String": "'"}, "behavior": "Isolated", "invert": False}
    return {
        "version": "1.0",
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFD"}, strip_accents]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, split_apostrophes]},
        "model": {
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": _MAX_WORD_CHARACTERS,
        },
    }


class Encoder:
    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(arrays["graph"].tobytes(), options, ["CPUExecutionProvider"])
        self._tokenizer = PassageTokenizer(arrays["vocabulary"].tobytes().decode().split("\n"))

    def compute_logits(self, texts: list[str]) -> Floats:
        """Return logits of shape (texts, LABELS).

        Texts are not batched: the scale of the 8-bit activations would then depend on the other texts in the batch.
        """
        logits = np.zeros((len(texts), len(LABELS)))
        for row, text in enumerate(texts):
            token_ids = np.array([self._tokenizer.encode(text)], np.int64)
            logits[row] = self._session.run(None, {"tokens": token_ids})[0].ravel()
        return logits
