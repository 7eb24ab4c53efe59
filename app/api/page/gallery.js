// The Gallery view: lists the enrolled people, and the faces that match the selected filter.

import { callApi, session } from "./api.js";
import { createButton, createElement, getElement, onSubmit, queryAll } from "./dom.js";
import { formatCount } from "./format.js";
import { editFace, editMetadata, eraseImage, erasePerson, mergePerson, renamePerson } from "./gallery-actions.js";
import { nameGroup } from "./groups.js";
import { createPagedList } from "./pagination.js";
import { createFaceTile } from "./person-picker.js";

const searchInput = getElement("people-search").elements.search;
let faceFilter = {}; // The query of the face list: {person}, {unnamed}, {group}, {image_id}, or {} for all faces.

/** Fetch a page and its `total`. The service returns `total` only on the first page, so others need two requests. */
async function fetchPageWithTotal(path, query, signal) {
  const page = await callApi("GET", path, { query, signal });
  page.total ??= (await callApi("GET", path, { query: { ...query, cursor: null, limit: 1 }, signal })).total;
  return page;
}

const peopleList = createPagedList(getElement("people"), {
  className: "people",
  loadPage: (cursor, signal) =>
    fetchPageWithTotal("admin/people", { search: searchInput.value, limit: 12, cursor }, signal),
  getEmptyMessage: () => (searchInput.value.trim() ? "No name has that in it." : "No one is enrolled yet."),
  onRendered({ total }) {
    const suffix = searchInput.value ? "found" : "enrolled";
    getElement("people-total").textContent = total ? `${total.toLocaleString("en")} ${suffix}` : "";
  },
  renderItem({ person, faces: faceCount }) {
    const label = createElement("bdi", { className: "name" }, person);
    const row = createButton(label, () => openFaceList({ person }), { className: "person" });
    row.append(createElement("span", { className: "muted" }, faceCount.toLocaleString("en")));
    row.value = person;
    row.ariaCurrent = person === faceFilter.person;
    return row;
  },
});

const faceList = createPagedList(getElement("faces"), {
  className: "tiles",
  loadPage: (cursor, signal) => fetchPageWithTotal("admin/faces", { ...faceFilter, limit: 24, cursor }, signal),
  getEmptyMessage() {
    if (faceFilter.person) return "No face has this name any more.";
    if (faceFilter.group || faceFilter.image_id) return "No face is left here.";
    return faceFilter.unnamed ? "Every face has a name." : "Faces appear here as you enrol them.";
  },
  onRendered({ total }) {
    getElement("faces-total").textContent = total ? formatCount(total, "face") : "";
    getElement("person-actions").hidden = !(faceFilter.person && total);
    getElement("name-group").hidden = !(faceFilter.group && total);
    getElement("erase-image").hidden = !(faceFilter.image_id && total);
  },
  renderItem(face) {
    const properties = { className: "face", title: face.person ?? "" };
    const button = createButton(createFaceTile(face.id), () => editFace(face, openFaceList), properties);
    button.append(createElement("bdi", { className: face.person ? "" : "muted" }, face.person ?? "No name"));
    return button;
  },
});

/** List the faces that match `filter`. The previous faces and actions are removed before the request is sent. */
export function setFaceFilter(filter) {
  faceFilter = filter;
  const ungroupedTitle = filter.unnamed ? "Unnamed faces" : "All faces";
  getElement("faces-title").textContent = filter.person ?? filter.image_id ?? (filter.group ? "Group" : ungroupedTitle);
  for (const row of queryAll("li .person")) row.ariaCurrent = row.value === filter.person;
  getElement("all-faces").ariaCurrent = !Object.keys(filter).length;
  getElement("unnamed-faces").ariaCurrent = Boolean(filter.unnamed);
  faceList.clear();
  faceList.showFirstPage();
}

export function openFaceList(filter) {
  setFaceFilter(filter);
  getElement("faces-title").focus();
}

export const showGallery = () => Promise.all([peopleList.refresh(), faceList.refresh()]);

getElement("all-faces").onclick = () => openFaceList({});
getElement("unnamed-faces").onclick = () => openFaceList({ unnamed: true });
getElement("rename-person").onclick = () => renamePerson(faceFilter.person, (person) => openFaceList({ person }));
getElement("merge-person").onclick = () => mergePerson(faceFilter.person, (person) => openFaceList({ person }));
getElement("edit-metadata").onclick = () => editMetadata(faceFilter.person);
getElement("erase-person").onclick = () => erasePerson(faceFilter.person, () => openFaceList({}));
session.addEventListener("collection", () => {
  searchInput.value = "";
  peopleList.clear();
  peopleList.showFirstPage();
  setFaceFilter({});
});
getElement("name-group").onclick = () => nameGroup(faceFilter.group, (person) => openFaceList({ person }));
getElement("erase-image").onclick = () => eraseImage(faceFilter.image_id, () => openFaceList({}));
searchInput.oninput = peopleList.showFirstPage;
onSubmit(getElement("people-search"), async () => {
  await peopleList.showFirstPage();
  const rows = queryAll("li .person");
  if (rows.length === 1) rows[0].click();
});
