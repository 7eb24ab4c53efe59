// Dialogs and requests that rename, merge, reassign and erase people and faces.

import { callApi, dispatchChange, ignoreErrorCodes, parseJson, session, UserError } from "./api.js";
import { confirmDestructiveAction, createRequiredOption, showDialog } from "./dialogs.js";
import { createElement, getElement } from "./dom.js";
import { formatErrorDetail } from "./errors.js";
import { formatCount, formatDate, quoteName } from "./format.js";
import { trackJob } from "./jobs.js";
import { MAX_PAGE_ITEMS } from "./limits.js";
import { showStatus } from "./notifications.js";
import { createFaceTile, createPersonPreview, fetchPersonFaces, promptForName } from "./person-picker.js";
import { fetchActiveVersion } from "./versions.js";

function reportChange(message) {
  showStatus(message);
  dispatchChange();
}

const requestRename = (person, newName, merge) =>
  callApi("PATCH", "admin/people", { query: { person }, json: { person: newName, merge, must_exist: merge } });

function confirmMerge(source, target) {
  const effect = `All these faces will be those of ${quoteName(target)}.`;
  const content = [createPersonPreview(source), createPersonPreview(target), effect];
  const handler = () => requestRename(source, target, true);
  return confirmDestructiveAction("Merge these two people?", content, "Merge", handler);
}

function reportRename(response, onRenamed) {
  if (!response) return;
  onRenamed(response.person);
  reportChange(`${quoteName(response.person)} now has ${formatCount(response.faces, "face")}.`);
}

export async function renamePerson(person, onRenamed) {
  const content = [createPersonPreview(person)];
  const options = { title: "Rename", content, label: "Rename", initialName: person, excludedName: person };
  const handler = async (name, signal) => {
    const response = await requestRename(person, name, false).catch(ignoreErrorCodes("person_exists"));
    return response ?? (signal.aborted ? null : confirmMerge(person, name));
  };
  reportRename(await promptForName(options, handler), onRenamed);
}

export async function mergePerson(person, onRenamed) {
  const content = [createPersonPreview(person)];
  const options = { title: "Merge with whom?", content, label: "Continue…", excludedName: person };
  const handler = async (name, signal) => {
    if (name !== person && (await fetchPersonFaces(name, signal)).total) return confirmMerge(person, name);
    throw new UserError(
      `no one else is enrolled as ${quoteName(name)}; type part of a name, and choose among those found`,
    );
  };
  reportRename(await promptForName(options, handler), onRenamed);
}

/** Return the metadata of `person`. The `name` filter ignores case and accents, so it can match several people. */
async function fetchMetadata(person) {
  const { items } = await callApi("GET", "admin/people", { query: { name: person, limit: MAX_PAGE_ITEMS } });
  return items.find((item) => item.person === person)?.metadata;
}

export async function editMetadata(person) {
  const metadata = await fetchMetadata(person);
  const value = metadata ? JSON.stringify(metadata, null, 2) : "";
  const textArea = createElement("textarea", { name: "metadata", rows: 8, spellcheck: false, value });
  const content = [createElement("label", {}, "A JSON object of up to 4 kB, or nothing", textArea)];
  const handler = () => {
    let json;
    try {
      json = { metadata: parseJson(textArea.value.trim() || "null") };
    } catch {
      throw new UserError('this is not JSON; write an object such as {"id": 7}');
    }
    return callApi("PATCH", "admin/people", { query: { person }, json });
  };
  const response = await showDialog(`Metadata of ${quoteName(person)}`, content, { label: "Save", handler });
  if (response) reportChange(`Saved the metadata of ${quoteName(person)}.`);
}

/** Confirm with `title` and `content`, then erase what `path` and `query` select. */
async function eraseSelection({ title, content, path, query }, onErased) {
  const handler = (fields, signal) => requestErasure(path, query, signal);
  const erasure = await confirmDestructiveAction(title, content, "Erase", handler);
  if (!erasure) return;
  onErased?.();
  await reportErasure(erasure);
}

export function erasePerson(person, onErased) {
  const content = [createPersonPreview(person), "Their name, faces and records are erased."];
  return eraseSelection({ title: "Erase this person?", content, path: "admin/people", query: { person } }, onErased);
}

export function eraseImage(imageId, onErased) {
  const content = [`The faces and records of ${quoteName(imageId)} are erased.`];
  const query = { image_id: imageId };
  return eraseSelection({ title: "Erase this photo?", content, path: "admin/faces", query }, onErased);
}

