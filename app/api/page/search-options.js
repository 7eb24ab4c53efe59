// The form of detection options. Ranges and defaults come from the service, through limits.js.

import { createElement, getElement, queryAll } from "./dom.js";
import { SEARCH } from "./limits.js";

const form = getElement("search-form");
const fields = queryAll("input[type=number]", form);
const denseCheckbox = getElement("dense-landmarks");

const isChanged = (field) => field.value !== "" && field.valueAsNumber !== SEARCH[field.name].default;
const isInvalid = ({ validity }) => validity.rangeUnderflow || validity.rangeOverflow || validity.badInput;
const isValidOverride = (field) => isChanged(field) && !isInvalid(field);

/** Return the options that differ from their defaults, as query parameters. Invalid values are omitted. */
export const getSearchOptions = () =>
  Object.fromEntries(fields.filter(isValidOverride).map(({ name, value }) => [name, value]));

/** Return the query parameters of the routes that return or draw landmarks. */
export const getLandmarkOptions = () => (denseCheckbox.checked ? { dense_landmarks: true } : {});

function updateFieldHints() {
  const changedCount = fields.filter((field) => isChanged(field) || isInvalid(field)).length + denseCheckbox.checked;
  getElement("changed-count").hidden = !changedCount;
  getElement("changed-count").textContent = `${changedCount} changed`;
  getElement("reset-options").hidden = !changedCount;
  for (const field of fields) {
    const { minimum, maximum, default: defaultValue } = SEARCH[field.name];
    const range = `${minimum} to ${maximum.toLocaleString("en")}`;
    field.ariaInvalid = isInvalid(field);
    const hint = `${range}; default ${defaultValue ?? "automatic"}`;
    field.nextSibling.textContent = isInvalid(field) ? `Not used: give ${range}` : hint;
  }
}

for (const field of fields) {
  const { minimum, maximum, default: defaultValue } = SEARCH[field.name];
  field.min = minimum;
  field.max = maximum;
  field.defaultValue = defaultValue ?? "";
  field.after(createElement("small"));
}
updateFieldHints();

form.addEventListener("change", updateFieldHints);
getElement("reset-options").onclick = () => {
  form.reset();
  form.dispatchEvent(new Event("change"));
  getElement("options").querySelector("summary").focus();
};
