// Status and error notifications, and the handler for unhandled promise rejections.

import { UserError } from "./api.js";
import { createButton, createElement, getElement } from "./dom.js";
import { renderSentence } from "./format.js";

const STATUS_BASE_DURATION_MS = 4000;
const STATUS_DURATION_PER_CHARACTER_MS = 80;

export const clearError = () => getElement("error-message").replaceChildren();

/** Show `text` as a status message, which is removed after a timeout that grows with its length. */
export function showStatus(text) {
  const notification = createElement("p", { className: "notification" }, text);
  clearError();
  getElement("status-message").replaceChildren(notification);
  setTimeout(() => notification.remove(), STATUS_BASE_DURATION_MS + STATUS_DURATION_PER_CHARACTER_MS * text.length);
}

/** Show `detail` as an error message, which stays until it is dismissed or the user starts another action. */
export function showError(detail) {
  const message = createElement("span", {}, ...renderSentence(detail));
  const notification = createElement("p", { className: "notification" }, message, createButton("Dismiss", clearError));
  getElement("status-message").replaceChildren();
  getElement("error-message").replaceChildren(notification);
}

addEventListener("click", ({ target }) => target.closest("a, button") && clearError(), { capture: true });

addEventListener("unhandledrejection", (event) => {
  const isAborted = event.reason.name === "AbortError";
  if (!isAborted) showError(event.reason.message);
  if (isAborted || event.reason instanceof UserError) event.preventDefault();
});
