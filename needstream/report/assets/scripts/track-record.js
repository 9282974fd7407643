// The track record page: a past month's list, the baselines' lists and each need's outcome.
import { h, renderIcon } from "./dom.js";
import { capitalize, formatProbability, formatCount, formatMonth, formatPercent } from "./format.js";
import {
  renderCard,
  renderEmptyState,
  renderHeading,
  renderMeter,
  renderNotice,
  renderPhraseLink,
  renderTable,
} from "./components.js";
import { navigateTo, buildCurrentPageUrl } from "./router.js";
import { fetchData, isLive } from "./api.js";

const MAX_UNLISTED_COUNT = 12;

export async function renderTrackRecordPage({ category, month }) {
  const { months, record, why_none: whyNone } = await fetchData("track-record", { category, month });
  const title = renderHeading(
    "Track record",
    `${capitalize(category)}: a past list, made from the posts up to its month, and judged by those that came after.`,
  );
  const monthSlider = isLive && months.length > 1 && renderMonthSlider(months, record?.month ?? month);
  if (!record) return [title, monthSlider, renderEmptyState("Nothing to judge yet", whyNone)];

  const { model, baselines, unlisted } = record;
  const renderLink = (entry) => renderPhraseLink(category, entry.phrase, { month: record.month });
  const renderScore = (name, { hits, entries }, className) =>
    h(
      `li.${className}`,
      h("span", name),
      renderMeter(hits / (entries.length || 1)),
      h("b", `${hits} of ${entries.length}`),
    );
  const randomScore = h(
    "li.peaked",
    h("span", "A list drawn at random"),
    renderMeter(record.chance),
    h("b", formatPercent(record.chance)),
  );
  const formatShares = (entry) =>
    entry.share == null || entry.later_share == null
      ? ""
      : `${formatPercent(entry.share)} → ${formatPercent(entry.later_share)}`;
  const renderRow = (entry) => [
    entry.rank,
    renderLink(entry),
    formatProbability(entry.probability),
    renderOutcome(entry),
    formatShares(entry),
  ];
  const renderBaseline = ({ ranker, hits, entries }) =>
    renderCard(
      `Baseline: ${ranker}`,
      formatCount(hits, "hit"),
      h(
        "ul.pairs",
        entries.map((entry) => h("li", renderLink(entry), renderOutcome(entry, true))),
      ),
    );
  const renderUnlistedHit = (entry) => h("li", renderLink(entry), h("span.note", formatShares(entry)));
  return [
    title,
    monthSlider,
    record.notes.map((note) => renderNotice(note)),
    renderCard(
      `Hits from ${formatMonth(record.month)}`,
      `A hit is a need that ${record.truth}. One month is a small sample: \`needstream backtest\` judges them all.`,
      h(
        "ul.contrasts.scores",
        renderScore(`The forecast (${model.ranker})`, model, "model"),
        baselines.map((list) => renderScore(`Baseline: ${list.ranker}`, list, "peaked")),
        randomScore,
      ),
    ),
    h(
      "div.columns",
      renderCard(
        "The forecast",
        null,
        renderTable(
          "The forecast",
          ["#.rank", "Need", "Chance.number.optional", "Outcome.short", "Share, then → later.number.optional"],
          model.entries.map(renderRow),
        ),
      ),
      renderCard(
        "Came true, and were not listed",
        unlisted.length > MAX_UNLISTED_COUNT && `The ${MAX_UNLISTED_COUNT} most mentioned of ${unlisted.length}.`,
        unlisted.length
          ? h("ul.pairs", unlisted.slice(0, MAX_UNLISTED_COUNT).map(renderUnlistedHit))
          : h("p.note", "None."),
      ),
    ),
    h("div.baselines", baselines.map(renderBaseline)),
  ];
}

function renderOutcome({ hit, lead_months: leadMonths }, isBrief) {
  return hit
    ? h("span.pill.growing.hit", renderIcon("hit"), isBrief || !leadMonths ? "hit" : `after ${leadMonths} months`)
    : h("span.pill", "miss");
}

function renderMonthSlider(months, selectedMonth) {
  const output = h("output", { for: "month-slider" }, formatMonth(selectedMonth));
  const range = h("input", {
    id: "month-slider",
    type: "range",
    max: months.length - 1,
    value: months.indexOf(selectedMonth),
    "aria-valuetext": formatMonth(selectedMonth),
    oninput: () => (range.ariaValueText = output.textContent = formatMonth(months[range.value])),
    onchange: () => navigateTo(buildCurrentPageUrl({ month: months[range.value] })),
  });
  return h("section.card.month-slider", h("label", { for: "month-slider" }, "Rewind to"), output, range);
}
