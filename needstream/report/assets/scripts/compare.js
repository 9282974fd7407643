// The page that plots several needs on one chart.
import { MAX_SERIES_COUNT, renderMonthChart, getSeriesColor } from "./charts.js";
import { h, renderIcon } from "./dom.js";
import { capitalize, formatMonth, computeRollingShare } from "./format.js";
import { renderEmptyState, renderHeading, renderNotice, renderPhraseLink, renderTabs } from "./components.js";
import { navigateTo, buildCurrentPageUrl } from "./router.js";
import { fetchData } from "./api.js";

export const SMOOTHING_OPTIONS = { 1: "Monthly", 3: "3 months", 12: "12 months" };

export async function renderComparePage({ category, month, query }) {
  const forecast = month && (await fetchData("forecast", { category, month })).forecast;
  const listedPhrases = forecast
    ? [...forecast.needs, ...forecast.established, ...forecast.fading].map((need) => need.phrase)
    : [];
  const requestedPhrases = (query.has("phrase") ? query.getAll("phrase") : listedPhrases.slice(0, 4)).slice(
    0,
    MAX_SERIES_COUNT,
  );
  const results = await Promise.allSettled(
    requestedPhrases.map((text) => fetchData("history", { category, month, text })),
  );
  const histories = [...new Map(results.flatMap(({ value }) => (value ? [[value.phrase, value]] : []))).values()];
  const phrases = histories.map((history) => history.phrase);
  const months = Object.hasOwn(SMOOTHING_OPTIONS, query.get("months")) ? query.get("months") : "12";

  const renderChip = (phrase, index) => {
    const removeUrl = buildCurrentPageUrl({ phrase: phrases.filter((other) => other !== phrase) });
    const removeLink =
      phrases.length > 1 && h("a", { href: removeUrl, "aria-label": `Remove ${phrase}` }, renderIcon("close"));
    return h(
      "li.chip",
      { "--color": `var(--${getSeriesColor(index)})` },
      renderPhraseLink(category, phrase),
      removeLink,
    );
  };
  const field = h("input", {
    id: "add",
    list: "listed",
    required: true,
    maxlength: 200,
    placeholder: "Add a phrase",
    "aria-label": "Add a phrase",
  });
  const onsubmit = (event) => (
    event.preventDefault(),
    navigateTo(buildCurrentPageUrl({ phrase: [...phrases, field.value.trim().toLowerCase()] }))
  );
  const suggestions = h(
    "datalist",
    { id: "listed" },
    [...new Set(listedPhrases)].map((value) => h("option", { value })),
  );
  return [
    renderHeading(
      "Compare needs",
      `${capitalize(category)}: each one's share of posts${month ? `, around ${formatMonth(month)}` : ""}. Up to ${MAX_SERIES_COUNT} at a time.`,
    ),
    results.map(({ reason }) => reason && renderNotice(reason.message)),
    histories.map(
      ({ phrase, posts }) => !posts.some(Boolean) && renderNotice(`No post of these years mentions “${phrase}”.`),
    ),
    h(
      "section.card.compared",
      h(
        "div.toolbar",
        phrases.length < MAX_SERIES_COUNT && h("form.inline", { onsubmit }, field, suggestions, h("button", "Add")),
        renderTabs("Average over", "months", SMOOTHING_OPTIONS, months),
      ),
      h("ul.chips", phrases.map(renderChip)),
      histories.length
        ? renderComparison(histories, Number(months))
        : renderEmptyState("Nothing to compare yet", "Add a phrase above."),
    ),
  ];
}

function renderComparison(histories, months) {
  const { months: x, month } = histories[0];
  const buildSeries = (history, index) => ({
    label: history.phrase,
    values: computeRollingShare(history.posts, history.all_posts, Math.min(months, x.length)),
    color: getSeriesColor(index),
  });
  return renderMonthChart({ label: "Share of posts", x, series: histories.map(buildSeries), markedMonth: month });
}
