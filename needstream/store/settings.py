"""The extraction settings of a store. Rows that were extracted under different settings are never mixed."""

import secrets
import time
from collections.abc import Callable
from typing import cast

import msgspec

from needstream.core.errors import NeedstreamError
from needstream.store.corrections import Correction
from needstream.store.keys import CATALOG_KEY, SETTINGS_KEY
from needstream.store.protocol import Store, update_blob, write_format_header


class Category(msgspec.Struct, frozen=True):
    """A sentence matches the category if it contains one of `phrases` and none of `excluded`."""

    name: str
    phrases: tuple[str, ...]
    excluded: tuple[str, ...] = ()


class Models(msgspec.Struct, frozen=True):
    """The models that extract keyphrases, intent and signals from posts.

    A field that is unset selects what the workspace already uses, or else the bundled default. Changing a model of a
    workspace that has posts requires a rebuild.

    Attributes:
        pipeline: The name or directory of a spaCy pipeline that replaces the bundled tagger.
        profile: The set of signal families, "default" or "paper".
        intent_model: The directory of a trained intent model, or the name of a Hugging Face classifier.
        signal_models: Additional signals: Hugging Face models by name or directory, or the bundled families
            "question", "kansei", "linguistic", "embedding" and "community".
        corrections: The intent corrections that the last rebuild applied. Set by the rebuild, not by callers.

    Examples:
        >>> models = needstream.Models(signal_models=("kansei",))
        >>> with needstream.Workspace("kansei-workspace", create=True) as workspace:
        ...     _ = workspace.run("reviews.csv", models=models, processes=1)
        ...     "kansei.reliable.share" in workspace.aggregates("headphones", "2025-12").columns
        True
    """

    pipeline: str | None = None
    profile: str | None = None
    intent_model: str | None = None
    signal_models: tuple[str, ...] = ()
    corrections: tuple[Correction, ...] = ()

    def with_defaults(self, stored: "Models") -> "Models":
        """Return a copy in which each unset field has its value from `stored`."""
        return Models(*(new or old for new, old in zip(*map(msgspec.structs.astuple, (self, stored)), strict=True)))


class ExtractionSettings(msgspec.Struct, frozen=True):
    models: Models = Models()
    versions: dict[str, str] = {}  # of each extraction step that affects a row
    categories: tuple[Category, ...] = ()
    default_category: str | None = None  # for posts without a category, while `categories` is empty
    author_key: bytes = msgspec.field(default_factory=lambda: secrets.token_bytes(32))
    rebuilds: int = 0
    # A pinned default category cannot be renamed by a run, and still receives posts once `categories` are defined.
    default_is_pinned: bool = False
    default_changed_ns: int = 0  # when `set_default_category` last ran


class CategorySettings(msgspec.Struct, frozen=True):
    """The fields of ExtractionSettings that assign posts to categories. A deployment keeps a copy in Kafka."""

    categories: tuple[Category, ...] = ()
    default_category: str | None = None
    default_is_pinned: bool = False
    default_changed_ns: int = 0

    def describe_rules(self) -> str:
        category_names = ", ".join(category.name for category in self.categories)
        if not category_names:
            return f"Posts that name no category count in {self.default_category!r}."
        if not self.default_is_pinned:
            return f"Posts that name no category count only where they match: {category_names}."
        return (
            f"Posts that name no category count in {self.default_category!r}, "
            f"and also where they match: {category_names}. "
            f"`needstream default-category off` stops counting them in {self.default_category!r}."
        )


class _CatalogTables(msgspec.Struct):
    """The part of the catalog that names its categories. `aggregates.catalog` is in a higher layer."""

    tables: dict[str, msgspec.Raw] = {}


def get_category_settings(settings: ExtractionSettings) -> CategorySettings:
    return CategorySettings(*(getattr(settings, name) for name in CategorySettings.__struct_fields__))


def read_settings(store: Store) -> ExtractionSettings | None:
    return _decode_settings(store.get(SETTINGS_KEY))


def reconcile_settings(store: Store, requested: ExtractionSettings) -> ExtractionSettings:
    """Store `requested`, keeping the stored categories and author key. Raise NeedstreamError if they conflict."""
    return _update_settings(store, lambda stored: _merge_settings(stored, requested, store) if stored else requested)


def get_or_create_settings(store: Store) -> ExtractionSettings:
    """Return the stored settings. If there are none, store a new author key; the first ingest sets the rest."""
    return _update_settings(store, lambda stored: stored or ExtractionSettings())


def restore_categories(store: Store, backup: CategorySettings) -> None:
    """Merge `backup` into the store's settings, which may be missing or older."""
    _update_settings(store, lambda stored: _merge_categories(stored or ExtractionSettings(), backup, store))


