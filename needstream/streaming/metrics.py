"""Every metric. No label holds a phrase, an author or any other text from a post."""

from prometheus_client import Counter, Gauge, Histogram, Info, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_DURATION_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

POSTS = Counter(
    "needstream_posts",
    "Messages read from the posts topic and stored, by outcome: accepted, skipped or dead_lettered. "
    "Duplicates count as accepted until compaction finds them.",
    ["outcome"],
)
STORED_POSTS = Gauge(
    "needstream_stored_posts", "Row counts of the whole store, by outcome. From one worker.", ["outcome"]
)
INTENTS = Counter("needstream_intents", "Intent labels published, by label.", ["label"])
FORECASTS = Counter("needstream_forecasts", "Forecasts published, revisions included.")
CORRECTIONS = Counter("needstream_corrections", "Messages applied from the feedback topic.")
STAGE_SECONDS = Histogram(
    "needstream_stage_duration_seconds",
    "Time for one batch or window, by stage: decode, extract, publish, store, compact, close or score.",
    ["stage"],
    buckets=_DURATION_BUCKETS,
)
LAG = Gauge(
    "needstream_lag_messages",
    "Offsets that this process has yet to handle, on the partitions that it holds.",
    ["topic", "partition"],
)
PARTITIONS = Gauge("needstream_partitions", "Partitions that this process holds.")
LAST_PROGRESS = Gauge(
    "needstream_last_progress_timestamp_seconds", "When this process last made progress, or was idle with no lag."
)
WATERMARK = Gauge(
    "needstream_watermark_timestamp_seconds",
    "The event time that all partitions have passed; the present when they are drained and quiet. 0 on all "
    "workers but the one that closes months.",
)
CLOSED_THROUGH = Gauge("needstream_closed_through_timestamp_seconds", "The end of the last closed month.")
LAST_CLOSE = Gauge("needstream_last_close_timestamp_seconds", "When this worker last closed a month; 0 if never.")
DUE_WINDOWS = Gauge("needstream_due_windows", "Closed months whose forecast is missing or stale.")
LAST_FORECAST = Gauge(
    "needstream_last_forecast_timestamp_seconds", "When this scorer last published a forecast; 0 if never."
)
DEPENDENCY_UP = Gauge("needstream_dependency_up", "1 while kafka or redis serves this process.", ["dependency"])
DEPENDENCY_ERRORS = Counter("needstream_dependency_errors", "Failed calls to kafka or redis.", ["dependency"])
GAPS = Counter("needstream_gaps", "Offset ranges that Kafka no longer had, and that were skipped.")
STORE_BYTES = Gauge("needstream_store_size_bytes", "The memory that Redis uses, over all its nodes.")
PENDING_SEGMENTS = Gauge("needstream_pending_segments", "Stored batches that await compaction. From one worker.")
REDIS_MEMORY_RATIO = Gauge(
    "needstream_redis_memory_usage_ratio", "Used memory over maxmemory on the fullest Redis node; 0 with no limit."
)
MODEL = Info("needstream_model", "The versions of the models that this process runs.")
INPUT_MEAN = Gauge("needstream_input_mean", "The recent mean of a measure of the input.", ["measure"])
INPUT_DRIFTS = Counter("needstream_input_drifts", "Changes that River's ADWIN found in such a measure.", ["measure"])

# A series that appears only with its first event hides that event from rate().
for _outcome in ("accepted", "skipped", "dead_lettered"):
    POSTS.labels(_outcome)
for _dependency in ("kafka", "redis"):
    DEPENDENCY_ERRORS.labels(_dependency)
