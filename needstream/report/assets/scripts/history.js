// The chart of a phrase's monthly share of posts, its forecast and the later outcome.
import { renderMonthChart } from "./charts.js";
import { addMonths, computeRollingShare } from "./format.js";

export function renderHistoryChart(history, need) {
  const currentIndex = history.months.indexOf(history.month);
  const length = Math.max(history.months.length, currentIndex + 1 + (need?.outlook.at(-1)?.months ?? 0));
  const x = Array.from({ length }, (_, index) => addMonths(history.months[0], index));
  const average = computeRollingShare(history.posts, history.all_posts, Math.min(12, currentIndex + 1));
  const getOutlookValues = (name) =>
    x.map((_, index) =>
      index === currentIndex
        ? average[currentIndex]
        : (need.outlook.find((outlook) => outlook.months === index - currentIndex)?.[name] ?? null),
    );
  const series = [
    {
      label: "Each month",
      values: computeRollingShare(history.posts, history.all_posts, 1),
      color: "faint",
      bars: true,
    },
    { label: "12-month average", values: average.slice(0, currentIndex + 1), color: "accent" },
    need && {
      label: "Forecast",
      values: getOutlookValues("share"),
      low: getOutlookValues("low"),
      high: getOutlookValues("high"),
      color: "accent",
      dashed: true,
    },
    average.length > currentIndex + 1 && {
      label: "What happened later",
      values: average.map((share, index) => (index >= currentIndex ? share : null)),
      color: "series-1",
    },
  ];
  return renderMonthChart({
    label: `Share of posts that mention ${history.phrase}`,
    x,
    series: series.filter(Boolean),
    markedMonth: history.month,
  });
}
