"""Commands that maintain a workspace: erasure, retention, rebuild, export and import."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from needstream.cli.kafka_options import with_kafka_options
from needstream.cli.options import (
    DEFAULT_WORKSPACE,
    IntentModelOption,
    PipelineOption,
    ProfileOption,
    SignalModelsOption,
    WorkspaceOption,
)
from needstream.core.errors import NeedstreamError
from needstream.streaming.settings import KafkaSettings

if TYPE_CHECKING:
    from needstream.aggregates.erasures import Erasure
    from needstream.store.protocol import Store

app = typer.Typer()


@app.command("erase")
@with_kafka_options
def erase_posts(
    kafka: KafkaSettings,
    posts: Annotated[
        list[str] | None, typer.Option("--post", metavar="ID", help="A post's id or URL. Repeatable.")
    ] = None,
    authors: Annotated[
        list[str] | None, typer.Option("--author", metavar="NAME", help="A name, handle or profile URL. Repeatable.")
    ] = None,
    source: Annotated[
        str | None, typer.Option("--in-source", metavar="NAME", help="Erase in this source only.")
    ] = None,
    store_only: Annotated[
        bool, typer.Option("--store-only", help="For a Redis workspace without Kafka: skip the erasures topic.")
    ] = False,
    location: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Permanently erase posts or authors from aggregates and examples, even if they are ingested again."""
    from needstream.cli.output import print_note
    from needstream.store.connection import is_redis_url
    from needstream.upkeep import erasing
    from needstream.workspace import Workspace

    if not (erasures := erasing.erasures_of(posts or (), authors or (), source)):
        raise NeedstreamError("Say what to erase, with --post ID or --author NAME.")
    with Workspace(location) as workspace:
        if is_redis_url(location) and not store_only:
            result = erasing.erase(workspace.store, erasures, partial(_publish_erasures, kafka, workspace.store))
        else:
            result = erasing.erase(workspace.store, erasures)
        print(f"Erased {result.posts:,} posts, and their quotes in {result.forecasts:,} stored forecasts.")
        for erasure in result.unmatched:
            print_note(f"No stored post matches {erasure.describe_target()}. Posts that match it later will be erased.")
        if result.unmatched:
            print_note(
                "X API v2 posts name their author by numeric id, and Bluesky posts by DID, also in a post's URL."
            )
        if not result.posts:
            print_note("No post was left to match, so nothing was erased now.")
        for name in result.sections:
            print_note(
                f"The report's {name} section may quote them, so it was deleted. `needstream {name}` recreates it."
            )
        if result.needs_rebuild:
            print_note("Intent feedback used by the last rebuild quotes an erased post. Run `needstream rebuild`.")


def _publish_erasures(kafka: KafkaSettings, store: "Store", erasures: Sequence["Erasure"]) -> None:
    """Publish `erasures`. Raise NeedstreamError before any write unless `store` is bound to the topics of `kafka`."""
    from needstream.streaming.deployment import Binding
    from needstream.streaming.erasures import publish_erasures
    from needstream.streaming.kafka_client import KafkaClient

    with KafkaClient(kafka) as client:
        binding = Binding(client, store)
        if not binding.verify_pairing() and not store.list_keys(""):
            raise NeedstreamError(
                f"Nothing was erased: {store.location} is empty and no worker has used the topics {kafka.prefix}.*, so "
                "either may be wrong. Correct --topic-prefix or --workspace, or start a worker first."
            )
        publish_erasures(client, erasures, binding.require_deployment().secret)


@app.command("retention")
def configure_retention(
    months: Annotated[
        str | None, typer.Argument(metavar="[MONTHS|off]", help="The number of closed months to retain with text.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Confirm deleting the text that is already past retention.")
    ] = False,
    location: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Show or set how long post text is retained. By default it never expires."""
    from needstream.aggregates.catalog import read_catalog
    from needstream.core.months import format_month
    from needstream.upkeep.retention import compute_retention_start_month, set_retention
    from needstream.upkeep.routine import keep_up
    from needstream.workspace import Workspace

    if months not in (None, "off") and not (months.isascii() and months.isdigit() and 1 <= len(months) <= 4):
        raise NeedstreamError(f"{months!r} is not a valid retention. Pass a number of months, such as 24, or off.")
    with Workspace(location) as workspace:
        if months is not None:
            month_count, catalog = None if months == "off" else int(months), read_catalog(workspace.store)
            if (
                not yes
                and (start_month := compute_retention_start_month(catalog, month_count)) > catalog.retention_start_month
            ):
                raise NeedstreamError(
                    f"This deletes the text of every post before {format_month(start_month)}, for good. "
                    "Add --yes to confirm."
                )
            set_retention(workspace.store, month_count)
            workspace.refresh()
            keep_up(workspace.store)  # for a Redis workspace, refresh leaves maintenance to the agents
        catalog = read_catalog(workspace.store)
    print(f"Retention is {catalog.retention} months." if catalog.retention else "Retention is off.")
    if catalog.retention_start_month:
        print(f"Months before {format_month(catalog.retention_start_month)} have expired, and accept no posts.")


@app.command("rebuild")
def rebuild_workspace(
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    pipeline: PipelineOption = None,
    profile: ProfileOption = None,
    intent_model: IntentModelOption = None,
    signal_models: SignalModelsOption = None,
    drop_expired: Annotated[
        bool, typer.Option("--drop-expired", help="Delete the months past retention, which have no text left.")
    ] = False,
) -> None:
    """Extract the stored posts again: after an upgrade or feedback, or with other models ("default" resets one)."""
    from needstream.cli.output import create_progress_display
    from needstream.store.settings import Models
    from needstream.upkeep import rebuilding
    from needstream.workspace import Workspace

    models = Models(pipeline, profile, intent_model, tuple(signal_models or ()))
    with Workspace(location) as workspace, create_progress_display() as progress:
        post_count = rebuilding.rebuild(workspace.store, models, drop_expired=drop_expired, progress=progress)
        workspace.refresh(progress=progress)
    print(
        f"Extracted {post_count:,} posts again."
        if post_count
        else "The posts were already extracted under these settings."
    )


@app.command("export")
def export_workspace(
    target: Annotated[str, typer.Argument(metavar="TO", help="A new directory, or an empty Redis.")],
    location: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Copy the workspace, even while workers run. The copy is a backup, and itself a workspace."""
    _copy_workspace(location, target)


@app.command("import")
def import_workspace(
    source: Annotated[str, typer.Argument(metavar="FROM", help="An exported directory, or any other workspace.")],
    location: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Copy another workspace into this one, which must be empty. Start the workers afterwards."""
    _copy_workspace(source, location)


def _copy_workspace(source: str, target: str) -> None:
    from needstream.cli.output import create_progress_display
    from needstream.upkeep.copying import copy_workspace

    with create_progress_display() as progress:
        catalog = copy_workspace(source, target, progress)
    print(f"Copied {catalog.accounts.counted:,} posts in {len(catalog.list_tables()):,} monthly tables.")
