// The key dialog: validates an admin or client key and stores it in the session.

import { callApi, dispatchChange, ignoreErrorCodes, session } from "./api.js";
import { getElement, onSubmit, queryAll } from "./dom.js";
import { renderSentence } from "./format.js";
import { clearError } from "./notifications.js";

const INVALID_KEY_MESSAGE = "that is none of this service’s keys; check that you copied all of it";

function setKeyError(message) {
  getElement("key-error").replaceChildren(...renderSentence(message ?? ""));
  getElement("key-error").hidden = !message;
}

function promptForKey(reason) {
  clearError();
  setKeyError(reason);
  getElement("key-dialog").showModal();
}

onSubmit(getElement("key-form"), async (fields) => {
  const key = fields.key.value.trim();
  const canList = async (path) =>
    Boolean(await callApi("GET", path, { key, query: { limit: 1 } }).catch(ignoreErrorCodes("forbidden")));
  let isAdmin, isServiceAdmin;
  try {
    isServiceAdmin = await canList("admin/models");
    isAdmin = isServiceAdmin || (await canList("admin/jobs"));
  } catch (error) {
    return setKeyError(error.code === "unauthorized" ? INVALID_KEY_MESSAGE : error.message);
  }
  session.key = key;
  session.isAdmin = isAdmin;
  session.isServiceAdmin = isServiceAdmin;
  getElement("collections-link").hidden = !isServiceAdmin;
  getElement("model-link").hidden = isAdmin && !isServiceAdmin;
  getElement("key-dialog").close();
  getElement("key-button").hidden = true;
  getElement("forget-key").hidden = false;
  getElement("forget-key").textContent = `Forget ${isAdmin ? "admin" : "client"} key`;
  session.dispatchEvent(new Event("key"));
  dispatchChange();
});

for (const button of queryAll("[data-opens-key-dialog]")) button.onclick = () => promptForKey();
getElement("key-cancel").onclick = () => getElement("key-dialog").close();
getElement("key-dialog").onclose = () => getElement("key-form").reset();
getElement("forget-key").onclick = () => location.reload(); // Reloading also discards the data fetched with the key.

addEventListener("unhandledrejection", ({ reason }) => {
  if (reason.code !== "unauthorized") return;
  // The detail has the form "cause; hint" only if the cause is more specific than a missing key.
  const [cause, hint] = reason.detail.split("; ");
  promptForKey(hint && `${cause}, so it needs a key`);
});
