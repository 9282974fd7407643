// The page of a category's ranked needs and their rank changes since the previous month.
import { MAX_SERIES_COUNT } from "./charts.js";
import { h } from "./dom.js";
import { renderHideButton, showToast } from "./edits.js";
import { capitalize, formatProbability, formatNumber, formatCount, formatMonth } from "./format.js";
import {
  renderEmptyState,
  renderHeading,
  renderMeter,
  renderRankChange,
  renderNotice,
  renderPhraseLink,
  renderSparkline,
  renderStagePill,
  renderTabs,
  renderTable,
} from "./components.js";
import { navigateTo, buildPageUrl, buildCurrentPageUrl } from "./router.js";
import { fetchData, downloadExport, isLive } from "./api.js";

export const LIST_NAMES = { needs: "Likely to grow", established: "Established", fading: "Fading" };
const LIST_TITLES = { needs: "Needs likely to grow", established: "Established needs", fading: "Fading needs" };
const DEFAULT_ROW_COUNT = 20;
const VISIBLE_CHANGE_COUNT = 3;

export async function renderNeedsPage({ category, month, query, summary }) {
  if (!month)
    return [
      renderHeading(capitalize(category)),
      renderEmptyState("No forecast yet", `${summary.why_no_forecast} Search already works.`),
    ];
  const { forecast, changes } = await fetchData("forecast", { category, month });
  const list = Object.hasOwn(LIST_NAMES, query.get("list")) ? query.get("list") : "needs";
  const needs = forecast[list].slice(0, query.has("all") ? undefined : DEFAULT_ROW_COUNT);
  const lead = `${capitalize(category)}, as of ${formatMonth(month)}. From ${formatCount(forecast.posts, "post")} over ${forecast.months_of_history} months.`;
  const compareButton = h(
    "button",
    { onclick: () => navigateTo(buildPageUrl("compare", { phrase: getCheckedPhrases() })), hidden: true },
    "Compare the ticked",
  );
  const getCheckedPhrases = () =>
    [...document.querySelectorAll(".selection input:checked")]
      .map((checkbox) => checkbox.value)
      .slice(0, MAX_SERIES_COUNT);
  const emptyMessage =
    list === "fading"
      ? "No need is clearly falling."
      : "No need has enough separate posts behind it. Search for a phrase to see what it lacks.";
  return [
    renderHeading(LIST_TITLES[list], lead, isLive && renderExportMenu({ category, month, list })),
    forecast.provisional &&
      renderNotice(`Provisional: only ${forecast.months_of_history} of 36 months have enough posts.`),
    forecast.partial && renderNotice(`The posts cover only a part of ${formatMonth(month)}.`),
    changes && renderChanges(forecast, changes),
    h(
      "section.card.flush",
      { onchange: () => (compareButton.hidden = !getCheckedPhrases().length) },
      h("div.toolbar", renderTabs("List", "list", LIST_NAMES, list), compareButton),
      needs.length
        ? renderNeedsTable(category, needs, Boolean(changes))
        : renderEmptyState("This list is empty", emptyMessage),
      needs.length < forecast[list].length &&
        h("a.more", { id: "all", href: buildCurrentPageUrl({ all: 1 }) }, `Show all ${forecast[list].length}`),
    ),
    h(
      "p.note",
      `Chance: that the need ${forecast.truth}. Its bar is scaled to the highest in the list. Ranker: ${forecast.ranker}. Revision ${forecast.revision}.`,
    ),
  ];
}

function renderNeedsTable(category, needs, hasPreviousForecast) {
  const columns = [
    "Pick.selection.unlabeled",
    "#.rank",
    "Move.rank-change",
    "Need.need",
    "Three years.trend",
    "Stage.stage",
    "Chance.probability",
    "Posts.number.posts",
    "Hide.action.unlabeled",
  ];
  const maxProbability = Math.max(...needs.map((need) => need.probability)) || 1;
  const renderRow = (need) => [
    h("input", { type: "checkbox", value: need.phrase, "aria-label": `Compare ${need.phrase}` }),
    need.rank,
    hasPreviousForecast && renderRankChange(need),
    [renderPhraseLink(category, need.phrase), need.examples[0] && h("q", getExcerpt(need))],
    renderSparkline(need.shares, need.stage),
    renderStagePill(need.stage),
    h("span.chance", renderMeter(need.probability / maxProbability), h("b", formatProbability(need.probability))),
    formatNumber(need.posts),
    renderHideButton(need.phrase, "plain"),
  ];
  return renderTable("Needs", columns, needs.map(renderRow), "needs");
}

/** Truncates the start of the first example, so that the mention fits on the row's single line. */
function getExcerpt({ phrase, examples: [{ text }] }) {
  const mentionIndex = text.toLowerCase().indexOf(phrase.split(/[ -]/)[0]);
  return mentionIndex > 40 ? `…${text.slice(text.indexOf(" ", mentionIndex - 25) + 1)}` : text;
}

function renderChanges(forecast, changes) {
  const renderGroup = (name, title, list, formatDetail) => {
    const needs = changes[name].flatMap((phrase) => forecast[list].filter((need) => need.phrase === phrase));
    const renderItem = (need) =>
      h("li", renderPhraseLink(forecast.category, need.phrase), h("span.note", formatDetail(need)));
    const overflow =
      needs.length > VISIBLE_CHANGE_COUNT &&
      h(
        "details",
        h("summary", `${needs.length - VISIBLE_CHANGE_COUNT} more`),
        h("ul.pairs", needs.slice(VISIBLE_CHANGE_COUNT).map(renderItem)),
      );
    return h(
      `section.card.changes.${name}`,
      h("h2", title),
      needs.length
        ? h("ul.pairs", needs.slice(0, VISIBLE_CHANGE_COUNT).map(renderItem))
        : h("p.note", "None this month."),
      overflow,
    );
  };
  const formatRankChange = (need) => `${need.previous_rank} → ${need.rank}`;
  return h(
    "div.change-groups",
    { role: "group", "aria-label": "Since last month" },
    renderGroup("new", "New in the top 20", "needs", (need) => `at ${need.rank}`),
    renderGroup("rising", "Rising since last month", "needs", formatRankChange),
    renderGroup("falling", "Slipping", "needs", formatRankChange),
    renderGroup("fading", "Newly fading", "fading", (need) => formatCount(need.posts, "post")),
  );
}

function renderExportMenu(parameters) {
  const formats = {
    html: "Report to mail (HTML)",
    xlsx: "Excel workbook",
    csv: "CSV of this list",
    parquet: "Parquet of this list",
  };
  const exportFile = (format) => {
    menu.open = false;
    menu.firstChild.focus();
    if (format === "html") showToast("The report is being made, and will be among your downloads.");
    downloadExport({ ...parameters, format }).catch((error) => showToast(error.message));
  };
  const items = Object.entries(formats).map(([format, name]) =>
    h("button.plain", { onclick: () => exportFile(format) }, name),
  );
  const onkeydown = (event) => event.key === "Escape" && (menu.open = false);
  const menu = h("details.menu", { onkeydown }, h("summary.button", "Export"), h("div", items));
  return menu;
}
