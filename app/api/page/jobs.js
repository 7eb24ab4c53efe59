// Progress bars, and polling of the service's background jobs.

import { callApi, dispatchChange, session } from "./api.js";
import { sleep } from "./concurrency.js";
import { createButton, createElement, getElement } from "./dom.js";
import { formatErrorDetail } from "./errors.js";
import { formatOutcomeCounts } from "./format.js";
import { showError, showStatus } from "./notifications.js";

const POLL_INTERVAL_MS = 400;
const RETRY_DELAY_MS = 2000;
const JOB_TITLES = {
  import: "Importing",
  retrain: "Retraining",
  reencode: "Re-encoding the gallery",
  group: "Grouping",
};

const trackedJobIds = new Set();

export const isJobActive = (job) => job.state === "queued" || job.state === "running";

/** Show a progress bar while `task(setProgress)` runs. `setProgress` takes a fraction (0 to 1) and an optional text. */
export async function runWithProgress(title, task, onCancel) {
  const heading = createElement("strong", {}, title);
  const progressBar = createElement("progress", { ariaLabel: title });
  const statusLabel = createElement("span", { className: "muted" });
  const cancelButton = onCancel && createButton("Cancel", onCancel);
  const row = createElement("div", { className: "card row job" }, heading, progressBar, statusLabel, cancelButton);
  getElement("jobs").append(row);
  try {
    return await task((fraction, text) => {
      progressBar.value = fraction;
      statusLabel.textContent = text ?? `${Math.floor(100 * fraction)}%`;
    });
  } finally {
    row.remove();
  }
}

/** Poll job `jobId` until it ends, pass it to `reportResult` and return it. Returns undefined if already tracked. */
export async function trackJob(jobId, reportResult = reportJobResult) {
  if (trackedJobIds.has(jobId)) return;
  trackedJobIds.add(jobId);
  const path = `admin/jobs/${jobId}`;
  let job = await callApi("GET", path);
  const pollJob = async (setProgress) => {
    while (isJobActive(job)) {
      setProgress(job.progress, job.state === "queued" ? "Waiting" : undefined);
      await sleep(POLL_INTERVAL_MS);
      job = await callApi("GET", path).catch(async (error) => {
        if (["unknown_job", "unauthorized"].includes(error.code)) throw error;
        setProgress(job.progress, "No answer; trying again"); // Retry, because a job survives a service restart.
        await sleep(RETRY_DELAY_MS);
        return job;
      });
    }
  };
  await runWithProgress(JOB_TITLES[job.kind], pollJob, () => callApi("DELETE", path));
  dispatchChange();
  await reportResult(job);
  return job;
}

/** Return the reason why `job` is incomplete, or "" if it is done. */
export function formatJobFailure({ kind, state, error }) {
  if (state === "failed") return `${JOB_TITLES[kind]} failed: ${formatErrorDetail(null, error)}.`;
  return state === "cancelled" ? `${JOB_TITLES[kind]} was cancelled.` : "";
}

function reportJobResult(job) {
  const { state, model, outcomes, people_created: createdCount } = job;
  const hasFileOutcomes = outcomes && (state === "done" || Object.keys(outcomes).length);
  const peopleSummary = Number.isInteger(createdCount) ? ` New people: ${createdCount.toLocaleString("en")}.` : "";
  const summary = hasFileOutcomes ? ` Its files: ${formatOutcomeCounts(outcomes)}.${peopleSummary}` : "";
  const showMessage = state === "failed" ? showError : showStatus;
  if (state !== "done") showMessage(formatJobFailure(job) + summary);
  else if (job.kind === "group") showMessage("The faces are grouped.");
  else showMessage(outcomes ? `The import is done.${summary}` : `Model ${model} is active.`);
}

session.addEventListener("key", async () => {
  if (!session.isAdmin) return;
  const { items } = await callApi("GET", "admin/jobs");
  await Promise.all(items.filter(isJobActive).map((job) => trackJob(job.id)));
});
