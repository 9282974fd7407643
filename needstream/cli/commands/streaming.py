"""Commands that run, configure, feed and monitor a streaming deployment."""

import json
import sys
from contextlib import suppress
from typing import Annotated

import typer

from needstream.cli.kafka_options import DEFAULT_REDIS, RedisOption, with_kafka_options, with_service_options
from needstream.cli.options import (
    DEFAULT_WORKSPACE,
    CategoriesOption,
    FormatOption,
    IntentModelOption,
    OutputFormat,
    PipelineOption,
    ProfileOption,
    SignalModelsOption,
    WorkspaceOption,
    with_read_options,
)
from needstream.core.errors import NeedstreamError
from needstream.posts.options import ReadOptions
from needstream.streaming.settings import ClosingSettings, KafkaSettings, ServiceSettings
from needstream.streaming.topics import TOPICS

app = typer.Typer()


@app.command("worker")
@with_service_options
@with_kafka_options
def start_worker(
    kafka: KafkaSettings,
    service: ServiceSettings,
    location: RedisOption = DEFAULT_REDIS,
    categories: CategoriesOption = None,
    default_category: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For posts without one, unless a new store is given --category.  [default: posts]"
        ),
    ] = None,
    pipeline: PipelineOption = None,
    profile: ProfileOption = None,
    intent_model: IntentModelOption = None,
    signal_models: SignalModelsOption = None,
    grace_hours: Annotated[
        float, typer.Option(min=0, help="How far event time must pass a month's end before it closes.")
    ] = ClosingSettings.grace_hours,
    quiet_seconds: Annotated[
        float, typer.Option(min=0, help="Idle time after which a drained partition no longer blocks month close.")
    ] = ClosingSettings.quiet_seconds,
    revise_seconds: Annotated[
        float, typer.Option(min=0, help="How long new and late posts are buffered before compaction.")
    ] = ClosingSettings.revise_seconds,
    accept_gaps: Annotated[
        bool, typer.Option("--accept-gaps", help="Continue even if Kafka has deleted posts that the store lacks.")
    ] = False,
) -> None:
    """Read posts from Kafka, publish their intent, keep aggregates in Redis and close months."""
    from needstream.posts.categories import normalize_category_name, parse_category
    from needstream.store.settings import Models
    from needstream.streaming.worker import run_worker

    run_worker(
        location,
        kafka,
        service,
        ClosingSettings(grace_hours, quiet_seconds, revise_seconds),
        Models(pipeline, profile, intent_model, tuple(signal_models or ())),
        [parse_category(definition) for definition in categories or ()],
        default_category and normalize_category_name(default_category),
        accept_gaps=accept_gaps,
    )


@app.command("scorer")
@with_service_options
@with_kafka_options
def start_scorer(kafka: KafkaSettings, service: ServiceSettings, location: RedisOption = DEFAULT_REDIS) -> None:
    """Forecast each month that the workers close, and publish forecasts and alerts."""
    from needstream.streaming.scorer import run_scorer

    run_scorer(location, kafka, service)


@app.command("bind")
@with_kafka_options
def bind_deployment(
    kafka: KafkaSettings,
    location: RedisOption = DEFAULT_REDIS,
    reset_categories: Annotated[
        bool, typer.Option("--reset-categories", help="Keep only the store's categories, and not the copy in Kafka.")
    ] = False,
) -> None:
    """Move a deployment to another Redis, Kafka, topic prefix or posts topic. Stop its agents first."""
    from contextlib import closing

    from needstream.store.settings import CategorySettings
    from needstream.streaming.deployment import Binding
    from needstream.streaming.kafka_client import KafkaClient
    from needstream.streaming.redis_monitor import open_shared_store

    with closing(open_shared_store(location)) as store, KafkaClient(kafka) as client:
        Binding(client, store, reads_posts=True).bind_store(
            force=True, category_settings=CategorySettings() if reset_categories else None
        )
        print(f"The topics {kafka.prefix}.* at {kafka.servers} are bound to the store at {store.location}.")


