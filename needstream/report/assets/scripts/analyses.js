// The page of the workspace's saved side analyses.
import { renderChart, getSeriesColor } from "./charts.js";
import { h } from "./dom.js";
import { capitalize, formatNumber } from "./format.js";
import { renderCard, renderEmptyState, renderHeading, renderTabs, renderTable } from "./components.js";
import { fetchData } from "./api.js";

export async function renderAnalysesPage({ query }) {
  const sections = await fetchData("analyses");
  const section = sections.find((item) => item.name === query.get("name")) ?? sections[0];
  if (!section)
    return [
      renderHeading("Analyses"),
      renderEmptyState("No analysis is saved here", "`needstream sales`, `transfer` and `buyers` can each add one."),
    ];
  const names = Object.fromEntries(sections.map(({ name }) => [name, capitalize(name)]));
  return [
    renderHeading(
      section.title,
      section.notes.join(" "),
      sections.length > 1 && renderTabs("Analysis", "name", names, section.name),
    ),
    section.charts.length > 0 && h("div.charts", section.charts.map(renderSectionChart)),
    section.tables.map(renderSectionTable),
  ];
}

const formatValue = (value) =>
  Math.abs(value) >= 1000 || Number.isInteger(value)
    ? formatNumber(Math.round(value))
    : String(Number(value.toPrecision(3)));

function renderSectionChart({ title, x, lines, unit }) {
  const series = lines.map((line, index) => ({ ...line, color: getSeriesColor(index) }));
  return renderCard(title, unit, renderChart({ label: title, x, series, formatY: formatValue }));
}

function renderSectionTable({ title, columns, rows, all_rows: allRows }) {
  const renderCell = (value) =>
    Array.isArray(value)
      ? value.map((item) => h("div", renderCell(item)))
      : typeof value === "number"
        ? formatValue(value)
        : String(value ?? "");
  const isNumericColumn = (index) => rows.some((row) => typeof row[index] === "number");
  const isLongColumn = (index) => rows.some((row) => String(row[index]).length > 60);
  const columnSpecs = columns.map((name, index) => [
    capitalize(name.replaceAll("_", " ")),
    isNumericColumn(index) ? "number" : isLongColumn(index) ? "prose" : "short",
  ]);
  const truncationNote =
    rows.length < allRows && `The first ${formatNumber(rows.length)} of ${formatNumber(allRows)} rows.`;
  return renderCard(
    title,
    truncationNote,
    rows.length
      ? renderTable(
          title,
          columnSpecs,
          rows.map((row) => row.map(renderCell)),
          "long",
        )
      : h("p.note", "No rows."),
  );
}
