// The page of the newest month to date.
import { renderChart } from "./charts.js";
import { setChildren, h } from "./dom.js";
import { capitalize, formatNumber, formatCount, addMonths, formatMonth, sum } from "./format.js";
import {
  renderCard,
  renderHeading,
  renderMeter,
  renderNotice,
  renderPhraseLink,
  renderQuote,
  renderStatistic,
  renderTable,
} from "./components.js";
import { fetchData, isLive } from "./api.js";

const REFRESH_INTERVAL_MS = 15_000;

export async function renderMonthPage({ category }) {
  let summary = await fetchData("newest-month", { category });
  const page = h("div.stack", renderSummary(summary));
  const refreshSummary = async () => {
    if (!page.isConnected) return;
    const latestSummary = document.hidden
      ? summary
      : await fetchData("newest-month", { category }).catch(() => summary);
    if (JSON.stringify(latestSummary) !== JSON.stringify(summary))
      setChildren(page, renderSummary((summary = latestSummary)));
    setTimeout(refreshSummary, REFRESH_INTERVAL_MS);
  };
  if (isLive) setTimeout(refreshSummary, REFRESH_INTERVAL_MS);
  return page;
}

function renderSummary({ category, month, open, days, by_day: byDay, by_day_before: previousByDay, needs, bursts }) {
  const computeCumulativeSum = (posts) => posts.map((_, day) => sum(posts.slice(0, day + 1)));
  const previousMonthName = formatMonth(addMonths(month, -1));
  const series = [
    { label: formatMonth(month), values: computeCumulativeSum(byDay), color: "accent" },
    previousByDay.length > 0 && {
      label: previousMonthName,
      values: computeCumulativeSum(previousByDay),
      color: "muted",
      dashed: true,
    },
  ];
  const x = Array.from({ length: Math.max(days, previousByDay.length) }, (_, day) => String(day + 1));
  const maxCount = Math.max(1, ...needs.flatMap((need) => [need.posts, need.expected]));
  const renderNeedRow = (need) => [
    need.rank,
    renderPhraseLink(category, need.phrase, { month: null }),
    renderMeter(need.posts / maxCount, need.expected / maxCount),
    formatNumber(need.posts),
    formatNumber(need.expected),
  ];
  const renderBurst = (burst) => [
    h(
      "h3",
      renderPhraseLink(category, burst.phrase, { month }),
      `: ${formatCount(burst.posts, "post")}, where ${formatNumber(burst.expected)} were expected`,
    ),
    burst.examples.map((example) => renderQuote({ example })),
  ];
  return [
    renderHeading(
      open ? `${formatMonth(month)} so far` : formatMonth(month),
      `${capitalize(category)}: the newest month${open ? ", which is still open. Its forecast comes when it closes." : "."}`,
    ),
    isLive &&
      !open &&
      renderNotice(
        "No month is open: this one has closed, and no later post has come. New posts show here as they arrive.",
      ),
    h(
      "dl.statistics",
      renderStatistic("Posts", formatNumber(sum(byDay)), `up to day ${byDay.length} of ${days}`),
      previousByDay.length > 0 &&
        renderStatistic(
          previousMonthName,
          formatNumber(sum(previousByDay.slice(0, open ? byDay.length : undefined))),
          open ? "posts by the same day" : "posts",
        ),
      open && renderStatistic("Sudden jumps", bursts.length, "needs far above their usual rate"),
    ),
    bursts.length > 0 && renderCard("Sudden jumps", null, bursts.map(renderBurst)),
    renderCard(
      "Posts, day by day",
      null,
      renderChart({
        label: "Posts so far",
        x,
        series: series.filter(Boolean),
        formatX: (day) => `Day ${day}`,
        formatTick: String,
        formatY: formatNumber,
      }),
    ),
    needs.length > 0 &&
      renderCard(
        "The top needs in this month",
        "The list from before this month. Expected: at each one's share of the 12 months before.",
        renderTable(
          "Pace",
          ["#.rank", "Need", "Pace.wide", "Posts.number", "Expected.number"],
          needs.map(renderNeedRow),
        ),
      ),
  ];
}
