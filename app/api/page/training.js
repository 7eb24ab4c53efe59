// The forms that update the eigenface basis incrementally and retrain it.

import { callApi, dispatchChange } from "./api.js";
import { getElement, onSubmit } from "./dom.js";
import { runWithProgress, trackJob } from "./jobs.js";
import { MAX_COMPONENTS } from "./limits.js";
import { showStatus } from "./notifications.js";

onSubmit(getElement("update-form"), async () => {
  const previousModel = await callApi("GET", "model");
  const { model, retrain_advised } = await runWithProgress("Updating", () => callApi("POST", "admin/models/update"));
  const message = model === previousModel.id ? "The model has seen every face already." : `Model ${model} is active.`;
  showStatus(retrain_advised ? `${message} A retrain would improve it.` : message);
  dispatchChange();
});

getElement("retrain-form").elements.components.max = MAX_COMPONENTS;

onSubmit(getElement("retrain-form"), async ({ source, components }) => {
  const json = { source: source.value, components: components.valueAsNumber || null };
  const { job: jobId } = await callApi("POST", "admin/models/retrain", { json });
  await trackJob(jobId);
});
