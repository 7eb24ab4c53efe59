// Uploads a zip archive for import, and lists the per-file results of finished import jobs.

import { callApi, DEFAULT_COLLECTION, session } from "./api.js";
import { abortPreviousCall, ignoreDuplicateCalls } from "./concurrency.js";
import { createButton, getElement, queryAll } from "./dom.js";
import { renderFileOutcome } from "./enrol.js";
import { formatErrorDetail } from "./errors.js";
import { formatCount, formatDate, OUTCOME_LABELS, quoteName, renderSentence } from "./format.js";
import { erasePerson } from "./gallery-actions.js";
import { formatJobFailure, isJobActive, runWithProgress, trackJob } from "./jobs.js";
import { MAX_PAGE_ITEMS } from "./limits.js";
import { createPagedList } from "./pagination.js";

const importSelect = getElement("import-select");
const outcomeSelect = getElement("outcome-select");

const resultList = createPagedList(getElement("import-results"), {
  className: "outcomes",
  loadPage(cursor, signal) {
    const query = { outcome: outcomeSelect.value, limit: 10, cursor };
    return callApi("GET", `admin/jobs/${importSelect.value}/results`, { query, signal });
  },
  getEmptyMessage: () => "There is no record of any file.",
  renderItem({ file, person, code, detail, faces: faceCount }) {
    if (faceCount) return renderFileOutcome(file, `${formatCount(faceCount, "face")}, with no name`);
    if (!detail) return renderFileOutcome(file, person ? `as ${quoteName(person)}` : "with no name");
    // A person who has no enrolled face is absent from the list of people, and can be erased only here.
    const properties = { className: "small danger", ariaLabel: `Erase person: ${person}` };
    const eraseButton = person && createButton("Erase person…", () => erasePerson(person), properties);
    return [renderFileOutcome(file, formatErrorDetail(code, detail)), eraseButton];
  },
});

/** Fill `select` with `options`, which are [label, value] pairs. Returns whether `preferredValue` is now selected. */
function setSelectOptions(select, options, preferredValue) {
  select.replaceChildren(...options.map(([label, value]) => new Option(label, value, false, value === preferredValue)));
  return select.value === preferredValue;
}

/** Reload the import history. The selected outcome and page are preserved unless `importChanged` is true. */
const refreshImports = abortPreviousCall(async (signal, importChanged) => {
  if (importChanged) resultList.clear();
  // The service's admin key lists the jobs of all collections, unless it names one.
  const collection = session.isServiceAdmin ? (session.collection ?? DEFAULT_COLLECTION) : null;
  const { items } = await callApi("GET", "admin/jobs", { query: { limit: MAX_PAGE_ITEMS, collection }, signal });
  const finishedJobs = items.filter((job) => job.kind === "import" && !isJobActive(job));
  const hasNewJob = finishedJobs[0]?.id !== importSelect.options[0]?.value;
  const importOptions = finishedJobs.map((job) => [`${formatDate(job.created)}, ${job.state}`, job.id]);
  const isImportPreserved = setSelectOptions(importSelect, importOptions, !hasNewJob && importSelect.value);
  getElement("import-results").hidden = !finishedJobs.length;
  if (!finishedJobs.length) return;

  const selectedJob = await callApi("GET", `admin/jobs/${importSelect.value}`, { signal });
  const { outcomes, state } = selectedJob;
  getElement("import-failure").hidden = state === "done";
  getElement("import-failure").replaceChildren(...renderSentence(formatJobFailure(selectedJob)));
  const outcomeOptions = Object.entries(OUTCOME_LABELS)
    .filter(([outcome]) => outcomes[outcome])
    .map(([outcome, label]) => [`${outcomes[outcome].toLocaleString("en")} ${label}`, outcome]);
  outcomeSelect.hidden = !outcomeOptions.length;
  const preferredOutcome = isImportPreserved && !importChanged && outcomeSelect.value;
  const isOutcomePreserved = setSelectOptions(outcomeSelect, outcomeOptions, preferredOutcome);
  await (isOutcomePreserved ? resultList.refresh() : resultList.showFirstPage());
});

export const showImports = () => refreshImports(false);

importSelect.onchange = () => refreshImports(true);
outcomeSelect.onchange = resultList.showFirstPage;

const form = getElement("import-form");
const zipInput = form.elements.zip;
const optionSelects = queryAll("details select", form);

/** Show the number of changed zip options in their summary, which stays visible when they are collapsed. */
function updateOptionBadge() {
  const changedCount = optionSelects.filter(({ value }) => value).length;
  getElement("zip-changed-count").hidden = !changedCount;
  getElement("zip-changed-count").textContent = `${changedCount} changed`;
}

const importZip = ignoreDuplicateCalls(async (file) => {
  const query = Object.fromEntries(queryAll("select", form).map(({ name, value }) => [name, value]));
  if (query.person_from === "all_faces") Object.assign(query, { person_from: "none", all_faces: true });
  const { job: jobId } = await runWithProgress("Uploading the zip", (onProgress) =>
    callApi("POST", "admin/faces/import", { query, body: file, onProgress }),
  );
  const job = await trackJob(jobId);
  // The options apply to one zip. After a failure they stay, with the file, so that the user can retry.
  if (job?.state !== "done" || zipInput.files[0] !== file) return;
  for (const field of [zipInput, ...optionSelects]) field.value = "";
  updateOptionBadge();
});

form.onchange = updateOptionBadge;
form.onsubmit = (event) => {
  event.preventDefault();
  importZip(zipInput.files[0]);
};
