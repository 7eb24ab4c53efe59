// Enrols one or more images of a person.

import { callApi, checkImageSize, dispatchChange, sendRequest } from "./api.js";
import { createElement, getElement, onSubmit } from "./dom.js";
import { formatCount, formatOutcomeCounts, quoteName, renderSentence } from "./format.js";
import { setFaceFilter } from "./gallery.js";
import { runWithProgress } from "./jobs.js";
import { showStatus } from "./notifications.js";
import { createFaceTile, createNameSuggestions, fetchPersonFaces, resolveName } from "./person-picker.js";

const RECOMMENDED_FACE_COUNT = 3;

/** Enrol a face from `file`. `person` is sent in the form body, because a proxy would log a query parameter. */
export async function enrolFace(file, person, query) {
  checkImageSize(file);
  const body = new FormData();
  body.append("image", file);
  body.append("person", person);
  const { data, request } = await sendRequest("POST", "admin/faces", { query, body });
  return { ...data, outcome: request.status === 201 ? "enrolled" : "duplicate" };
}

/** Show `message`, and suggest more images if `person` has fewer than RECOMMENDED_FACE_COUNT faces. */
export async function reportEnrolment(message, person) {
  dispatchChange();
  showStatus(message);
  const { total } = await fetchPersonFaces(person);
  const missingCount = RECOMMENDED_FACE_COUNT - total;
  if (total && missingCount > 0) {
    showStatus(`${message} Enrol ${missingCount} more, from other days, for surer naming.`);
  }
}

export function renderFileOutcome(fileName, detail) {
  const heading = createElement("bdi", { className: "name" }, fileName);
  return createElement("div", {}, heading, createElement("p", { className: "muted" }, ...renderSentence(detail)));
}

/** Enrol `file`, append a row with the enrolled face or the error, and return "enrolled", "duplicate" or "refused". */
async function enrolFile(file, person) {
  const appendRow = (...children) => getElement("enrol-results").append(createElement("li", {}, ...children));
  try {
    checkImageSize(file);
    const { faces } = await callApi("POST", "locate", { body: file });
    const { id, outcome } = await enrolFace(file, person);
    const subject = faces.length > 1 ? `the largest of its ${formatCount(faces.length, "face")}` : "the face";
    const detail = `${subject} was enrolled${outcome === "duplicate" ? " before" : ""}`;
    appendRow(createFaceTile(id), renderFileOutcome(file.name, detail));
    return outcome;
  } catch (error) {
    if (error.code === "unauthorized") throw error;
    appendRow(renderFileOutcome(file.name, error.message));
    return "refused";
  }
}

const form = getElement("enrol-form");
const suggestions = createNameSuggestions(form.elements.person);
form.querySelector("button").before(suggestions);
form.elements.images.accept = getElement("file-input").accept;
form.onreset = () => suggestions.replaceChildren();

onSubmit(form, async (fields) => {
  const files = [...fields.images.files];
  const person = await resolveName(fields.person);
  if (!person) return;
  const outcomeCounts = { enrolled: 0, duplicate: 0, refused: 0 };
  getElement("enrol-results").replaceChildren();
  await runWithProgress("Enrolling", async (setProgress) => {
    for (const [index, file] of files.entries()) {
      const outcome = await enrolFile(file, person);
      outcomeCounts[outcome] += 1;
      setProgress((index + 1) / files.length);
    }
  });
  const message = `${quoteName(person)}: ${formatOutcomeCounts(outcomeCounts)}.`;
  if (outcomeCounts.refused === files.length) return showStatus(message);
  form.reset();
  setFaceFilter({ person });
  await reportEnrolment(message, person);
});
