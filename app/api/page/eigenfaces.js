// Displays the mean face, eigenvalue spectrum and eigenfaces of one model version.

import { callApi } from "./api.js";
import { abortPreviousCall } from "./concurrency.js";
import { createElement, createTile, drawImage, getElement } from "./dom.js";
import { createPagedList } from "./pagination.js";
import { drawSpectrum } from "./spectrum.js";

const PAGE_SIZE = 16;

let displayedVersion;

const eigenfaceList = createPagedList(getElement("eigenfaces"), {
  className: "tiles",
  loadPage(startIndex = 0) {
    const endIndex = Math.min(startIndex + PAGE_SIZE, displayedVersion.components);
    const items = Array.from({ length: endIndex - startIndex }, (_, offset) => startIndex + offset);
    return { items, next: endIndex < displayedVersion.components ? endIndex : null };
  },
  renderItem(index) {
    const canvas = createTile(callApi("GET", `admin/models/${displayedVersion.id}/eigenfaces/${index}`));
    return createElement("figure", {}, canvas, createElement("figcaption", {}, `${index + 1}`));
  },
});

export const showModel = abortPreviousCall(async (signal, version) => {
  if (version.id !== displayedVersion?.id) {
    const fetchResource = (name) => callApi("GET", `admin/models/${version.id}/${name}`, { signal });
    const [meanFace, spectrum] = await Promise.all([fetchResource("mean"), fetchResource("spectrum")]);
    displayedVersion = version;
    drawSpectrum(spectrum);
    drawImage(getElement("mean-face"), meanFace);
    eigenfaceList.showFirstPage();
  }
  const titlePrefix = version.active ? "Active model " : "Inactive model ";
  getElement("model-title").replaceChildren(titlePrefix, createElement("code", {}, version.id));
});
