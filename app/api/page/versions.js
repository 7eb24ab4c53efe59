// Lists, activates and deletes model versions.

import { callApi, dispatchChange, ignoreErrorCodes } from "./api.js";
import { sleep } from "./concurrency.js";
import { confirmDestructiveAction } from "./dialogs.js";
import { createButton, createElement, getElement } from "./dom.js";
import { showModel } from "./eigenfaces.js";
import { formatCount, formatDate, formatPercent } from "./format.js";
import { trackJob } from "./jobs.js";
import { showStatus } from "./notifications.js";
import { createPagedList } from "./pagination.js";

const ORIGIN_LABELS = {
  shipped: "Shipped",
  file: "From a file",
  import: "Imported",
  update: "Updated",
  retrain: "Retrained",
};
const RETRY_DELAY_MS = 200;

let activeVersion;

const createBadge = (text, variant = "") => createElement("span", { className: `badge ${variant}` }, text);

const versionList = createPagedList(getElement("versions"), {
  className: "versions",
  loadPage: (cursor, signal) => callApi("GET", "admin/models", { query: { limit: 8, cursor }, signal }),
  renderItem(version) {
    const { id, origin, created, faces, components, variance_explained } = version;
    const attributes = [
      `${ORIGIN_LABELS[origin]}, ${formatDate(created)}`,
      formatCount(faces, "gallery face"),
      `${formatCount(components, "eigenface")} with ${formatPercent(variance_explained)} of the variance`,
    ];
    const title = createElement(
      "div",
      { className: "row" },
      createElement("code", {}, id),
      version.active && createBadge("Active"),
      version.learnt_erased_faces && createBadge("Learnt from erased faces", "warning"),
    );
    const createActionButton = (label, handler, className = "small") =>
      createButton(label, () => handler(version), { className, ariaLabel: `${label}: ${id}` });
    const isOlder = new Date(created) < new Date(activeVersion.created);
    const actionButtons = [
      createActionButton("Show", openVersion),
      !version.active && createActionButton(isOlder ? "Roll back" : "Activate", activateVersion),
      !version.in_use && createActionButton("Delete", deleteVersion, "small danger"),
    ];
    return [
      createElement("div", {}, title, createElement("p", { className: "muted" }, attributes.join(" · "))),
      createElement("div", { className: "row" }, ...actionButtons),
    ];
  },
});

async function openVersion(version) {
  await showModel(version);
  getElement("model-title").focus();
}

async function activateVersion({ id }) {
  const { job: jobId } = await callApi("POST", `admin/models/${id}/activate`);
  if (jobId) return trackJob(jobId);
  showStatus(`Model ${id} is active.`);
  dispatchChange();
}

async function deleteVersion({ id }) {
  const effect = "Codes and coefficients that were made with it stop decoding.";
  const handler = () => callApi("DELETE", `admin/models/${id}`);
  if (!(await confirmDestructiveAction(`Delete model ${id}?`, [effect], "Delete", handler))) return;
  showStatus(`Deleted model ${id}.`);
  dispatchChange();
}

/** Fetch the active version, with retries: just after an activation, another worker may report the previous model. */
export async function fetchActiveVersion(signal) {
  const { id } = await callApi("GET", "model", { signal });
  const version = await callApi("GET", `admin/models/${id}`, { signal }).catch(ignoreErrorCodes("unknown_model"));
  return version?.active ? version : sleep(RETRY_DELAY_MS).then(() => fetchActiveVersion(signal));
}

export async function showVersions() {
  activeVersion = await fetchActiveVersion();
  await Promise.all([versionList.refresh(), showModel(activeVersion)]);
}
