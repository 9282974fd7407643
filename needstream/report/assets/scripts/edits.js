// Merge and hide actions with undo, and the page that lists the edits.
import { setChildren, h, renderIcon } from "./dom.js";
import { renderCard, renderEmptyState, renderHeading, renderPhraseLink, renderTable } from "./components.js";
import { rerenderPage } from "./router.js";
import { fetchData, isLive, sendRequest } from "./api.js";

export const toastContainer = h("div.toasts", { role: "status" });

export function showToast(message, undo) {
  const dismissButton = h(
    "button.plain",
    { "aria-label": "Dismiss", onclick: () => setChildren(toastContainer) },
    renderIcon("close"),
  );
  setChildren(
    toastContainer,
    h("div.toast", h("span", message), undo && h("button", { onclick: undo }, "Undo"), dismissButton),
  );
}

async function applyEdit(change, message) {
  try {
    const { edits: before } = await fetchData("overview");
    const after = await (await sendRequest("api/edits", change)).json();
    showToast(message, () => applyEdit(diffEdits(after, before), "Undone."));
    rerenderPage();
  } catch (error) {
    showToast(error.message);
  }
}

/** Returns the edit that turns `from` into `to`. One merge can redirect earlier ones, so all entries are compared. */
function diffEdits(from, to) {
  const unmerged = Object.keys(from.merged).filter((phrase) => from.merged[phrase] !== to.merged[phrase]);
  const restore = [...new Set([...unmerged, ...from.hidden.filter((phrase) => !to.hidden.includes(phrase))])];
  const needsReapplying = (phrase, isPresent) => !isPresent || restore.includes(phrase);
  return {
    restore,
    merge: Object.fromEntries(
      Object.entries(to.merged).filter(([phrase, into]) => needsReapplying(phrase, from.merged[phrase] === into)),
    ),
    hide: to.hidden.filter((phrase) => needsReapplying(phrase, from.hidden.includes(phrase))),
  };
}

export const mergePhrase = (phrase, into) =>
  applyEdit({ merge: { [phrase]: into } }, `“${phrase}” now counts as “${into}”.`);

export function renderHideButton(phrase, className = "") {
  const onclick = () => applyEdit({ hide: [phrase] }, `“${phrase}” is hidden from the lists.`);
  return (
    isLive &&
    h(
      `button.${className}`,
      { onclick, title: "Hide from the lists", "aria-label": `Hide ${phrase}` },
      renderIcon("hide"),
      !className && "Hide",
    )
  );
}

export function renderRestoreButton(phrases, name) {
  const onclick = () => applyEdit({ restore: phrases }, `“${phrases[0]}” is restored.`);
  return isLive && h("button.small", { onclick, "aria-label": `${name}: ${phrases[0]}` }, name);
}

export function renderEditsPage({ category, overview: { edits } }) {
  const merged = Object.entries(edits.merged).map(([phrase, into]) => [
    phrase,
    renderPhraseLink(category, into),
    renderRestoreButton([phrase], "Unmerge"),
  ]);
  const hidden = edits.hidden.map((phrase) => [
    renderPhraseLink(category, phrase),
    renderRestoreButton([phrase], "Unhide"),
  ]);
  const help =
    "Open a need to merge another phrase into it, or to hide it. `needstream phrase --aliases FILE --ignore FILE` loads whole lists.";
  return [
    renderHeading(
      "Merged and hidden",
      "These hold for every category and month, and for everyone who reads this workspace.",
    ),
    merged.length + hidden.length === 0 && renderEmptyState("Nothing is merged or hidden", help),
    merged.length > 0 &&
      renderCard("Merged", null, renderTable("Merged phrases", ["Phrase", "Counts as", "Undo.number"], merged)),
    hidden.length > 0 && renderCard("Hidden", null, renderTable("Hidden phrases", ["Phrase", "Undo.number"], hidden)),
  ];
}
