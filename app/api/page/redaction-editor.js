// A dialog that previews the redacted image, and lets the user hide, reveal and add regions before it is saved.

import { callApi } from "./api.js";
import { abortPreviousCall } from "./concurrency.js";
import { showDialog } from "./dialogs.js";
import { createElement, drawImage } from "./dom.js";
import { formatCount } from "./format.js";
import { runWithProgress } from "./jobs.js";
import { REDACT_CONFIDENCE } from "./limits.js";

const STYLE_LABELS = { pixelate: "Pixelate", blur: "Blur", fill: "Black" };
const MIN_DRAG_PX = 6; // A shorter pointer movement is a click.
const DEFAULT_SIDE_RATIO = 0.08; // The side of a region added by a click, relative to the image's longer side.

const getArea = ({ width, height }) => width * height;

/** Return the regions that `redact` detects. A search option is forwarded only if it makes `redact` hide more. */
async function fetchRegions({ file, model, searchOptions: { min_confidence } }) {
  const query = { model, format: "json", min_confidence: min_confidence < REDACT_CONFIDENCE ? min_confidence : null };
  const { regions } = await callApi("POST", "redact", { query, body: file });
  return regions.map((region) => ({ ...region, isHidden: true }));
}

/** Return `file` with exactly `regions` redacted. They are sent in the body, because a URL's length is limited. */
function fetchRedactedImage({ file, model }, regions, style, signal) {
  const body = new FormData();
  body.append("image", file);
  for (const { x, y, width, height } of regions) body.append("region", [x, y, width, height].join());
  return callApi("POST", "redact", { query: { model, style, detect: false }, body, signal });
}

function positionElement(element, { x, y, width, height }, image) {
  Object.assign(element.style, {
    left: `${(100 * x) / image.width}%`,
    top: `${(100 * y) / image.height}%`,
    width: `${(100 * width) / image.width}%`,
    height: `${(100 * height) / image.height}%`,
  });
}

/**
 * Call `onAdd(rectangle)`, in pixels of `image`, for a drag anywhere on `frame` and for a click outside its buttons.
 * A click adds a square of `side` pixels.
 */
function listenForNewRegions(frame, image, side, onAdd) {
  const outline = createElement("div", { className: "selection", hidden: true });
  frame.append(outline);
  let startEvent = null;
  const toImagePoint = ({ clientX, clientY }) => {
    const { left, top, width, height } = frame.getBoundingClientRect();
    return { x: ((clientX - left) * image.width) / width, y: ((clientY - top) * image.height) / height };
  };
  const toRectangle = (first, second) => {
    const clipSpan = (axis, length) => {
      const start = Math.min(Math.max(Math.floor(Math.min(first[axis], second[axis])), 0), length - 1);
      return [start, Math.max(Math.min(Math.ceil(Math.max(first[axis], second[axis])), length) - start, 1)];
    };
    const [x, width] = clipSpan("x", image.width);
    const [y, height] = clipSpan("y", image.height);
    return { x, y, width, height };
  };
  const getDraggedRectangle = (event) => toRectangle(toImagePoint(startEvent), toImagePoint(event));
  const endGesture = () => {
    startEvent = null;
    outline.hidden = true;
  };
  frame.onpointerdown = (event) => {
    if (event.button === 0) startEvent = event;
  };
  frame.onpointermove = (event) => {
    if (!event.buttons) endGesture();
    if (!startEvent) return;
    const distance = Math.hypot(event.clientX - startEvent.clientX, event.clientY - startEvent.clientY);
    if (outline.hidden && distance < MIN_DRAG_PX) return;
    frame.setPointerCapture(event.pointerId); // This also prevents a click on the button where the drag began.
    outline.hidden = false;
    positionElement(outline, getDraggedRectangle(event), image);
  };
  frame.onpointerup = (event) => {
    if (!outline.hidden) {
      onAdd(getDraggedRectangle(event));
    } else if (startEvent && !startEvent.target.closest("button")) {
      const { x, y } = toImagePoint(event);
      onAdd(toRectangle({ x: x - side / 2, y: y - side / 2 }, { x: x + side / 2, y: y + side / 2 }));
    }
    endGesture();
  };
  frame.onpointercancel = endGesture;
}

/** Show the editor for the image of `result`. Resolves to the redacted file, or to null if it is cancelled. */
export async function editRedaction(result) {
  const { image, faces } = result;
  const regions = await runWithProgress("Looking for faces to hide", () => fetchRegions(result));
  const canvas = createElement("canvas", { role: "img", ariaLabel: "The photo as it will be saved" });
  const frame = createElement("div", { className: "redaction-frame" }, canvas);
  frame.style.setProperty("--aspect-ratio", image.width / image.height);
  const summary = createElement("p", { className: "muted", role: "status" });
  const styleOptions = Object.entries(STYLE_LABELS).map(([value, label]) => createElement("option", { value }, label));
  const styleSelect = createElement("select", { ariaLabel: "How to hide" }, ...styleOptions);

  let previewFile = null; // The file on the canvas, or null if that is not the result of the current regions and style.
  const updatePreview = abortPreviousCall(async (signal) => {
    previewFile = null;
    frame.ariaBusy = "true";
    summary.textContent = "Updating…";
    const hiddenRegions = regions.filter(({ isHidden }) => isHidden);
    const file = await fetchRedactedImage(result, hiddenRegions, styleSelect.value, signal);
    await drawImage(canvas, file, signal);
    previewFile = file;
    frame.ariaBusy = "false";
    summary.textContent = `${formatCount(hiddenRegions.length, "region")} hidden`;
  });
  let pendingUpdate;
  const startUpdate = () => {
    pendingUpdate = updatePreview().catch(({ message }) => {
      summary.textContent = `The preview is out of date: ${message}`;
    });
  };

  const addButton = (region, index) => {
    const properties = { type: "button", ariaLabel: `Hide region ${index + 1}`, ariaPressed: "true" };
    const button = createElement("button", properties);
    positionElement(button, region, image);
    // A smaller region is stacked above a larger one, so that each can be clicked.
    button.style.zIndex = Math.round(1e6 * (1 - Math.sqrt(getArea(region) / getArea(image))));
    button.onclick = () => {
      region.isHidden = !region.isHidden;
      button.ariaPressed = String(region.isHidden);
      startUpdate();
    };
    frame.append(button);
  };
  regions.forEach(addButton);
  const medianFace = faces.toSorted((first, second) => first.scale - second.scale)[faces.length >> 1];
  const side = medianFace ? 1.5 * medianFace.scale : DEFAULT_SIDE_RATIO * Math.max(image.width, image.height);
  listenForNewRegions(frame, image, side, (rectangle) => {
    regions.push({ ...rectangle, isHidden: true });
    addButton(regions.at(-1), regions.length - 1);
    startUpdate();
  });
  styleSelect.onchange = startUpdate;
  startUpdate();

  const getPreviewFile = async () => {
    await pendingUpdate;
    if (!previewFile) await updatePreview(); // This retries a failed update, and the dialog shows its error.
    return previewFile;
  };
  const instructions = "Click a region to reveal or hide it. Click or drag over a face that was missed.";
  const controls = createElement("div", { className: "row heading" }, summary, styleSelect);
  const saveAction = { label: "Save", className: "primary", handler: getPreviewFile };
  return showDialog("Check before you save", [instructions, frame, controls], saveAction);
}
