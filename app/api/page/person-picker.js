// Name input with autocompletion and duplicate detection, so that an enrolled person is not created twice.

import { callApi } from "./api.js";
import { abortPreviousCall } from "./concurrency.js";
import { showDialog } from "./dialogs.js";
import { createButton, createElement, createTile } from "./dom.js";
import { formatCount, quoteName } from "./format.js";

const MAX_SUGGESTIONS = 5;
const MAX_PREVIEW_FACES = 5;

export const createFaceTile = (faceId) => createTile(callApi("GET", `admin/faces/${faceId}/image`));

export const fetchPersonFaces = (person, signal) =>
  callApi("GET", "admin/faces", { query: { person, limit: MAX_PREVIEW_FACES }, signal });

/** Create an element that shows the name of `person` above their first MAX_PREVIEW_FACES faces. */
export function createPersonPreview(person) {
  const caption = createElement("p", { className: "name" }, quoteName(person));
  const row = createElement("div", { className: "person-preview" });
  fetchPersonFaces(person).then(({ items, total }) => {
    caption.append(`, ${formatCount(total, "face")}`);
    row.append(...items.map(({ id }) => createFaceTile(id)));
  });
  return createElement("div", {}, caption, row);
}

async function fetchNames(query, excludedName, signal) {
  const { items } = await callApi("GET", "admin/people", { query, signal });
  return items.map(({ person }) => person).filter((person) => person !== excludedName);
}

/** Fill `input` with an enrolled `name`. `storedName` holds it until the next edit, as `value` drops line breaks. */
function setStoredName(input, name) {
  input.value = name;
  input.storedName = name;
}

/** Create a row of buttons that autocomplete `input` with enrolled names other than `excludedName`. */
export function createNameSuggestions(input, excludedName) {
  const row = createElement("div", { className: "suggestions", role: "group", ariaLabel: "Enrolled people" });
  const acceptSuggestion = (name) => {
    setStoredName(input, name);
    input.focus();
    row.replaceChildren();
  };
  input.oninput = abortPreviousCall(async (signal) => {
    input.storedName = null;
    const text = input.value.trim();
    const queries = text ? [{ name: text }, { search: text, limit: MAX_SUGGESTIONS }] : [];
    const results = await Promise.all(queries.map((query) => fetchNames(query, excludedName, signal).catch(() => [])));
    signal.throwIfAborted();
    const names = [...new Set(results.flat())];
    row.replaceChildren(...names.map((name) => createButton(name, () => acceptSuggestion(name), { dir: "auto" })));
  });
  return row;
}

/**
 * Return the name in `input`: unaltered if it is enrolled, and otherwise trimmed. If it differs from an enrolled name
 * only in case, accents or whitespace, prompt for which of the two to return. Returns null if that dialog is cancelled.
 * `excludedName` never causes the prompt.
 */
export async function resolveName(input, excludedName, signal) {
  if (input.storedName) return input.storedName;
  const exactName = input.value.normalize();
  const name = exactName.trim();
  if (!name) return name;
  if (exactName === excludedName) return exactName;
  const similarNames = await fetchNames({ name }, excludedName, signal);
  if (similarNames.includes(exactName)) return exactName;
  if (name === excludedName || !similarNames.length || similarNames.includes(name)) return name;
  return showDialog(
    `Is ${quoteName(name)} this person?`,
    [createPersonPreview(similarNames[0])],
    { label: "The same person", className: "primary", handler: () => similarNames[0] },
    { label: "Someone else", handler: () => name },
  );
}

/** Call `showDialog` with a name input, which calls `handler(name, signal)`. `excludedName` is not suggested. */
export function promptForName(options, handler, ...otherActions) {
  const { title, content, label, initialName, excludedName, required = true } = options;
  const input = createElement("input", { required, pattern: ".*\\S.*", autocomplete: "off", dir: "auto" });
  setStoredName(input, initialName ?? "");
  const field = createElement("label", {}, required ? "Name" : "Name, or nothing for no one", input);
  const submitName = async (fields, signal) => {
    const name = await resolveName(input, excludedName, signal);
    return name === null ? null : handler(name, signal);
  };
  const primaryAction = { label, className: "primary", handler: submitName };
  const suggestions = createNameSuggestions(input, excludedName);
  const resultPromise = showDialog(title, [...content, field, suggestions], primaryAction, ...otherActions);
  input.select();
  return resultPromise;
}
