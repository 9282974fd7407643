// All view state is in the URL fragment, so any view can be shared: #/phrase?category=car&month=2016-12&text=usb
import { buildQueryString } from "./api.js";

export function getCurrentRoute() {
  const [page, query] = location.hash.slice(2).split("?");
  return { page, query: new URLSearchParams(query) };
}

/** Preserves the current category and month unless `parameters` override them. */
export function buildPageUrl(page, parameters = {}) {
  const { query } = getCurrentRoute();
  return `#/${page}?${buildQueryString({ category: query.get("category"), month: query.get("month"), ...parameters })}`;
}

/** Preserves every query parameter except those in `changes`. */
export function buildCurrentPageUrl(changes) {
  const { page, query } = getCurrentRoute();
  return buildPageUrl(page, {
    ...Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)])),
    ...changes,
  });
}

export function navigateTo(url) {
  if (url === location.hash) rerenderPage();
  else location.hash = url;
}

export function rerenderPage() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}
