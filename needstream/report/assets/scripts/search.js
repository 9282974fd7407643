// The search page: matching phrases and their listing status.
import { h } from "./dom.js";
import { formatNumber, formatMonth } from "./format.js";
import { renderEmptyState, renderHeading, renderPhraseLink, renderTable } from "./components.js";
import { fetchData, isLive } from "./api.js";

const STATUS_NAMES = {
  "no need": "not a need",
  "no keyphrase": "not a keyphrase",
  absent: "not found",
  outranked: "ranks lower",
};

export async function renderSearchPage({ category, month, query }) {
  const text = query.get("text") ?? "";
  const matches = isLive ? await fetchData("search", { category, month, text }) : await searchReport(category, text);
  const renderRow = ({ phrase, posts, need, standing: listingStatus }) => [
    [renderPhraseLink(category, phrase), need && need !== phrase && h("div.note", `counts as ${need}`)],
    formatNumber(posts),
    h(
      `span.pill.${listingStatus.status === "listed" ? "growing" : ""}`,
      STATUS_NAMES[listingStatus.status] ?? listingStatus.status,
    ),
    listingStatus.explanation,
  ];
  return [
    renderHeading(
      `Search: ${text}`,
      `In the posts about ${category}${month ? `, over the 36 months up to ${formatMonth(month)}` : ""}.`,
    ),
    matches.length
      ? h(
          "section.card.flush",
          renderTable("Matches", ["Phrase", "Posts.number", "Status", "Why.prose"], matches.map(renderRow), "matches"),
        )
      : renderEmptyState(
          "Not in this report",
          "A report holds only the listed needs. `needstream serve` finds any phrase, and says why it is not listed.",
        ),
  ];
}

async function searchReport(category, text) {
  const { forecast } = await fetchData("forecast", { category });
  const containsText = (need) =>
    [need.phrase, ...need.variants].some((phrase) => phrase.includes(text.trim().toLowerCase()));
  const phrases = new Set(
    [...forecast.needs, ...forecast.established, ...forecast.fading].filter(containsText).map((need) => need.phrase),
  );
  const profiles = await Promise.all([...phrases].map((phrase) => fetchData("phrase", { category, text: phrase })));
  return profiles.map(({ phrase, posts, standing: listingStatus }) => ({ phrase, posts, standing: listingStatus }));
}
