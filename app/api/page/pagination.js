// A list with cursor-based pagination.

import { abortPreviousCall } from "./concurrency.js";
import { createButton, createElement, replaceChildrenKeepingFocus } from "./dom.js";
import { renderSentence } from "./format.js";

/**
 * Append a paginated list to `parent`. `loadPage(cursor, signal)` returns {items, next}, `renderItem(item)` returns
 * the content of a row, and `getEmptyMessage()` returns the text for an empty list. `onRendered` receives each page.
 * A load error is displayed instead of the list. Returns the functions `refresh`, which reloads the current page,
 * `showFirstPage` and `clear`.
 */
export function createPagedList(parent, { className, loadPage, renderItem, getEmptyMessage, onRendered }) {
  let cursors = []; // The cursors from the first page to the requested page.
  let displayedPage = { cursors, next: null };

  const goToPage = (newCursors) => {
    cursors = newCursors;
    return refresh();
  };
  const goToPreviousPage = () => goToPage(displayedPage.cursors.slice(0, -1));
  const goToNextPage = () => displayedPage.next && goToPage([...displayedPage.cursors, displayedPage.next]);

  const list = createElement("ul", { className });
  const placeholder = createElement("p", { className: "muted empty", role: "status", hidden: true });
  const pageLabel = createElement("span", { className: "muted" });
  const previousButton = createButton("Previous", goToPreviousPage);
  const nextButton = createButton("Next", goToNextPage);
  const controls = createElement("div", { className: "row pagination", hidden: true });
  controls.append(previousButton, pageLabel, nextButton);
  parent.append(list, placeholder, controls);

  function renderPage(page, ...placeholderContent) {
    const { items, next } = page;
    displayedPage = { cursors, next };
    const rows = items.map((item) => createElement("li", {}, ...[renderItem(item)].flat()));
    replaceChildrenKeepingFocus(list, rows);
    placeholder.replaceChildren(...placeholderContent);
    placeholder.hidden = items.length > 0;
    pageLabel.textContent = `Page ${cursors.length + 1}`;
    previousButton.ariaDisabled = !cursors.length; // Setting `disabled` would remove the keyboard focus.
    nextButton.ariaDisabled = !next;
    controls.hidden = !items.length || (!cursors.length && !next);
    onRendered?.(page);
  }

  const refresh = abortPreviousCall(async (signal) => {
    try {
      const page = await loadPage(cursors.at(-1), signal);
      signal.throwIfAborted();
      if (page.items.length || !cursors.length) renderPage(page, getEmptyMessage?.() ?? "");
      else await goToPage(cursors.slice(0, -1)); // The last row of the last page was deleted.
    } catch (error) {
      if (signal.aborted) return;
      renderPage({ items: [] }, ...renderSentence(error.message), " ", createButton("Try again", refresh));
      if (error.code === "unauthorized") throw error; // The handler in auth.js prompts for a key.
    }
  });

  return { refresh, showFirstPage: () => goToPage([]), clear: () => renderPage({ items: [] }, "Loading…") };
}
