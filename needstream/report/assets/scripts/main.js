// The entry point: renders the page that the URL fragment selects.
import { renderAnalysesPage } from "./analyses.js";
import { destroyDetachedCharts } from "./charts.js";
import { renderComparePage } from "./compare.js";
import { setChildren, h } from "./dom.js";
import { renderEditsPage } from "./edits.js";
import { buildLayout, mainElement, updateLayout } from "./layout.js";
import { renderMonthPage } from "./month.js";
import { renderNeedsPage } from "./needs.js";
import { renderEmptyState, renderHeading } from "./components.js";
import { renderPhrasePage } from "./phrase.js";
import { renderProductsPage } from "./products.js";
import { renderApiReferencePage } from "./api-reference.js";
import { getCurrentRoute, rerenderPage } from "./router.js";
import { renderSearchPage } from "./search.js";
import { RequestError, fetchData, isLive } from "./api.js";
import { renderTrackRecordPage } from "./track-record.js";

/** Only pages with a `title` appear in the navigation. */
function getPages({ categories, analyses }) {
  const postPages = {
    needs: { title: "Needs", render: renderNeedsPage },
    compare: { title: "Compare", render: renderComparePage },
    products: { title: "Intent", render: renderProductsPage },
    month: { title: "This month", render: renderMonthPage, hidesMonthSelector: true },
    track: { title: "Track record", render: renderTrackRecordPage, hidesMonthSelector: true },
    phrase: { render: renderPhrasePage },
    search: { render: renderSearchPage },
  };
  return {
    ...(categories.length ? postPages : isLive && { needs: { title: "Needs", render: renderNoPostsPage } }),
    ...(analyses.length && { analyses: { title: "Analyses", render: renderAnalysesPage, hidesToolbar: true } }),
    ...(isLive && { edits: { title: "Merged and hidden", render: renderEditsPage, hidesMonthSelector: true } }),
    ...(isLive && { api: { title: "API", render: renderApiReferencePage, hidesToolbar: true } }),
  };
}

function renderNoPostsPage() {
  const help =
    "Add some with `needstream run FILE`, or `needstream send FILE` if this is a Redis workspace. `needstream demo` makes a workspace to try.";
  return [renderHeading("Needs"), renderEmptyState("This workspace has no posts yet", help)];
}

function renderErrorPage(error) {
  if (!(error instanceof RequestError)) reportError(error);
  if (error.status !== 401) {
    const actions = h(
      "p.actions",
      h("button", { onclick: rerenderPage }, "Try again"),
      h("a.button", { href: "#/" }, "Go to the start"),
    );
    return [renderHeading("This cannot be shown"), renderEmptyState("What went wrong", error.message, actions)];
  }
  const field = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    "aria-label": "Token",
    autocomplete: "current-password",
  });
  const onsubmit = (event) => (
    event.preventDefault(),
    sessionStorage.setItem("token", field.value.trim()),
    rerenderPage()
  );
  const title = sessionStorage.getItem("token") ? "That token is wrong" : "This server needs its token";
  return [
    renderHeading("Sign in"),
    renderEmptyState(
      title,
      "Ask whoever runs `needstream serve`.",
      h("form.inline", { onsubmit }, field, h("button", "Sign in")),
    ),
  ];
}

let latestRenderId = 0;
let previousViewKey;

async function renderPage() {
  const renderId = ++latestRenderId;
  const { page: requestedPage, query } = getCurrentRoute();
  const focusedId = document.activeElement.id;
  const restoreFocus = () =>
    document.activeElement === document.body && document.getElementById(focusedId)?.focus({ preventScroll: true });
  mainElement.setAttribute("aria-busy", true);
  const content = await (async () => {
    const overview = await fetchData("overview");
    if (renderId !== latestRenderId) return null;
    const pages = getPages(overview);
    const page = Object.hasOwn(pages, requestedPage) ? requestedPage : Object.keys(pages)[0];
    const category = query.get("category") ?? overview.categories[0]?.name;
    const summary = overview.categories.find((item) => item.name === category);
    const context = {
      overview,
      summary,
      category,
      month: (isLive && query.get("month")) || summary?.months.at(-1),
      query,
    };
    updateLayout(pages, page, context);
    restoreFocus();
    if (category && !summary) throw new RequestError(`This workspace has no category “${category}”.`);
    return pages[page].render(context);
  })().catch(renderErrorPage);
  if (renderId !== latestRenderId) return;

  setChildren(mainElement, content).setAttribute("aria-busy", false);
  destroyDetachedCharts();
  const title = mainElement.querySelector("h1");
  document.title = `${title.firstChild.textContent} · needstream`;
  const viewKey = `${requestedPage || "needs"} ${query.get("text")}`;
  if (previousViewKey && viewKey !== previousViewKey) (scrollTo(0, 0), title.focus({ preventScroll: true }));
  previousViewKey = viewKey;
  restoreFocus();
}

buildLayout();
addEventListener("hashchange", renderPage);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", renderPage);
renderPage();