/** Show the dialog of one face. `openFaceList(filter)` is called if the user chooses to see the rest of its image. */
export async function editFace({ id, person, created, group, image_id: imageId }, openFaceList) {
  const path = `admin/faces/${id}`;
  const source = imageId ? ` from ${quoteName(imageId)}` : "";
  const content = [createFaceTile(id), `Enrolled ${formatDate(created)}${source}.`];
  const secondaryAction = { className: "align-start", formNoValidate: true };
  const leaveGroup = async () => ({ ...(await callApi("PATCH", path, { json: { group: null } })), hasLeftGroup: true });
  const optionalActions = [
    imageId && { ...secondaryAction, label: "Show this photo’s faces", handler: () => ({ showsImage: true }) },
    group && { ...secondaryAction, label: "Remove from its group", handler: leaveGroup },
  ];
  const reassignFace = (name) =>
    name === person ? { isUnchanged: true } : callApi("PATCH", path, { json: { person: name } });
  const eraseFace = (fields, signal) => requestErasure(path, {}, signal);
  const confirmErasure = () => confirmDestructiveAction("Erase this face?", [createFaceTile(id)], "Erase", eraseFace);
  const response = await promptForName(
    { title: "Whose face is this?", content, label: "Save", initialName: person, required: false },
    (name) => reassignFace(name || null),
    { label: "Erase this face…", className: "danger align-start", formNoValidate: true, handler: confirmErasure },
    ...optionalActions.filter(Boolean),
  );
  if (!response) return;
  if (response.isUnchanged) showStatus("Nothing was changed.");
  else if (response.showsImage) openFaceList({ image_id: imageId });
  else if (response.hasLeftGroup) reportChange("The face is now in no group.");
  else if (response.models) await reportErasure(response);
  else if (response.person) reportChange(`The face now belongs to ${quoteName(response.person)}.`);
  else reportChange("The face now has no name.");
}

/**
 * Send DELETE to `path`. If models were trained on the data, prompt for a `policy` ("keep" or "purge") and retry.
 * Returns the response with `policy` and `previousModelId`, the model that was active before the request, added.
 */
export async function requestErasure(path, query, signal) {
  const sendDelete = async (policy, dialogSignal) => {
    const previousModelId = session.isServiceAdmin && (await fetchActiveVersion(dialogSignal)).id;
    const response = await callApi("DELETE", path, { query: { ...query, models: policy } });
    return { ...response, policy, previousModelId };
  };
  try {
    return await sendDelete(null, signal);
  } catch (error) {
    if (error.code !== "learnt_by_models") throw error;
    signal.throwIfAborted();
    const modelIds = createElement("code", {}, error.detail.match(/: ([^.]*)\./)[1]);
    const createOption = (value, label, effect) =>
      createRequiredOption({ type: "radio", name: "models", value }, createElement("b", {}, label), effect);
    const content = [
      createElement("p", {}, "Each may still draw a likeness: ", modelIds),
      createOption("keep", "Keep them", ", marked, so that their codes still decode. You can delete them later."),
      createOption("purge", "Purge them", ". Their codes stop decoding. If one is active, another takes its place."),
    ];
    const handler = ({ models }, dialogSignal) => sendDelete(models.value, dialogSignal);
    return showDialog("Models have learnt from this", content, { label: "Erase", className: "danger", handler });
  }
}

/** Report an erasure. It is complete before the rebuild job starts, so a failed job is not shown as an error. */
export async function reportErasure({ faces, models, job, policy, previousModelId }, subject) {
  getElement("enrol-results").replaceChildren(); // The list may show the erased face.
  const modelAction = policy === "keep" ? "marked" : "deleted";
  const modelSummary = policy ? `, and ${modelAction} ${formatCount(models.length, "model")}` : "";
  const message = `Erased ${subject ?? (faces ? formatCount(faces, "face") : "the name")}${modelSummary}.`;
  if (!job || !models.includes(previousModelId)) return reportChange(message);
  reportChange(`${message} The active model was among them, and is being rebuilt.`);
  await trackJob(job, async ({ state, error }) => {
    const reason = error ? `: ${formatErrorDetail(null, error).split(";")[0]}` : "";
    const outcome = state === "done" ? "was rebuilt without what you erased" : `was not rebuilt${reason}`;
    const { id: activeModelId } = await fetchActiveVersion();
    showStatus(`${message} Model ${activeModelId} is now active in place of ${previousModelId}, which ${outcome}.`);
  });
}
