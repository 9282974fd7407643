// UI components shared by several pages.
import { h } from "./dom.js";
import { formatDay, sum } from "./format.js";
import { buildPageUrl, buildCurrentPageUrl } from "./router.js";
import { canFetch } from "./api.js";

export const LABEL_NAMES = { positive: "Means to buy", negative: "Will not buy", wish: "Wishes for something" };
const STAGE_DESCRIPTIONS = {
  emerging: "Rising from next to nothing",
  growing: "Rising",
  peaked: "Neither rising nor clearly falling",
  fading: "Clearly falling",
};

export function renderHeading(title, lead, ...actions) {
  return h(
    "header.heading",
    h("div", h("h1", { tabindex: -1 }, title), lead && h("p.lead", lead)),
    h("div.actions", actions),
  );
}

export function renderCard(title, note, ...content) {
  return h("section.card", h("h2", title), note && h("p.note", renderInlineCode(note)), content);
}

/** Renders the spans between backticks as <code>. */
export const renderInlineCode = (message) =>
  message.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
export const renderNotice = (message, ...children) => h("p.notice", renderInlineCode(message), " ", children);
export const renderEmptyState = (title, message, ...children) =>
  h("div.empty", h("h2", title), h("p", renderInlineCode(message)), children);
export const renderStagePill = (stage) => h(`span.pill.${stage}`, { title: STAGE_DESCRIPTIONS[stage] }, stage);
export const renderMeter = (share, mark) =>
  h(mark == null ? "span.meter" : "span.meter.marked", { "--share": share, "--mark": mark });
export const renderStatistic = (name, value, note) =>
  h("div.statistic", h("dt", name), h("dd", value), note && h("dd.note", note));

export function renderPhraseLink(category, text, parameters = {}) {
  if (!canFetch("phrase", { category, text })) return h("span.phrase", text);
  return h("a.phrase", { href: buildPageUrl("phrase", { text, ...parameters }) }, text);
}

/** Renders links that set one query parameter. `choices` maps its values to their labels. */
export function renderTabs(label, parameter, choices, selectedValue) {
  const renderLink = ([value, name]) =>
    h(
      "a",
      {
        id: `${parameter}-${value}`,
        href: buildCurrentPageUrl({ [parameter]: value }),
        "aria-current": value === selectedValue,
      },
      name,
    );
  return h("nav.tabs", { "aria-label": label }, Object.entries(choices).map(renderLink));
}

/** A column is a name, or "name.class". A row is a list of cells. */
export function renderTable(label, columns, rows, className = "") {
  const columnSpecs = columns.map((column) => (Array.isArray(column) ? column : column.split(".")));
  const renderCells = (tag, row) => row.map((cell, index) => h([tag, ...columnSpecs[index].slice(1)].join("."), cell));
  const head = h(
    "thead",
    h(
      "tr",
      renderCells(
        "th",
        columnSpecs.map(([name]) => name),
      ),
    ),
  );
  const body = h(
    "tbody",
    rows.map((row) => h("tr", renderCells("td", row))),
  );
  return h("div.scrollable", { role: "region", "aria-label": label, tabindex: 0 }, h(`table.${className}`, head, body));
}

export function renderRankChange({ rank, previous_rank: previousRank }) {
  if (previousRank === null) return h("span.move.new", "new");
  if (previousRank === rank) return h("span.move", { role: "img", "aria-label": "unchanged" }, "–");
  const [direction, arrow] = previousRank > rank ? ["up", "▲"] : ["down", "▼"];
  return h(
    `span.move.${direction}`,
    { role: "img", "aria-label": `${direction} from ${previousRank}` },
    `${arrow} ${Math.abs(previousRank - rank)}`,
  );
}

/** Plots a centered six-month moving average, which smooths the series of a rare need. */
export function renderSparkline(shares, className = "") {
  const dropNulls = (values) => values.filter((share) => share !== null);
  const windows = shares.map(
    (share, index) => share !== null && dropNulls(shares.slice(Math.max(index - 3, 0), index + 3)),
  );
  const points = windows.flatMap((values, x) => (values ? [[x, sum(values) / values.length]] : []));
  const maxValue = Math.max(...points.map(([, y]) => y)) || 1;
  const line = points.map(
    ([x, y]) => `${((100 * x) / (shares.length - 1)).toFixed(1)} ${(28 - (26 * y) / maxValue).toFixed(1)}`,
  );
  if (!line.length) return null;
  const area = `M${line[0].split(" ")[0]} 30L${line.join("L")}V30z`;
  const attributes = { viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": true };
  return h(
    `svg.sparkline.${className}`,
    attributes,
    h("path.area", { d: area }),
    h("path.line", { d: `M${line.join("L")}` }),
  );
}

export function renderQuote({ example, mark, labels = [], rating }) {
  const start = mark ? example.text.indexOf(mark) : -1;
  const text =
    start < 0 ? example.text : [example.text.slice(0, start), h("mark", mark), example.text.slice(start + mark.length)];
  const isLink = /^https?:\/\//i.test(example.url ?? "");
  const metadata = [
    h("time", { datetime: example.date }, formatDay(example.date)),
    example.product && h("span", example.product),
    rating != null && h("span", `rated ${Number(rating.toFixed(1))}`),
    isLink
      ? h("a", { href: example.url, target: "_blank", rel: "noopener noreferrer" }, "Open the post ↗")
      : h("span.id", example.post),
  ];
  const tags = labels.map((label) => h(`span.pill.${label}`, LABEL_NAMES[label]));
  return h("figure.quotation", h("blockquote", text), h("figcaption", metadata.filter(Boolean), tags));
}
