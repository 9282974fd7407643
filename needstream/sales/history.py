"""Read sales into one row per product and period.

A period is a day, a week or a month, detected from the dates. A step is a period's index, counted from the product's
first row. Weekly and monthly dates are aligned to the product's most common weekday or day of the month.
"""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.options import ReadOptions
from needstream.posts.reading import get_table_options
from needstream.posts.tables import Column, read_table

_MIN_REGULAR_SHARE = 0.75  # of the dates, for a period to be accepted despite the rest
_AMBIGUOUS_REGULAR_SHARE = 0.6  # random dates reach about 0.3
_MONTH_TOLERANCE_DAYS = 5  # first Mondays and 4-4-5 calendars are 28 or 35 days apart

_MAX_SHIFT_DAYS = 3  # by which a holiday or a weekend moves a date
_MIN_WEEKLY_ROWS = 8  # this many rows on a single weekday are unlikely by chance

DEFAULT_PRODUCT = "all"
# Equal for names that render identically.
_CANONICAL_NAME = pl.col("product").str.normalize("NFC").str.replace_all(r"\s+", " ").str.strip_chars()
# Also equal for names that differ in case or Unicode width. Names with the same key are one product.
PRODUCT_KEY = _CANONICAL_NAME.str.normalize("NFKC").str.to_lowercase()
_COLUMNS = {
    "product": Column("text", ("sku", "item", "asin", "film", "movie", "product_id", "product_name"), required=False),
    "date": Column("date", ("day", "week", "month", "period", "order_date", "ds")),
    "sales": Column("number", ("units", "units_sold", "quantity", "revenue", "gross", "amount", "y"), required=False),
}


@dataclass(frozen=True)
class Period:
    name: str
    days: float
    season: int  # the number of periods after which the pattern of sales repeats
    window: int  # the number of past periods that a forecast reads

    def to_step(self, day: pl.Expr, launch: pl.Expr) -> pl.Expr:
        """Return the index of `day`'s period. Period 0 contains `launch`, and weeks start on its weekday."""
        if self.name == "month":
            return (day.dt.year() - launch.dt.year()).cast(pl.Int64) * 12 + day.dt.month() - launch.dt.month()
        return (day - launch).dt.total_days() // int(self.days)

    def to_date(self, step: pl.Expr, launch: pl.Expr) -> pl.Expr:
        """Return the date of period `step`, on the same day of the period as `launch`. Month ends stay month ends."""
        if self.name != "month":
            return launch + pl.duration(days=step * int(self.days))
        shifted = launch.dt.offset_by(pl.format("{}mo", step))
        return pl.when(launch == launch.dt.month_end()).then(shifted.dt.month_end()).otherwise(shifted)


PERIODS = {
    period.name: period
    for period in (Period("day", 1, 7, 28), Period("week", 7, 52, 64), Period("month", 30.4375, 12, 37))
}


def find_period(sales: pl.DataFrame) -> Period:
    """Detect the period from the gaps between each product's dates, which must be distinct and sorted.

    A date is regular for a period if it lies a whole number of periods from its previous or next date. So a missing
    period has no effect, and a majority of regular dates overrides an irregular one. Without such a majority, the
    shortest gap determines the period.
    """
    rows = sales.with_columns(gap=pl.col("date").diff().over("product").dt.total_days())
    rows = rows.filter(pl.len().over("product") > 1)
    if rows.is_empty():
        raise NeedstreamError("Each product has sales on one date only. A forecast needs a history of two or more.")
    gaps = rows["gap"].drop_nulls()
    fits = [_fit_period(rows, PERIODS[name]) for name in ("week", "month")]
    best = max(fits, key=lambda fit: (fit.has_single_step and fit.share >= _MIN_REGULAR_SHARE, fit.share))
    if best.share >= _MIN_REGULAR_SHARE:
        return best.period if best.has_single_step else _get_period_of_gap(best.shortest_gap)
    if gaps.is_between(5, 9).sum() >= _MIN_REGULAR_SHARE * gaps.len():  # weekly, on a varying weekday
        return PERIODS["week"]
    period = _get_period_of_gap(min(gaps))
    if period != best.period and best.has_single_step and best.share >= _AMBIGUOUS_REGULAR_SHARE:
        product, day = best.irregular_rows.select("product", "date").row(0)
        raise NeedstreamError(
            f"Cannot tell whether these sales are by the {best.period.name} or by the {period.name}: "
            f"{best.irregular_rows.height:,} of {rows.height:,} dates do not fit whole {best.period.name}s, first the "
            f"row of product {product!r} on {day}. Correct those dates, or add a row for every {period.name}."
        )
    return period


@dataclass(frozen=True)
class _PeriodFit:
    period: Period
    share: float  # of the dates that are regular
    shortest_gap: int  # in days, among the gaps of whole periods
    irregular_rows: pl.DataFrame

    @property
    def has_single_step(self) -> bool:
        """False for fortnights and quarters, which are whole weeks too."""
        return round(self.shortest_gap / self.period.days) == 1


