// Entry point: loads the modules and shows the view that the URL fragment selects.

import { session } from "./api.js";
import { showCollections } from "./collections.js";
import { queryAll } from "./dom.js";
import "./enrol.js";
import { showGallery } from "./gallery.js";
import { showGroups } from "./groups.js";
import { showImports } from "./zip-import.js";
import "./image-input.js";
import "./auth.js";
import "./training.js";
import { refreshPhotoView } from "./photo-view.js";
import { showVersions } from "./versions.js";
import { stopWebcam } from "./webcam.js";

const VIEW_RENDERERS = {
  photo: refreshPhotoView,
  gallery: () => Promise.all([showGallery(), showGroups(), showImports()]),
  model: showVersions,
  collections: showCollections,
};

async function showView() {
  const requestedView = Object.keys(VIEW_RENDERERS).find((name) => location.hash === `#${name}`) ?? "photo";
  const isUnlocked = requestedView === "gallery" ? session.isAdmin : session.isServiceAdmin;
  const visibleView = requestedView === "photo" || isUnlocked ? requestedView : "locked";
  for (const link of queryAll("nav a")) link.ariaCurrent = link.hash === `#${requestedView}` ? "page" : null;
  for (const view of queryAll(".view")) view.hidden = view.id !== `${visibleView}-view`;
  if (requestedView !== "photo") stopWebcam();
  await VIEW_RENDERERS[visibleView]?.();
}

addEventListener("hashchange", showView);
session.addEventListener("change", showView);
showView();
