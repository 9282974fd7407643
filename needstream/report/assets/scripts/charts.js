// Chart.js charts in the page's theme, each with a legend and a data table.
import { setChildren, h } from "./dom.js";
import { formatMonth, formatPercent } from "./format.js";
import { renderTable } from "./components.js";

export const MAX_SERIES_COUNT = 6;
export const getSeriesColor = (index) => `series-${index % MAX_SERIES_COUNT}`;
const getThemeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** A series is { label, values, color }, and may be `dashed`, `bars`, or have a band from `low` to `high`. */
export function renderChart({ label, x, series, formatX = String, formatTick, formatY = formatPercent, divider }) {
  const canvas = h("canvas", { role: "img", "aria-label": label });
  const formatPoint = (line, index) => {
    const hasBand = line.low?.[index] != null && line.low[index] !== line.high[index];
    if (line.values[index] == null) return "";
    return (
      formatY(line.values[index]) + (hasBand ? ` (${formatY(line.low[index])} to ${formatY(line.high[index])})` : "")
    );
  };
  const ticks = {
    color: getThemeColor("muted"),
    font: { family: getComputedStyle(document.body).fontFamily },
    maxRotation: 0,
  };
  const options = {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "index", intersect: false },
    scales: {
      x: {
        grid: { display: false },
        border: { color: getThemeColor("line") },
        ticks: { ...ticks, autoSkipPadding: 20, callback: (index) => (formatTick ?? formatX)(x[index]) },
      },
      y: {
        beginAtZero: true,
        grid: { color: getThemeColor("line") },
        border: { display: false },
        ticks: { ...ticks, maxTicksLimit: 6, callback: (value) => formatY(value) },
      },
    },
    plugins: {
      legend: { display: false },
      tooltip: {
        padding: 10,
        boxPadding: 4,
        filter: ({ dataset, raw }) => dataset.line && raw != null,
        callbacks: {
          title: ([item]) => item && formatX(x[item.dataIndex]),
          label: ({ dataset, dataIndex }) => `${dataset.line.label}: ${formatPoint(dataset.line, dataIndex)}`,
        },
      },
    },
  };
  const plugins = divider == null ? [] : [createDividerPlugin(divider)];
  // Create the chart once the canvas is attached and has a size.
  const observer = new ResizeObserver(() => {
    observer.disconnect();
    new Chart(canvas, { type: "line", data: { labels: x, datasets: series.flatMap(buildDatasets) }, options, plugins });
  });
  observer.observe(canvas);

  const renderLegendItem = (line) =>
    h(`li.${line.bars ? "bars" : line.dashed ? "dashed" : ""}`, { "--color": `var(--${line.color})` }, line.label);
  const buildRows = () =>
    x
      .map((name, index) => [formatX(name), ...series.map((line) => formatPoint(line, index))])
      .filter((row) => row.slice(1).some(Boolean));
  const tableContainer = h("div");
  const ontoggle = () =>
    setChildren(tableContainer, renderTable(label, ["", ...series.map((line) => [line.label, "number"])], buildRows()));
  return h(
    "figure.chart",
    h("ul.legend", series.map(renderLegendItem)),
    h("div.canvas", canvas),
    h("details", { ontoggle }, h("summary", "Show the figures"), tableContainer),
  );
}

/** Starts at the first month in which any series has a value. A vertical line marks `markedMonth`. */
export function renderMonthChart({ label, x, series, markedMonth }) {
  const startIndex = Math.max(
    0,
    x.findIndex((_, index) => series.some((line) => line.values[index] != null)),
  );
  const trimSeries = ({ values, low, high, ...line }) => ({
    ...line,
    values: values.slice(startIndex),
    low: low?.slice(startIndex),
    high: high?.slice(startIndex),
  });
  const divider =
    markedMonth && markedMonth !== x.at(-1) && x.indexOf(markedMonth) >= startIndex
      ? x.indexOf(markedMonth) - startIndex
      : null;
  const formatYearTick = (month) => (month.endsWith("-01") ? month.slice(0, 4) : null);
  const formatMonthTick = (month) => formatMonth(month, "short");
  return renderChart({
    label,
    x: x.slice(startIndex),
    series: series.map(trimSeries),
    formatX: formatMonth,
    formatTick: x.length - startIndex > 30 ? formatYearTick : formatMonthTick,
    divider,
  });
}

export function destroyDetachedCharts() {
  for (const instance of Object.values(Chart.instances)) if (!instance.canvas.isConnected) instance.destroy();
}

function buildDatasets(line) {
  const color = getThemeColor(line.color);
  const isIsolatedPoint = ({ dataIndex }) => line.values[dataIndex - 1] == null && line.values[dataIndex + 1] == null;
  const curveOptions = {
    cubicInterpolationMode: "monotone",
    spanGaps: Boolean(line.dashed),
    borderColor: color,
    backgroundColor: color,
  };
  if (line.bars)
    return [{ line, type: "bar", data: line.values, backgroundColor: color, order: 2, categoryPercentage: 0.9 }];
  const lineDataset = {
    ...curveOptions,
    line,
    data: line.values,
    borderWidth: 2.5,
    borderDash: line.dashed ? [6, 5] : [],
    pointRadius: (point) => (isIsolatedPoint(point) ? 3 : 0),
  };
  if (!line.low) return [lineDataset];
  const bandOptions = { ...curveOptions, borderWidth: 0, pointRadius: 0, pointHoverRadius: 0, order: 1 };
  return [
    lineDataset,
    { ...bandOptions, data: line.low },
    { ...bandOptions, data: line.high, fill: "-1", backgroundColor: `${color}26` },
  ];
}

function createDividerPlugin(index) {
  const beforeDatasetsDraw = ({ ctx, chartArea, scales }) => {
    ctx.fillStyle = getThemeColor("muted");
    ctx.fillRect(Math.round(scales.x.getPixelForValue(index)), chartArea.top, 1, chartArea.height);
  };
  return { id: "divider", beforeDatasetsDraw };
}