def _fit_period(rows: pl.DataFrame, period: Period) -> _PeriodFit:
    gap, tolerance = pl.col("gap"), _MONTH_TOLERANCE_DAYS if period.name == "month" else 0
    step_count = (gap / period.days).round().clip(lower_bound=1)
    is_whole = ((gap - step_count * period.days).abs() <= tolerance).fill_null(False)
    irregular_rows = rows.filter(~(is_whole | is_whole.shift(-1, fill_value=False)))
    shortest_gap = min(rows.filter(is_whole)["gap"], default=0)
    return _PeriodFit(period, 1 - irregular_rows.height / rows.height, shortest_gap, irregular_rows)


def _get_period_of_gap(shortest_gap: int) -> Period:
    if shortest_gap < 5:
        return PERIODS["day"]
    if shortest_gap <= 8:
        return PERIODS["week"]
    if 28 <= shortest_gap <= 31:
        return PERIODS["month"]
    raise NeedstreamError(f"A product's sales are {shortest_gap} days apart. Provide daily, weekly or monthly sales.")


def align_dates(sales: pl.DataFrame, period: Period) -> tuple[pl.DataFrame, list[str]]:
    """Return `sales`, sorted by product and date, with each date replaced by its period's, and notes that name rows.

    A row belongs to the period that holds its date, or to the adjacent one if it misses that by at most three days. If
    another row is already there, it takes the other of the two when that is empty, and is added up otherwise.
    Raises NeedstreamError if a product's last row could be either, since the forecast starts from it.
    """
    if period.name == "day":
        return sales, _describe_weekly_products(sales)
    rows = _assign_steps(sales, period).with_columns(aligned=period.to_date(pl.col("step"), pl.col("anchor")))
    moved_rows = rows.filter(pl.col("date") != pl.col("aligned"))
    is_shared = pl.len().over("product", "step") > 1
    added_rows = rows.filter(is_shared, pl.col("date") != pl.col("aligned"))
    last_rows = added_rows.join(rows.unique("product", keep="last"), ["product", "date"], "semi", maintain_order="left")
    for product, day, aligned in last_rows.select("product", "date", "aligned").iter_rows():
        raise NeedstreamError(
            f"The last sales row of product {product!r}, on {day}, is a second row in the {period.name} of {aligned}. "
            f"Date it {aligned} to add it to that {period.name}, or date it in the next {period.name}."
        )
    causes = {
        f"dates are not on their product's usual day of the {period.name}": moved_rows,
        f"of them were added to another row of the same {period.name}": added_rows,
    }
    notes = [
        f"{affected_rows.height:,} {cause}; first: product {affected_rows['product'][0]!r} "
        f"on {affected_rows['date'][0]}, counted as {affected_rows['aligned'][0]}."
        for cause, affected_rows in causes.items()
        if affected_rows.height
    ]
    return rows.select("product", pl.col("aligned").alias("date"), "sales"), notes


def _assign_steps(sales: pl.DataFrame, period: Period) -> pl.DataFrame:
    """Add `anchor`, the product's first date on its modal day, and `step`, the row's period counted from it."""
    day, anchor, step, other_step = pl.col("date"), pl.col("anchor"), pl.col("step"), pl.col("other_step")
    day_of_month = pl.when(day == day.dt.month_end()).then(31).otherwise(day.dt.day())
    rows = sales.with_columns(phase=day.dt.weekday() if period.name == "week" else day_of_month)
    rows = rows.with_columns(phase_count=pl.len().over("product", "phase"))
    rows = rows.with_columns(anchor=day.get(pl.col("phase_count").arg_max()).over("product"))
    rows = rows.with_columns(step=period.to_step(day, anchor))
    rows = rows.with_columns(other_step=step + (day - period.to_date(step, anchor)).dt.total_days().sign())

    distance = (day - period.to_date(other_step, anchor)).dt.total_days().abs()
    rows = rows.with_columns(is_near=(other_step != step) & (distance <= _MAX_SHIFT_DAYS))
    is_near = pl.col("is_near")
    if period.name == "month":  # a run of month ends among month starts is a change of convention
        is_near &= ~(is_near.shift(1, fill_value=False) | is_near.shift(-1, fill_value=False)).over("product")
    rows = rows.with_columns(
        step=pl.when(is_near).then(other_step).otherwise(step),
        other_step=pl.when(is_near).then(step).otherwise(other_step),
    )

    is_other_empty = ~pl.struct("product", step=other_step).is_in(pl.struct("product", "step").implode())
    is_conflict = pl.len().over("product", "step") > 1
    can_move = is_conflict & is_other_empty & (other_step < step.max().over("product"))
    return rows.with_columns(step=pl.when(can_move).then(other_step).otherwise(step))


