// Number and date formatting, and series arithmetic. Months are "YYYY-MM".

export const formatNumber = (number) => number.toLocaleString("en-US");
export const formatCount = (number, noun) => `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sum = (numbers) => numbers.reduce((sumWindow, number) => sumWindow + number, 0);

/** Two significant digits, since most shares are small. */
export const formatPercent = (share) => `${Number((100 * share).toPrecision(share < 0.995 ? 2 : 3))}%`;
export const formatProbability = (probability) =>
  probability < 0.005 ? "<1%" : `${Math.min(99, Math.round(100 * probability))}%`;

const formatDate = (iso, options) =>
  new Date(iso).toLocaleDateString("en-US", { timeZone: "UTC", year: "numeric", ...options });
export const formatMonth = (month, style = "long") => formatDate(`${month}-01`, { month: style });
export const formatDay = (day) => formatDate(day, { month: "short", day: "numeric" });

export function addMonths(month, months) {
  const [year, number] = month.split("-").map(Number);
  return new Date(Date.UTC(year, number - 1 + months)).toISOString().slice(0, 7);
}

/** The share of posts in a trailing window of `months`. Null where the window is incomplete or has no posts. */
export function computeRollingShare(posts, allPosts, months) {
  const sumWindow = (series, end) => sum(series.slice(end - months + 1, end + 1));
  return posts.map((_, end) =>
    end >= months - 1 && sumWindow(allPosts, end) ? sumWindow(posts, end) / sumWindow(allPosts, end) : null,
  );
}
