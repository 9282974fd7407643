// Element construction. Strings become text nodes only, so a post cannot inject markup.

/** Hyperscript: h("a.button", { href }, "text"). Child arrays are flattened; null, false and undefined are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
      else if (key.startsWith("--")) element.style.setProperty(key, value);
      else if (key.startsWith("aria-") && value != null) element.setAttribute(key, value);
      else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
    }
  }
  return setChildren(element, children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const ICONS = {
  logo: "M4 17c6 0 9-1 16-11",
  needs: "M3 17l6-6 4 4 8-9M15 6h6v6",
  compare: "M3 18c6 0 9-12 18-12M3 8c7 0 10 9 18 9",
  products: "M5 20v-9M12 20V4M19 20v-6",
  month: "M4 6h16v14H4zM4 10h16M8 3v4M16 3v4",
  track: "M4 12a8 8 0 1 0 2.5-5.8L4 8.5M4 4v4.5h4.5M12 8v4l3 2",
  analyses: "M9 3h6M10 3v6l-5 10a1 1 0 0 0 1 2h12a1 1 0 0 0 1-2L14 9V3",
  edits: "M4 20h4L19 9l-4-4L4 16zM13 7l4 4",
  api: "M8 7l-5 5 5 5M16 7l5 5-5 5",
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5",
  hide: "M3 12c4-8 14-8 18 0c-4 8-14 8-18 0M4 20L20 4",
  earlier: "M14 6l-6 6 6 6",
  later: "M10 6l6 6-6 6",
  close: "M6 6l12 12M18 6L6 18",
  hit: "M5 13l4 4L19 7",
};

export function renderIcon(name) {
  return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));
}
