// The Collections view: creates, selects and erases collections, and issues and revokes their keys.

import { callApi, DEFAULT_COLLECTION, dispatchChange, session, UserError } from "./api.js";
import { confirmDestructiveAction } from "./dialogs.js";
import { createButton, createElement, getElement, onSubmit } from "./dom.js";
import { formatCount, formatDate } from "./format.js";
import { reportErasure, requestErasure } from "./gallery-actions.js";
import { showStatus } from "./notifications.js";
import { createPagedList } from "./pagination.js";

const getSelectedId = () => session.collection ?? DEFAULT_COLLECTION;
const getKeysPath = () => `admin/collections/${getSelectedId()}/keys`;

/** Return the content of a list row: a `title` above a `description`, beside the truthy items of `buttons`. */
const renderRow = (title, description, ...buttons) => [
  createElement("div", {}, createElement("code", {}, title), createElement("p", { className: "muted" }, description)),
  createElement("div", { className: "row" }, ...buttons),
];

const collectionList = createPagedList(getElement("collections"), {
  className: "versions",
  loadPage: (cursor, signal) => callApi("GET", "admin/collections", { query: { limit: 12, cursor }, signal }),
  renderItem({ id, people, faces, keys }) {
    const peopleCount = people === 1 ? "1 person" : `${people.toLocaleString("en")} people`;
    return renderRow(
      id,
      [peopleCount, formatCount(faces, "face"), formatCount(keys, "key")].join(" · "),
      id === getSelectedId()
        ? createElement("span", { className: "badge" }, "Selected")
        : createButton("Select", () => selectCollection(id), { ariaLabel: `Select: ${id}` }),
      createButton("Erase…", () => eraseCollection(id), { className: "small danger", ariaLabel: `Erase: ${id}` }),
    );
  },
});

const keyList = createPagedList(getElement("keys"), {
  className: "versions",
  loadPage: (cursor, signal) => callApi("GET", getKeysPath(), { query: { limit: 8, cursor }, signal }),
  getEmptyMessage: () => "This collection has no key of its own.",
  renderItem({ id, role, created }) {
    const properties = { className: "small danger", ariaLabel: `Revoke: ${id}` };
    return renderRow(id, `${role}, ${formatDate(created)}`, createButton("Revoke…", () => revokeKey(id), properties));
  },
});

/** Make every view use the collection `id`. */
function selectCollection(id) {
  // An enrolment sends one request per file, and the remaining files would go to the new collection.
  if (getElement("enrol-form").ariaBusy) throw new UserError("an enrolment is running; select when it has finished");
  session.collection = id === DEFAULT_COLLECTION ? null : id;
  getElement("selected-collection").textContent = id;
  getElement("selected-collection").hidden = !session.collection;
  getElement("new-key").hidden = true;
  getElement("enrol-results").replaceChildren();
  keyList.clear();
  keyList.showFirstPage();
  session.dispatchEvent(new Event("collection"));
  dispatchChange();
}

async function eraseCollection(id) {
  const handler = (fields, signal) => requestErasure(`admin/collections/${id}`, {}, signal);
  const effect = "Its people, faces, records and keys are erased.";
  const erasure = await confirmDestructiveAction(`Erase collection ${id}?`, [effect], "Erase", handler);
  if (!erasure) return;
  if (id === getSelectedId()) selectCollection(DEFAULT_COLLECTION);
  await reportErasure(erasure, `collection ${id}, with ${formatCount(erasure.faces, "face")}`);
}

async function revokeKey(keyId) {
  const handler = () => callApi("DELETE", `${getKeysPath()}/${keyId}`);
  const effect = "Requests with this key are rejected from now on.";
  if (!(await confirmDestructiveAction(`Revoke key ${keyId}?`, [effect], "Revoke", handler))) return;
  getElement("new-key").hidden = true;
  showStatus(`Revoked key ${keyId}.`);
  dispatchChange();
}

export function showCollections() {
  getElement("keys-title").textContent = `Keys of ${getSelectedId()}`;
  return Promise.all([collectionList.refresh(), keyList.refresh()]);
}

onSubmit(getElement("collection-form"), async ({ collection }) => {
  const { id } = await callApi("PUT", `admin/collections/${collection.value}`);
  collection.value = "";
  selectCollection(id);
});

onSubmit(getElement("new-key-form"), async ({ role }) => {
  const collectionId = getSelectedId();
  const { key } = await callApi("POST", getKeysPath(), { json: { role: role.value } });
  const notice = `Copy this key of ${collectionId} now; it is not shown again: `;
  getElement("new-key").replaceChildren(notice, createElement("code", {}, key));
  getElement("new-key").hidden = false;
  dispatchChange();
});