def pin_default_category(
    store: Store, name: str | None, fallback: str, *, defines_categories: bool
) -> ExtractionSettings:
    """Pin the default category when a worker starts, unless categories are defined.

    Raise NeedstreamError if `name` differs from a default that is already pinned.
    """

    def pin_default(stored: ExtractionSettings | None) -> ExtractionSettings:
        stored = _pin_nonempty_default(stored or ExtractionSettings(), store)
        if stored.default_is_pinned and name not in (None, stored.default_category):
            raise NeedstreamError(
                f"{store.location} counts posts that name no category in {stored.default_category!r}, not in {name!r}. "
                "Omit default_category (--default-category), "
                f"or change it for all workers with `needstream default-category {name}`."
            )
        if stored.categories or defines_categories:
            return stored
        return msgspec.structs.replace(
            stored, default_category=name or stored.default_category or fallback, default_is_pinned=True
        )

    return _update_settings(store, pin_default)


def set_default_category(store: Store, name: str | None) -> ExtractionSettings:
    """Assign later posts without a category to `name`. With None, they count only in categories that they match."""

    def replace_default(stored: ExtractionSettings | None) -> ExtractionSettings:
        stored = stored or ExtractionSettings()
        if name is None and not stored.categories:
            raise NeedstreamError(
                f"{store.location} defines no category, so posts that name none would all be skipped. "
                "Define one with --category first."
            )
        changed_ns = max(time.time_ns(), stored.default_changed_ns + 1)
        return msgspec.structs.replace(
            stored, default_category=name, default_is_pinned=name is not None, default_changed_ns=changed_ns
        )

    return _update_settings(store, replace_default)


def apply_rebuild_settings(store: Store, rebuilt: ExtractionSettings) -> None:
    """Store the models and versions of `rebuilt`, unless the store already has those of this or a later rebuild."""

    def apply_rebuild(stored: ExtractionSettings | None) -> ExtractionSettings:
        if stored and stored.rebuilds >= rebuilt.rebuilds:
            return stored
        changes = {name: getattr(rebuilt, name) for name in ("models", "versions", "rebuilds")}
        return msgspec.structs.replace(stored or rebuilt, **changes)

    _update_settings(store, apply_rebuild)


def _update_settings(
    store: Store, update: Callable[[ExtractionSettings | None], ExtractionSettings]
) -> ExtractionSettings:
    """Apply `update` atomically. It receives None for missing settings, so even default settings get stored."""

    def initialize_and_update(stored: ExtractionSettings | None) -> ExtractionSettings | None:
        if stored is None:
            write_format_header(store)
        return update(stored)

    # update_blob compares values, not bytes: during an upgrade, two releases encode equal settings differently.
    return cast(ExtractionSettings, update_blob(store, SETTINGS_KEY, _decode_settings, initialize_and_update))


def _decode_settings(blob: bytes | None) -> ExtractionSettings | None:
    return msgspec.json.decode(blob, type=ExtractionSettings) if blob else None


def require_versions(stored: ExtractionSettings, requested: ExtractionSettings, location: str) -> None:
    """Raise NeedstreamError if any extraction step has different versions in `stored` and `requested`."""
    changes = [
        f"{step} was {stored.versions.get(step, 'not used')} and is now {requested.versions.get(step, 'not used')}"
        for step in sorted(stored.versions | requested.versions)
        if stored.versions.get(step) != requested.versions.get(step)
    ]
    if changes:
        raise NeedstreamError(
            f"{location} was filled with other extraction settings: {'; '.join(changes)}. Restore them, use another "
            "workspace, or extract the stored posts again with `needstream rebuild`."
        )


def _merge_settings(stored: ExtractionSettings, requested: ExtractionSettings, store: Store) -> ExtractionSettings:
    if stored.versions:
        require_versions(stored, requested, store.location)
    else:
        stored = msgspec.structs.replace(
            stored, models=requested.models, versions=requested.versions, rebuilds=requested.rebuilds
        )
    return _merge_categories(stored, requested, store)


def _merge_categories(
    stored: ExtractionSettings, other: ExtractionSettings | CategorySettings, store: Store
) -> ExtractionSettings:
    """Add the categories of `other` to `stored`. The later default category wins, then the pinned one."""
    stored = _pin_nonempty_default(stored, store)
    categories = {category.name: category for category in stored.categories}
    for category in other.categories:
        if (existing := categories.setdefault(category.name, category)) != category:
            raise NeedstreamError(
                f"{store.location} already defines the category {category.name!r} as {', '.join(existing.phrases)}"
                f"{''.join(f', -{phrase}' for phrase in existing.excluded)}. Give the new definition another name."
            )
    if other.default_changed_ns != stored.default_changed_ns:
        prefers_other = other.default_changed_ns > stored.default_changed_ns
    else:
        prefers_other = other.default_is_pinned or not (stored.default_is_pinned or stored.categories)
    winner = other if prefers_other else stored
    return msgspec.structs.replace(
        stored,
        categories=tuple(categories.values()),
        default_category=winner.default_category,
        default_is_pinned=winner.default_is_pinned,
        default_changed_ns=winner.default_changed_ns,
    )


def _pin_nonempty_default(stored: ExtractionSettings, store: Store) -> ExtractionSettings:
    """Pin the default category if it has posts. File ingest and release 0.1.0 leave it unpinned."""
    if stored.default_is_pinned or stored.categories:
        return stored
    tables = msgspec.json.decode(store.get(CATALOG_KEY) or b"{}", type=_CatalogTables).tables
    return msgspec.structs.replace(stored, default_is_pinned=stored.default_category in tables)
