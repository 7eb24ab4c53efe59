// Displays the selected face: its attributes, its aligned crop and its reconstruction.

import { callApi, session } from "./api.js";
import { abortPreviousCall, coalesceCalls } from "./concurrency.js";
import { clearCanvas, createElement, createTile, drawImage, getElement } from "./dom.js";
import { downloadCrop, fetchCrop } from "./downloads.js";
import { enrolFace, reportEnrolment } from "./enrol.js";
import { formatPercent, quoteName } from "./format.js";
import { clearError } from "./notifications.js";
import { drawFaces } from "./overlay.js";
import { promptForName } from "./person-picker.js";

const QUALITY_ISSUE_LABELS = {
  turned: "turned away",
  covered: "partly covered",
  dark: "too dark",
  bright: "too bright",
  cut_off: "cut off by the photo’s edge",
  doubtful: "perhaps not a face",
  eyes_closed: "shown with closed eyes",
};

const slider = getElement("component-slider");
const faceSelect = getElement("face-select");
let displayedResult = null;
let selectedIndex = 0;
// Stored apart from the slider, so that the value survives a model whose lower maximum clamps the slider.
let requestedComponentCount = slider.valueAsNumber;
let updateReconstruction;

export function showFaces(result) {
  const faces = result?.faces ?? [];
  const isSameSource = result?.file === displayedResult?.file || (displayedResult?.isLive && result?.isLive);
  const previousFace = displayedResult?.faces[selectedIndex];
  const faceIndex = isSameSource && previousFace ? findNearestFaceIndex(faces, previousFace) : 0;
  displayedResult = result;
  if (faceSelect.length !== faces.length) {
    faceSelect.replaceChildren(...faces.map((_, index) => new Option(`Face ${index + 1} of ${faces.length}`)));
  }
  faceSelect.hidden = faces.length < 2;
  // The panel stays visible for the webcam, to avoid a layout shift on every frame without a face.
  getElement("face-details").hidden = !faces.length && !result?.isLive;
  return selectFace(faceIndex);
}

/** Return the index of the face nearest to (x, y). Indices change with the search options and between frames. */
function findNearestFaceIndex(faces, { x, y }) {
  const distances = faces.map((face) => Math.hypot(face.x - x, face.y - y));
  return Math.max(distances.indexOf(Math.min(...distances)), 0);
}

const selectFace = abortPreviousCall(async (signal, index) => {
  if (!displayedResult) return;
  const { file, searchOptions, model, faces, isLive } = displayedResult;
  const face = faces[index];
  selectedIndex = index;
  faceSelect.selectedIndex = index;
  drawFaces(displayedResult, index, selectFace);
  getElement("face-details").classList.toggle("no-face", !face);
  if (!face) return;
  if (!isLive) [getElement("aligned-crop"), getElement("reconstruction")].forEach(clearCanvas);
  showAttributes(face);
  slider.max = face.coefficients.length;
  slider.value = requestedComponentCount;
  updateReconstruction = coalesceCalls(async () => {
    getElement("component-count").textContent = `${slider.value} of ${slider.max}`;
    const json = { model, coefficients: face.coefficients.slice(0, slider.valueAsNumber) };
    await drawImage(getElement("reconstruction"), await callApi("POST", "decode", { json, signal }), signal);
  });
  const updateAlignedCrop = async () => {
    const query = { ...searchOptions, model, face: index };
    await drawImage(getElement("aligned-crop"), await callApi("POST", "align", { query, body: file, signal }), signal);
  };
  await Promise.all([updateAlignedCrop(), updateReconstruction()]);
});

function showAttributes(face) {
  const { x, y, scale, angle, yaw, pitch, confidence, quality, person, similarity, threshold, candidates } = face;
  const attributes = {
    Centre: `${Math.round(x)}, ${Math.round(y)}`,
    Size: `${Math.round(scale)} px`,
    Confidence: formatPercent(confidence),
    Roll: `${angle.toFixed(1)}°`,
    Yaw: `${Math.round(yaw)}°`,
    ...(pitch !== null && { Pitch: `${Math.round(pitch)}°` }),
  };
  const renderAttribute = ([name, value]) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value));
  getElement("face-title").textContent = person ?? (person === null ? "Unknown face" : "Face");
  getElement("face-attributes").replaceChildren(...Object.entries(attributes).map(renderAttribute));

  const matchLabel = person
    ? "Similarity"
    : candidates?.[0] && `The nearest person is ${quoteName(candidates[0].person)}, at`;
  getElement("match").hidden = !matchLabel;
  if (matchLabel) {
    getElement("match").textContent = `${matchLabel} ${similarity.toFixed(2)}; a name needs ${threshold.toFixed(2)}.`;
  }

  const issueLabels = quality.flaws.map((issue) => QUALITY_ISSUE_LABELS[issue] ?? issue);
  const issueList = new Intl.ListFormat("en").format(issueLabels);
  getElement("quality-issues").hidden = quality.good;
  getElement("quality-issues").textContent = `It is ${issueList}, so it may not encode well.`;
  getElement("enrol-face").hidden = !session.isAdmin;
}

faceSelect.onchange = ({ target }) => selectFace(target.selectedIndex);

slider.oninput = () => {
  requestedComponentCount = slider.valueAsNumber;
  clearError();
  updateReconstruction();
};

getElement("save-face").onclick = () => downloadCrop(displayedResult, selectedIndex);

getElement("enrol-face").onclick = async () => {
  // Capture the current state, because new webcam frames replace it while the dialog is open.
  const { file, searchOptions, faces } = displayedResult;
  const faceIndex = selectedIndex;
  const content = [createTile(fetchCrop(displayedResult, faceIndex))];
  const response = await promptForName(
    { title: "Enrol this face", content, label: "Enrol", initialName: faces[faceIndex].person },
    (person) => enrolFace(file, person, { ...searchOptions, face: faceIndex }),
  );
  if (!response) return;
  const messagePrefix = response.outcome === "enrolled" ? "Enrolled" : "This face was enrolled before as";
  await reportEnrolment(`${messagePrefix} ${quoteName(response.person)}.`, response.person);
};
