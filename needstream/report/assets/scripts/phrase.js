// The page of one phrase: listing status, history, forecast and posts.
import { h, renderIcon } from "./dom.js";
import { renderHideButton, renderRestoreButton, showToast } from "./edits.js";
import { capitalize, formatProbability, formatNumber, formatCount, formatMonth, formatPercent } from "./format.js";
import { renderHistoryChart } from "./history.js";
import { LIST_NAMES } from "./needs.js";
import {
  LABEL_NAMES,
  renderCard,
  renderHeading,
  renderNotice,
  renderPhraseLink,
  renderQuote,
  renderStagePill,
  renderStatistic,
  renderTabs,
} from "./components.js";
import { renderProfile, renderVariantsCard } from "./profile.js";
import { buildPageUrl } from "./router.js";
import { fetchData, isLive } from "./api.js";

export async function renderPhrasePage({ category, month, query }) {
  const parameters = { category, month, text: query.get("text") };
  const label = query.get("label") ?? "";
  const [phrase, history, posts] = await Promise.all([
    fetchData("phrase", parameters),
    fetchData("history", parameters),
    fetchData("posts", { ...parameters, label }),
  ]);
  const { need, standing: listingStatus, edits } = phrase;
  const hideButton = edits.hidden.length
    ? renderRestoreButton(edits.hidden, "Unhide")
    : phrase.posts > 0 && renderHideButton(phrase.phrase);
  const compareLink = h(
    "a.button",
    { href: buildPageUrl("compare", { phrase: phrase.phrase }) },
    renderIcon("compare"),
    "Compare",
  );
  return [
    renderHeading(
      [capitalize(phrase.phrase), need && renderStagePill(need.stage)],
      `${capitalize(category)}, as of ${formatMonth(phrase.month)}.`,
      compareLink,
      hideButton,
    ),
    listingStatus.status !== "listed" &&
      renderNotice(
        `Not among the needs likely to grow. ${listingStatus.explanation}`,
        listingStatus.see && ["See ", renderPhraseLink(category, listingStatus.see), "."],
      ),
    phrase.posts > 0 && renderStatistics(phrase),
    history.posts.some(Boolean) &&
      renderCard(
        "Share of posts",
        need && "The band is the forecast's 80% interval.",
        renderHistoryChart(history, need),
      ),
    h(
      "div.columns",
      h(
        "div",
        need &&
          renderCard(
            listingStatus.status === "listed" ? "Why it is listed" : "How it has moved",
            null,
            h(
              "ul.reasons",
              need.reasons.map((reason) => h("li", reason)),
            ),
          ),
        phrase.posts > 0 && renderPostsCard(parameters, label, posts),
      ),
      h("div", phrase.posts > 0 && renderProfile(phrase), renderVariantsCard(phrase)),
    ),
  ];
}

function renderStatistics({ need, standing: listingStatus, posts, all_posts: allPosts }) {
  const [list, rank] = Object.entries(listingStatus.ranks)[0] ?? [];
  const previousRankNote = need?.previous_rank ? `, was ${need.previous_rank}` : "";
  const finalOutlook = need?.outlook.at(-1);
  return h(
    "dl.statistics",
    need && list && renderStatistic("Rank", rank, LIST_NAMES[list] + previousRankNote),
    need && renderStatistic("Chance to grow", formatProbability(need.probability), "in one to three years"),
    renderStatistic("Posts", formatNumber(posts), `${formatPercent(posts / allPosts)} of all, in 36 months`),
    finalOutlook &&
      renderStatistic(
        "Share in three years",
        formatPercent(finalOutlook.share),
        `${formatPercent(finalOutlook.low)} to ${formatPercent(finalOutlook.high)}`,
      ),
  );
}

function renderPostsCard(parameters, label, firstPage) {
  const list = h("div.quotations", firstPage.quotes.map(renderQuote));
  const loadNextPage = async () => {
    const { quotes } = await fetchData("posts", { ...parameters, label, offset: list.children.length });
    list.append(...quotes.map(renderQuote));
    moreButton.hidden = !quotes.length || list.children.length >= firstPage.total;
  };
  const onclick = () => loadNextPage().catch((error) => showToast(error.message));
  const moreButton = h(
    "button",
    { onclick, hidden: !isLive || firstPage.quotes.length >= firstPage.total },
    "Show older posts",
  );
  const filter = isLive && renderTabs("Intent", "label", { "": "All", ...LABEL_NAMES, wish: "Wishes" }, label);
  return renderCard(
    "What people write",
    `${formatCount(firstPage.total, "post")}, newest first.`,
    filter,
    list,
    moreButton,
  );
}
