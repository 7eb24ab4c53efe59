// Modal dialogs.

import { dispatchChange, ignoreErrorCodes } from "./api.js";
import { createButton, createElement, onSubmit } from "./dom.js";
import { renderSentence } from "./format.js";
import { showStatus } from "./notifications.js";

const STALE_STATE_CODES = [
  "unknown_face",
  "unknown_person",
  "unknown_group",
  "merge_target_missing",
  "unknown_model",
  "erasure_pending",
];

/**
 * Show a modal dialog with one button for each of `actions`, which are {label, className, handler}. Enter triggers the
 * first action. The dialog stays open, with its input, until a `handler` returns a truthy value, and it displays any
 * error that a `handler` throws. Resolves to the handler's result, or to null if the dialog is cancelled.
 *
 * `handler(fields, signal)` must pass `signal`, which Cancel aborts, to every request that precedes its write request.
 * The write request itself is not aborted, because that would leave its outcome unknown.
 */
export function showDialog(title, content, ...actions) {
  const errorMessage = createElement("p", { className: "inline-warning", role: "alert", hidden: true });
  const cancelButton = createButton("Cancel", () => dialog.close(), { className: "" });
  const actionButtons = actions.map(({ label, ...properties }) => createElement("button", properties, label));
  const form = createElement(
    "form",
    {},
    createElement("h2", { className: "name" }, title),
    ...content.map((item) => (typeof item === "string" ? createElement("p", {}, item) : item)),
    errorMessage,
    createElement("div", { className: "row dialog-actions" }, cancelButton, ...actionButtons),
  );
  const dialog = createElement("dialog", { ariaLabel: title }, form);
  const controller = new AbortController();
  let result = null;
  onSubmit(form, async (fields, { handler }) => {
    errorMessage.hidden = true;
    try {
      result = handler(fields, controller.signal);
      if (await result) dialog.close();
    } catch (error) {
      result = null;
      errorMessage.replaceChildren(...renderSentence(error.message));
      errorMessage.hidden = false;
      if (STALE_STATE_CODES.includes(error.code)) dispatchChange();
      if (error.code === "unauthorized") throw error; // The handler in auth.js prompts for a key.
    }
  });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      controller.abort();
      resolve(form.ariaBusy ? reportCancellation(result) : result);
    };
  });
}

/** Report whether a cancellation preceded the write request of a running handler, and return the handler's result. */
async function reportCancellation(resultPromise) {
  showStatus("The request was already sent, so it cannot be cancelled.");
  const result = await resultPromise.catch(ignoreErrorCodes(DOMException.ABORT_ERR));
  if (!result) showStatus("Cancelled. Nothing was changed.");
  return result;
}

/** Create a labelled checkbox or radio button that must be checked before the dialog can be submitted. */
export function createRequiredOption(properties, ...labelContent) {
  const input = createElement("input", { required: true, ...properties });
  return createElement("label", { className: "required-option" }, input, createElement("span", {}, ...labelContent));
}

/** Call `showDialog` with a required checkbox, so that one accidental click or key press cannot run `handler`. */
export function confirmDestructiveAction(title, content, label, handler) {
  const checkbox = createRequiredOption({ type: "checkbox" }, "I understand that this cannot be undone");
  return showDialog(title, [...content, checkbox], { label, className: "danger", handler });
}
