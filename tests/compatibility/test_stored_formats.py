"""Snapshots of what is stored, keyed by stored key or model kind."""

import hashlib
import io
import json
import re

import msgspec
import polars as pl
import pytest

import needstream
from tests.compatibility.discovery import PACKAGE_DIRECTORY, find_module_values, flatten_schema
from tests.compatibility.support import generate_posts, query_database, read_blobs

# Stored key or model kind: encoded field names that identify its struct. A lone name is the struct's only field.
IDENTIFYING_FIELDS = {
    "catalog": "generation absorbed",
    "catalog-header": "format unfinished",
    "settings": "author_key rebuilds",
    "curation": "aliases ignored ranker",
    "erasures": "authors author_key",
    "scrubbed": "erasure_count kept_from",
    "segments": "accounts rows",
    "forecasts": "established fading",
    "latest": "revision signature -category",
    "sections": "charts tables",
    "intent-corrections": "reset wish -schema_version",
    "deployment": "secret posts_topic",
    "kafka-cursor": "topic_id fingerprints",
    "model-header": "kind format settings",
    "model-buyers": "basis methods",
    "model-intent": "pipeline paper",
    "model-needs": "trained_on -kind",
    "model-ranker": "calibration spread",
    "model-relevance": "method",
    "model-sales": "usual_noise period",
    "model-sentences": "biases thresholds",
    "model-transfer": "pooled_trees words",
    "model-vectors": "source",
}


@pytest.fixture(scope="module")
def struct_types():
    values = find_module_values("Struct")
    return {value for value in values if isinstance(value, type) and issubclass(value, msgspec.Struct)}


def has_fields(struct_type, field_names):
    """A name that starts with "-" must be absent."""
    encoded_names = list(struct_type.__struct_encode_fields__)
    if len(field_names) == 1:
        return encoded_names == field_names
    return all((name.lstrip("-") in encoded_names) != name.startswith("-") for name in field_names)


@pytest.mark.parametrize("key", IDENTIFYING_FIELDS)
def test_encoded_fields(key, struct_types, snapshot):
    field_names = IDENTIFYING_FIELDS[key].split()
    matches = [struct_type for struct_type in struct_types if has_fields(struct_type, field_names)]
    assert len(matches) == 1, f"Expected one struct with the encoded fields {field_names}, found {matches}."
    schema = msgspec.json.schema(matches[0])
    assert "\n".join(flatten_schema(schema, key, schema["$defs"])) == snapshot


def test_bundled_model_digests(snapshot):
    """A changed digest changes a model version, and existing workspaces then refuse posts until they are rebuilt."""
    paths = [*PACKAGE_DIRECTORY.rglob("model.json"), *PACKAGE_DIRECTORY.rglob("lemmas.json")]
    digests = {}
    for directory in (path.parent for path in paths):
        content = b"".join(path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file())
        digests[directory.name] = hashlib.sha256(content).hexdigest()[:12]
    assert digests == snapshot


def test_new_workspace_layout(snapshot):
    with needstream.Workspace("workspace", create=True) as workspace:
        workspace.hide("double cord")
        workspace.run(generate_posts(range(13)), processes=1)
    blobs = read_blobs("workspace")
    keys = {re.sub(r"\d+-[0-9a-f]{16}|\d{4}-\d\d/\d+", "*", key): value for key, value in blobs.items()}
    assert sorted(keys) == snapshot(name="keys")
    assert json.loads(blobs["settings"])["versions"] == snapshot(name="versions")
    for key in ("tables/*/posts", "tables/*/keyphrases"):
        schema = pl.read_parquet_schema(io.BytesIO(keys[key]))
        assert "\n".join(f"{name}: {schema[name]}" for name in sorted(schema)) == snapshot(name=key)
    statements = query_database("workspace", "SELECT sql FROM sqlite_master WHERE sql NOT NULL ORDER BY name")
    assert [statement for (statement,) in statements] == snapshot(name="sqlite")
