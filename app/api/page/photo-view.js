// The Photo view: sends the current image to the service and displays the detected faces.

import { analyseImage } from "./analysis.js";
import { callApi, session } from "./api.js";
import { showApiExample } from "./api-example.js";
import { abortPreviousCall } from "./concurrency.js";
import { drawImage, getElement } from "./dom.js";
import { updateDownloadButtons } from "./downloads.js";
import { showFaces } from "./face-details.js";
import { formatCount } from "./format.js";
import { SEARCH } from "./limits.js";
import { clearError } from "./notifications.js";

// Errors that a key or other search options can resolve. After any other error, a new image is discarded.
const RECOVERABLE_ERROR_CODES = ["unauthorized", "search_too_large"];

let currentInput = null; // The image to display, as {file, isLive}. `isLive` is true for a webcam frame.
let submittedInput = null; // The value of `currentInput` at the time of the last request.
let displayedResult = null;
let drawnFile = null; // The file that is drawn on the canvas.
let isSearchTooLarge = false; // Whether the last request failed with "search_too_large".

export function openImage(file) {
  currentInput = { file, isLive: false };
  return refreshPhotoView();
}

export function showWebcamFrame(file) {
  currentInput = { file, isLive: true };
  return refreshPhotoView();
}

/** Process `currentInput`, unless it has already been submitted. */
export function refreshPhotoView() {
  if (!currentInput || currentInput === submittedInput) return;
  submittedInput = currentInput;
  return processInput(currentInput);
}

const processInput = abortPreviousCall(async (signal, { file, isLive }) => {
  const isNewSource = isLive ? !displayedResult?.isLive : file !== displayedResult?.file || displayedResult.isLive;
  getElement("summary").ariaLive = isLive ? "off" : null;
  getElement("summary").ariaBusy = !isLive;
  setLoading(isNewSource);
  isSearchTooLarge = false;
  let result;
  try {
    result = await analyseImage(file, isLive, signal);
    if (!isLive) await drawDecodedImage(file, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (isNewSource || isLive) showResult(null);
    getElement("summary").ariaBusy = false;
    if (isNewSource && !RECOVERABLE_ERROR_CODES.includes(error.code)) currentInput = null;
    isSearchTooLarge = error.code === "search_too_large";
    if (isSearchTooLarge) getElement("options").open = true;
    throw error;
  }
  if (isNewSource) clearError();
  await showResult(result);
});

/** Disable the controls that act on the previous image while `isLoading` is true. */
function setLoading(isLoading) {
  for (const id of ["preview", "downloads", "face-details", "api-example"]) getElement(id).inert = isLoading;
}

/**
 * Draw `file` as the service decodes it, by calling `annotate` with a `min_face` so large that no face is drawn.
 * Browsers apply the EXIF orientation for only some formats, and may be unable to decode HEIC and TIFF.
 */
async function drawDecodedImage(file, signal) {
  if (file === drawnFile) return;
  const query = { min_face: SEARCH.min_face.maximum };
  await drawImage(getElement("image-canvas"), await callApi("POST", "annotate", { query, body: file, signal }), signal);
  drawnFile = file;
}

function showResult(result) {
  displayedResult = result;
  setLoading(false);
  getElement("welcome").hidden = Boolean(result);
  getElement("image-frame").hidden = !result;
  getElement("image-canvas").hidden = result?.isLive;
  getElement("video").hidden = !result?.isLive;
  getElement("summary").ariaBusy = false;
  getElement("summary").textContent = result ? formatSummary(result) : "";
  updateDownloadButtons(result);
  showApiExample(result);
  return showFaces(result);
}

function formatSummary({ faces, image, isLive }) {
  const pageNote = image.pages > 1 ? ` on page 1 of ${image.pages}` : "";
  if (faces.length) return `${formatCount(faces.length, "face")} in ${image.width} × ${image.height} pixels${pageNote}`;
  if (isLive) return "No face in view";
  return `No face found${pageNote}. If there is a small or faint one, try the search options.`;
}

/** Replace `currentInput` with a copy, so that the next `refreshPhotoView` submits it again. */
function invalidateResult() {
  currentInput &&= { ...currentInput };
}

session.addEventListener("change", () => isSearchTooLarge || invalidateResult());
getElement("search-form").onchange = () => {
  clearError();
  invalidateResult();
  refreshPhotoView();
};
