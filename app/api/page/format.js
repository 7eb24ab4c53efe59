// Formats numbers, dates, names and error details for display.

import { createElement } from "./dom.js";

export const OUTCOME_LABELS = {
  refused: "refused",
  skipped: "skipped",
  duplicate: "enrolled before",
  enrolled: "enrolled",
};

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

export const formatDate = (timestamp) =>
  new Date(timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** Format `counts`, which maps each outcome to a number of files, as in "2 enrolled, 1 refused". */
export function formatOutcomeCounts(counts) {
  const outcomes = Object.keys(OUTCOME_LABELS).filter((outcome) => counts[outcome] || outcome === "enrolled");
  const parts = outcomes.map((outcome) => `${(counts[outcome] ?? 0).toLocaleString("en")} ${OUTCOME_LABELS[outcome]}`);
  return parts.reverse().join(", ");
}

/** Quote `name` inside Unicode bidi isolates, so that a right-to-left name does not reorder the surrounding text. */
export const quoteName = (name) => `“\u2068${name}\u2069”`;

/** Return `detail` as the nodes of a capitalised sentence, with backquoted spans as <code> elements. */
export function renderSentence(detail) {
  const text = detail.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/\.?$/, ".");
  return text.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
}
