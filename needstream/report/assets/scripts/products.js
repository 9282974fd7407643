// The page of purchase intent over time, by product.
import { MAX_SERIES_COUNT, renderMonthChart, getSeriesColor } from "./charts.js";
import { SMOOTHING_OPTIONS } from "./compare.js";
import { h } from "./dom.js";
import { capitalize, formatNumber, computeRollingShare, sum } from "./format.js";
import { LABEL_NAMES, renderEmptyState, renderHeading, renderTabs, renderTable } from "./components.js";
import { navigateTo, buildCurrentPageUrl } from "./router.js";
import { fetchData, isLive } from "./api.js";

const MIN_POST_COUNT = 10; // posts

export async function renderProductsPage({ category, month, query }) {
  const nameFilter = query.get("named") ?? "";
  const {
    months: x,
    category: categorySeries,
    products,
    all_products: allProducts,
  } = await fetchData("products", { category, month, named: nameFilter });
  const label = Object.hasOwn(LABEL_NAMES, query.get("label")) ? query.get("label") : "positive";
  const months = Object.hasOwn(SMOOTHING_OPTIONS, query.get("months")) ? query.get("months") : "12";
  const selectedProducts = query.has("picked")
    ? products.filter((series) => query.getAll("product").includes(series.product))
    : products.slice(0, 3);
  const names = selectedProducts.slice(0, MAX_SERIES_COUNT).map((series) => series.product);

  const computeShares = (series) => {
    const windowMonths = Math.min(Number(months), x.length);
    const hasEnoughPosts = (end) =>
      sum(series.posts.slice(Math.max(end - windowMonths + 1, 0), end + 1)) >= MIN_POST_COUNT;
    return computeRollingShare(series[label], series.posts, windowMonths).map((share, end) =>
      hasEnoughPosts(end) ? share : null,
    );
  };
  const lines = selectedProducts
    .slice(0, MAX_SERIES_COUNT)
    .map((series, index) => ({ label: series.product, values: computeShares(series), color: getSeriesColor(index) }));
  const sumLastYear = (values) => sum(values.slice(-12));
  const renderRow = (series, index) => {
    const checked = names.includes(series.product);
    const product = checked ? names.filter((name) => name !== series.product) : [...names, series.product];
    const checkboxAttributes = {
      id: `product-${index}`,
      type: "checkbox",
      checked,
      disabled: product.length > MAX_SERIES_COUNT,
      onchange: () => navigateTo(buildCurrentPageUrl({ product, picked: 1 })),
    };
    const posts = sumLastYear(series.posts);
    const formatShare = (name) =>
      posts >= MIN_POST_COUNT ? `${((100 * sumLastYear(series[name])) / posts).toFixed(1)}%` : "–";
    return [
      h("label", h("input", checkboxAttributes), series.product),
      formatNumber(posts),
      ...Object.keys(LABEL_NAMES).map(formatShare),
    ];
  };
  const field = h("input", {
    id: "named",
    type: "search",
    value: nameFilter,
    placeholder: "Find a product",
    "aria-label": "Find a product",
  });
  const onsubmit = (event) => (
    event.preventDefault(),
    navigateTo(buildCurrentPageUrl({ named: field.value, product: null, picked: null }))
  );
  const emptyMessage = nameFilter
    ? `No product's name holds “${nameFilter}”.`
    : "These posts name no product. `--column product=HEADER` says which column holds it.";
  return [
    renderHeading(
      "Intent by product",
      `${capitalize(category)}: the share of posts with each kind of intent. A share needs ${MIN_POST_COUNT} posts.`,
    ),
    h(
      "section.card",
      h(
        "div.toolbar",
        renderTabs("Intent", "label", { ...LABEL_NAMES, wish: "Wishes" }, label),
        renderTabs("Average over", "months", SMOOTHING_OPTIONS, months),
      ),
      renderMonthChart({
        label: LABEL_NAMES[label],
        x,
        series: [...lines, { label: "All posts", values: computeShares(categorySeries), color: "muted", dashed: true }],
      }),
    ),
    h(
      "section.card.flush",
      h(
        "div.toolbar",
        h("h2", `The last 12 months: ${formatNumber(products.length)} of ${formatNumber(allProducts)} products`),
        isLive && h("form.inline", { onsubmit }, field, h("button", "Find")),
      ),
      products.length
        ? renderTable(
            "Products",
            ["Product", "Posts.number", "Means to buy.number", "Will not buy.number", "Wishes.number"],
            products.map(renderRow),
          )
        : renderEmptyState("No products", emptyMessage),
    ),
  ];
}
