"""The training methods, and the schema of an intent model's model.json."""

from enum import StrEnum

import msgspec

MODEL_KIND = "intent"


class Method(StrEnum):
    """A training method. All except `linear` are from Sharma and Shafiq's paper."""

    linear = "linear"
    neighlor = "neighlor"
    lightgbm = "lightgbm"
    logistic = "logistic"
    cnn = "cnn"
    rnn = "rnn"
    lstm = "lstm"


class ClassifierTerms(msgspec.Struct):
    method: str
    cues: list[str]
    columns: list[str]


class ModelSettings(msgspec.Struct, omit_defaults=True):
    """A PaperModel stores its spaCy pipeline and each label's classifier terms. A Cascade stores neither."""

    pipeline: str | None = None
    paper: dict[str, ClassifierTerms] = {}
