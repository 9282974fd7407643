"""Saves, loads and versions trained models.

A model is a directory with JSON settings and numpy arrays. Loading one executes no code.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import msgspec
import numpy as np
from numpy.typing import NDArray

from needstream.core.errors import NeedstreamError

BUNDLED_MODELS_DIRECTORY = Path(__file__).parents[1] / "trained"

MODEL_FORMAT_VERSION = 1
Settings = TypeVar("Settings", bound=msgspec.Struct)


def compute_model_version(directory: Path | str) -> str:
    """Return a 12-digit hash of the contents of all files under `directory`."""
    digest = hashlib.sha256()
    for path in sorted(Path(directory).rglob("*")):
        if path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


class _Header(msgspec.Struct):
    kind: str
    format: int
    settings: msgspec.Raw


def save_model(directory: Path | str, kind: str, settings: msgspec.Struct, arrays: Mapping[str, NDArray[Any]]) -> None:
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(directory / "arrays.npz", allow_pickle=False, **arrays)
    header = _Header(kind, MODEL_FORMAT_VERSION, msgspec.Raw(msgspec.json.encode(settings)))
    (directory / "model.json").write_bytes(msgspec.json.format(msgspec.json.encode(header)) + b"\n")


def load_model(
    directory: Path | str, kind: str, settings_type: type[Settings]
) -> tuple[Settings, dict[str, NDArray[Any]]]:
    """Return the settings and arrays in `directory`. Raise NeedstreamError unless it holds a valid `kind` model."""
    try:
        header = msgspec.json.decode((Path(directory) / "model.json").read_bytes(), type=_Header)
        if header.kind != kind:
            raise NeedstreamError(f"{directory} holds a {header.kind} model, but a {kind} model is required.")
        if header.format != MODEL_FORMAT_VERSION:
            raise NeedstreamError(
                f"{directory} has model format {header.format}; this release reads {MODEL_FORMAT_VERSION}. "
                "Upgrade needstream."
            )
        with np.load(Path(directory) / "arrays.npz", allow_pickle=False) as arrays:
            return msgspec.json.decode(header.settings, type=settings_type), dict(arrays)
    except (OSError, ValueError, BadZipFile, msgspec.DecodeError) as error:
        raise NeedstreamError(f"{directory} is not a readable {kind} model: {error}") from error
