// The side column of the phrase page: intent, emotions, products and variants.
import { h } from "./dom.js";
import { mergePhrase, renderRestoreButton } from "./edits.js";
import { capitalize, formatCount, formatPercent } from "./format.js";
import { LABEL_NAMES, renderCard, renderMeter, renderPhraseLink } from "./components.js";
import { isLive } from "./api.js";

export function renderProfile({ intent, usual_intent: baseline, emotions, products, posts }) {
  const renderContrasts = (rows) => {
    const maxShare = Math.max(...rows.flatMap((row) => [row.share, row.usual ?? 0])) || 1;
    const renderBar = (row) => renderMeter(row.share / maxShare, row.usual == null ? null : row.usual / maxShare);
    const renderItem = (row) =>
      h(
        "li",
        h("span", row.name),
        renderBar(row),
        h("b", formatPercent(row.share)),
        row.usual != null && h("span.note", formatPercent(row.usual)),
      );
    return h("ul.contrasts", rows.map(renderItem));
  };
  const mix = Object.entries(LABEL_NAMES).map(([label, name]) => ({
    name,
    share: intent[label],
    usual: baseline[label],
  }));
  return [
    renderCard(
      "Intent",
      `In its posts, against all posts (the mark). ${formatPercent(intent.unknown)} say nothing of buying.`,
      renderContrasts(mix),
    ),
    emotions.length > 0 &&
      renderCard(
        "Emotions",
        "In its posts, against all posts of their length (the mark).",
        renderContrasts(emotions.map((row) => ({ ...row, name: capitalize(row.name) }))),
      ),
    products.length > 0 &&
      renderCard(
        "Products",
        "Where its posts come from.",
        renderContrasts(products.map((row) => ({ name: row.name, share: row.posts / posts }))),
      ),
  ];
}

export function renderVariantsCard({ category, phrase, variants, similar, edits }) {
  const renderRow = (name, posts, action) =>
    h("li", name, posts != null && h("span.note", formatCount(posts, "post")), action);
  const renderMergeButton = (text) =>
    isLive &&
    h(
      "button.small",
      { onclick: () => mergePhrase(text, phrase), "aria-label": `Merge ${text} into ${phrase}` },
      "Merge",
    );
  const field = h("input", {
    required: true,
    maxlength: 200,
    placeholder: "Another phrase",
    "aria-label": `A phrase to count as ${phrase}`,
  });
  const onsubmit = (event) => (event.preventDefault(), mergePhrase(field.value, phrase));
  const merged = Object.entries(edits.merged).map(([text, into]) =>
    renderRow(h("span", `${text} → ${into}`), null, renderRestoreButton([text], "Unmerge")),
  );
  return renderCard(
    "Variants",
    "The phrases that are counted together here.",
    h(
      "ul.pairs",
      variants.map((variant) => renderRow(h("span", variant.name), variant.posts)),
    ),
    merged.length > 0 && [h("h3", "Merged by hand"), h("ul.pairs", merged)],
    similar.length > 0 && [
      h("h3", "Similar, and counted apart"),
      h(
        "ul.pairs",
        similar.map((other) =>
          renderRow(renderPhraseLink(category, other.name), other.posts, renderMergeButton(other.name)),
        ),
      ),
    ],
    isLive && h("form.inline", { onsubmit }, field, h("button", "Merge")),
  );
}