def _describe_weekly_products(sales: pl.DataFrame) -> list[str]:
    """Return a note if a product among daily ones has only weekly dates: its figures may be weekly totals."""
    products = sales.group_by("product", maintain_order=True).agg(
        pl.col("date").first(), row_count=pl.len(), weekday_count=pl.col("date").dt.weekday().n_unique()
    )
    weekly = products.filter(pl.col("row_count") >= _MIN_WEEKLY_ROWS, weekday_count=1)
    return [
        f"{weekly.height:,} products have rows on one weekday only; first: product {product!r} from {day}. Each figure "
        "is read as one day's sales. If they are weekly totals, forecast those products from a table of their own."
        for product, day in weekly.select("product", "date").head(1).iter_rows()
    ]


@dataclass(frozen=True)
class SalesHistory:
    """`rows` has product, launch, step, date and sales, sorted by product and step. A missing period has no row."""

    rows: pl.DataFrame
    period: Period
    notes: list[str]


def read_sales(source: str | Path | pl.DataFrame, options: ReadOptions, period: Period | None = None) -> SalesHistory:
    """Read and validate `source`. If `period` is set, raise NeedstreamError unless the detected period equals it."""
    table = read_table(source, _COLUMNS, get_table_options(options, "sales", _COLUMNS))
    table = table.with_columns(pl.col("date").dt.date())
    if table["product"].null_count() == table.height:
        table = table.with_columns(product=pl.lit(DEFAULT_PRODUCT))
    elif table["product"].has_nulls():
        day = table.filter(pl.col("product").is_null())["date"][0]
        raise NeedstreamError(
            f"Column `product` is empty in a sales row dated {day}, but set in other rows. Set it or remove the row."
        )
    valid_rows = table.with_columns(pl.col("product").first().over(_CANONICAL_NAME)).drop_nulls("sales")
    if valid_rows.is_empty():
        raise NeedstreamError(
            f"Column `sales` is missing or empty in all {table.height:,} rows of the sales table. "
            "Map it with options.columns (--column sales=HEADER)."
        )
    valid_rows, spelling_notes = _merge_product_spellings(valid_rows)
    date_totals = valid_rows.group_by("product", "date").agg(pl.col("sales").sort().sum()).sort("product", "date")
    detected_period = (
        find_period(date_totals) if period is None or date_totals.height > date_totals["product"].n_unique() else period
    )
    if period is not None and detected_period != period:
        raise NeedstreamError(
            f"The model forecasts by the {period.name}, but these sales are by the {detected_period.name}."
        )
    counts = {
        "rows with an empty figure were taken as gaps": table.height - valid_rows.height,
        "rows were added to another row of the same product and date": valid_rows.height - date_totals.height,
        "figures below zero were taken as zero": int((date_totals["sales"] < 0).sum()),
    }
    aligned, date_notes = align_dates(date_totals, detected_period)
    notes = [
        *(f"{count:,} {description}." for description, count in counts.items() if count),
        *spelling_notes,
        *date_notes,
    ]
    return SalesHistory(_aggregate_by_step(aligned, detected_period), detected_period, notes)


def _merge_product_spellings(sales: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Rename the spellings of each `PRODUCT_KEY` to the most common one (the first on a tie), and return a note.

    Raises NeedstreamError if two spellings share a date: they may be duplicates or different products.
    """
    spellings = sales.group_by("product", maintain_order=True).len()
    spellings = spellings.with_columns(merged=pl.col("product").get(pl.col("len").arg_max()).over(PRODUCT_KEY))
    renamed = spellings.filter(pl.col("product") != pl.col("merged"))
    if renamed.is_empty():
        return sales, []
    rows = sales.join(spellings, on="product", maintain_order="left")
    conflicts = rows.unique(["product", "date"], keep="first", maintain_order=True)
    conflicts = conflicts.filter(pl.len().over("merged", "date") > 1).sort("date", "merged", maintain_order=True)
    if conflicts.height:
        first, second = conflicts.head(2).iter_rows(named=True)
        raise NeedstreamError(
            f"The sales rows of {first['product']!r} (sales {first['sales']:.15g}) and {second['product']!r} "
            f"(sales {second['sales']:.15g}) are both dated {first['date']}, and their product names differ only in "
            "case or Unicode width. Use one spelling to add them up, or distinct names to keep them separate."
        )
    note = (
        f"{renamed.height:,} product names differ from another only in case or Unicode width, and were merged under "
        f"the most common spelling; first: {renamed['product'][0]!r}, counted as {renamed['merged'][0]!r}."
    )
    return rows.select(pl.col("merged").alias("product"), "date", "sales"), [note]


def _aggregate_by_step(sales: pl.DataFrame, period: Period) -> pl.DataFrame:
    launch = pl.col("launch")
    return (
        sales.with_columns(launch=pl.col("date").min().over("product"))
        .group_by("product", "launch", step=period.to_step(pl.col("date"), launch))
        .agg(pl.col("sales").sum().clip(lower_bound=0).cast(pl.Float64))
        .select("product", "launch", "step", period.to_date(pl.col("step"), launch).alias("date"), "sales")
        .sort("product", "step")
    )
