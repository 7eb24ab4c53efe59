// Starts the grouping job, lists the groups, and names a group.

import { callApi, dispatchChange } from "./api.js";
import { ignoreDuplicateCalls } from "./concurrency.js";
import { createButton, createElement, getElement } from "./dom.js";
import { formatCount, quoteName } from "./format.js";
import { openFaceList } from "./gallery.js";
import { trackJob } from "./jobs.js";
import { showStatus } from "./notifications.js";
import { createPagedList } from "./pagination.js";
import { createFaceTile, promptForName } from "./person-picker.js";

const groupList = createPagedList(getElement("groups"), {
  className: "tiles",
  loadPage: (cursor, signal) => callApi("GET", "admin/groups", { query: { unnamed: true, limit: 18, cursor }, signal }),
  getEmptyMessage: () => "No group has unnamed faces.",
  renderItem({ id, face, faces: faceCount, unnamed: unnamedCount, person }) {
    const label = person ? `${person}: ${unnamedCount.toLocaleString("en")} new` : formatCount(faceCount, "face");
    const onclick = () => openFaceList({ group: id });
    const button = createButton(createFaceTile(face), onclick, { className: "face", title: label });
    button.append(createElement("bdi", {}, label));
    return button;
  },
});

export const showGroups = () => groupList.refresh();

export async function nameGroup(groupId, onNamed) {
  const query = { group: groupId };
  const { items, total } = await callApi("GET", "admin/faces", { query: { ...query, limit: 5 } });
  const preview = createElement("div", { className: "person-preview" }, ...items.map(({ id }) => createFaceTile(id)));
  const content = [preview, `The name is given to ${formatCount(total, "face")}.`];
  const initialName = items.find(({ person }) => person)?.person;
  const handler = (person) => callApi("PATCH", "admin/faces", { query, json: { person } });
  const response = await promptForName({ title: "Who is this?", content, label: "Save", initialName }, handler);
  if (!response) return;
  onNamed(response.person);
  showStatus(`Named ${formatCount(response.faces, "face")} ${quoteName(response.person)}.`);
  dispatchChange();
}

const groupFaces = ignoreDuplicateCalls(async () => trackJob((await callApi("POST", "admin/faces/group")).job));

getElement("group-faces").onclick = () => groupFaces();
