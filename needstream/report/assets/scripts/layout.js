// The layout shared by all pages: navigation, category and month selectors, and the search field.
import { setChildren, h, renderIcon } from "./dom.js";
import { toastContainer } from "./edits.js";
import { capitalize, formatMonth } from "./format.js";
import { navigateTo, buildPageUrl, buildCurrentPageUrl } from "./router.js";
import { isLive } from "./api.js";

export const mainElement = h("main", { tabindex: -1 });
const navigation = h("nav", { "aria-label": "Pages" });
const caveat = h("p.caveat");
const pickers = h("div.pickers");
const searchField = h("input", { type: "search", required: true, maxlength: 200, "aria-label": "Search for a phrase" });
const searchForm = h("form.search", { role: "search" }, renderIcon("search"), searchField, h("kbd", "/"));

export function buildLayout() {
  searchField.placeholder = isLive ? "Search for any phrase" : "Search this report";
  searchForm.onsubmit = (event) => (
    event.preventDefault(),
    navigateTo(buildPageUrl("search", { text: searchField.value }))
  );
  addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input, select")) (event.preventDefault(), searchField.select());
  });
  const brand = h("p.brand", renderIcon("logo"), "needstream", !isLive && h("span.pill", "report"));
  const skipButton = h("button.skip", { onclick: () => mainElement.focus() }, "Skip to the content");
  document.body.append(
    skipButton,
    h("aside", brand, navigation),
    h("div.content", caveat, h("header.bar", pickers, searchForm), mainElement),
    toastContainer,
  );
}

export function updateLayout(pages, page, { overview, summary, category, month }) {
  const renderNavigationLink = ([name, { title }]) =>
    h(
      "a",
      {
        id: `page-${name}`,
        href: buildPageUrl(name, summary?.months.includes(month) ? {} : { month: null }),
        "aria-current": name === page ? "page" : null,
      },
      renderIcon(name),
      title,
    );
  setChildren(
    navigation,
    Object.entries(pages)
      .filter(([, item]) => item.title)
      .map(renderNavigationLink),
  );
  navigation.scrollLeft = (navigation.querySelector("[aria-current]")?.offsetLeft ?? 0) - innerWidth / 3;
  setChildren(caveat, overview.caveat);
  searchForm.parentElement.hidden = !summary || Boolean(pages[page].hidesToolbar);
  if (!summary) return;
  const renderSelect = (id, label, values, selectedValue, formatOption, onchange) =>
    h(
      "select",
      { id, "aria-label": label, onchange: (event) => navigateTo(onchange(event.target.value)) },
      values.map((value) => h("option", { value, selected: value === selectedValue }, formatOption(value))),
    );
  // The open month has no forecast, but a phrase can be looked up in it.
  const availableMonths = [...new Set([...summary.months, /^\d{4}-\d\d$/.test(month) && month])].filter(Boolean).sort();
  const renderStepButton = (id, offset) => {
    const next = availableMonths[availableMonths.indexOf(month) + offset];
    return h(
      "button",
      {
        id,
        "aria-label": `One month ${id}`,
        "aria-disabled": !next,
        onclick: () => next && navigateTo(buildCurrentPageUrl({ month: next })),
      },
      renderIcon(id),
    );
  };
  const categories = overview.categories.map((item) => item.name);
  const buildCategoryUrl = (name) =>
    buildPageUrl(page === "phrase" ? "needs" : page, {
      category: name,
      month: null,
      text: page === "search" ? searchField.value : null,
    });
  const monthSelect = renderSelect(
    "month",
    "Month",
    availableMonths.toReversed(),
    month,
    (value) => formatMonth(value, innerWidth < 500 ? "short" : "long"),
    (value) => buildCurrentPageUrl({ month: value }),
  );
  setChildren(
    pickers,
    renderSelect("category", "Category", categories, category, capitalize, buildCategoryUrl),
    isLive &&
      month &&
      !pages[page].hidesMonthSelector &&
      h("div.stepper", renderStepButton("earlier", -1), monthSelect, renderStepButton("later", 1)),
  );
}