@app.command("default-category")
def change_default_category(
    name: Annotated[str, typer.Argument(metavar="NAME|off", help="With off, only --category phrases are matched.")],
    location: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Set the category of future posts that have none, for every worker and run. Stored posts are unchanged."""
    from contextlib import closing

    from needstream.cli.output import strip_control_characters
    from needstream.posts.categories import normalize_category_name
    from needstream.store.connection import open_store
    from needstream.store.settings import get_category_settings, set_default_category

    if not (normalized := normalize_category_name(name)):
        raise NeedstreamError(f"{name!r} is not a category name. Pass a name, or off.")
    with closing(open_store(location)) as store:
        settings = set_default_category(store, None if normalized == "off" else normalized)
    print(strip_control_characters(get_category_settings(settings).describe_rules()))


@app.command("send")
@with_kafka_options
@with_read_options
def send_files(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files or directories of posts; - is stdin.")],
    *,
    options: ReadOptions,
    kafka: KafkaSettings,
) -> None:
    """Send files of posts to the posts topic."""
    from needstream.cli.output import create_progress_display, print_note
    from needstream.streaming.sending import send_posts

    with create_progress_display() as progress:
        result = send_posts(files, kafka, options, progress)
    for row_location, cause in result.first_rejected:
        print_note(f"{row_location}: {cause}.")
    for reason, count in result.skipped.items():
        print_note(f"Skipped {count:,}: {reason}.")
    if result.rejected:
        print_note(f"Could not read {result.rejected:,} rows.")
    print(f"Sent {result.sent:,} posts to {kafka.get_topic_name('posts')}.")


@app.command("tail")
@with_kafka_options
def print_topic_messages(
    kafka: KafkaSettings,
    topic: Annotated[
        str, typer.Argument(metavar="[TOPIC]", help=f"Without the prefix: {', '.join(TOPICS)}.")
    ] = "forecasts",
    last: Annotated[int, typer.Option(min=0, help="Start this many messages before the end of each partition.")] = 10,
    from_start: Annotated[bool, typer.Option("--from-start", help="Start at the oldest message.")] = False,
    until_end: Annotated[bool, typer.Option("--until-end", help="Stop at the current end offset.")] = False,
) -> None:
    """Print a topic's messages as they arrive, one JSON object per line."""
    from needstream.cli.output import strip_control_characters
    from needstream.streaming.tailing import tail_topic

    with suppress(KeyboardInterrupt):
        for record in tail_topic(kafka, topic, last=None if from_start else last, follow=not until_end):
            line = " ".join((record.value or b"null").decode(errors="backslashreplace").split("\n"))
            print(strip_control_characters(line) if sys.stdout.isatty() else line, flush=True)


@app.command("status")
@with_kafka_options
def show_status(
    kafka: KafkaSettings, location: RedisOption = DEFAULT_REDIS, output_format: FormatOption = OutputFormat.table
) -> None:
    """Show workers, lag, closed months and post counts. Exits with 1 if no worker or no scorer runs."""
    import msgspec

    from needstream.cli.output import print_frame, print_note
    from needstream.streaming.status import read_status

    status = read_status(location, kafka)
    if output_format is OutputFormat.json:
        fields = msgspec.to_builtins(status, enc_hook=lambda frame: frame.to_dicts())
        print(json.dumps(fields | {"problems": status.problems}))
    elif output_format is OutputFormat.csv:
        print_frame(status.partitions, output_format)
    else:
        counts = status.accounts
        print(
            f"Running       {status.workers} workers, {status.scorers} scorers\n"
            f"Waiting       {status.lag:,} messages, {status.pending_segments:,} batches to compact, "
            f"{status.due_windows:,} windows to score, {status.dead_letters:,} dead letters\n"
            f"Closed up to  {status.closed_through or 'nothing yet'}\n"
            f"Posts         {counts.read:,} read = {counts.counted:,} counted + {counts.duplicate:,} duplicate + "
            f"{sum(counts.skipped.values()):,} skipped + {counts.dead_lettered:,} dead-lettered"
        )
        for reason, count in counts.skipped.items():
            print(f"Skipped       {count:,}: {reason}")
        print(f"Redis         {status.store_bytes / 1e6:,.1f} MB")
        for frame in (status.partitions, status.categories):
            print()
            print_frame(frame, output_format)
    for problem in status.problems:
        print_note(problem)
    raise typer.Exit(1 if status.problems else 0)


@app.command("dead-letters")
@with_kafka_options
def handle_dead_letters(
    kafka: KafkaSettings,
    replay: Annotated[bool, typer.Option("--replay", help="Send them back to their topics.")] = False,
    replayed_too: Annotated[bool, typer.Option("--replayed-too", help="Include those replayed before.")] = False,
    output_format: FormatOption = OutputFormat.table,
) -> None:
    """List the messages that could not be processed, with origin and cause, or replay them."""
    from needstream.cli.output import print_frame
    from needstream.streaming.dead_letters import list_dead_letters, replay_dead_letters

    if replay:
        sent_count, unsent_count = replay_dead_letters(kafka, replayed_too=replayed_too)
        print(
            f"Sent {sent_count:,} messages again."
            + (f" {unsent_count:,} had no complete value to send." if unsent_count else "")
        )
    else:
        dead_letters = list_dead_letters(kafka, replayed_too=replayed_too)
        print_frame(
            dead_letters.with_columns(dead_letters["text"].str.head(60))
            if output_format is OutputFormat.table
            else dead_letters,
            output_format,
        )
