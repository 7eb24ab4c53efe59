// Draws each face's rotated square, landmarks, number and name over the image.

import { createElement, createSvgElement, getElement, queryAll } from "./dom.js";

const MAX_COVERED_FRACTION = 0.1; // The largest fraction of a face's area that a label may cover.

function createFaceShape({ x, y, scale, angle, landmarks, dense_landmarks = [] }, image, isSelected, onSelect) {
  const halfSide = scale / 2;
  const transform = `translate(${x} ${y}) rotate(${-angle})`; // `angle` is anticlockwise, and SVG rotates clockwise.
  const square = { x: -halfSide, y: -halfSide, width: scale, height: scale, transform };
  const namedPoints = Object.values(landmarks).filter(Boolean); // A model may have no mouth corners.
  const group = createSvgElement(
    "g",
    { class: isSelected ? "selected" : "" },
    createSvgElement("rect", { class: "outline", ...square }),
    createSvgElement("rect", { class: "square", ...square }),
    createSvgElement("path", { class: "top-edge", d: `M${-halfSide} ${-halfSide}h${scale}`, transform }),
    ...dense_landmarks.map(([cx, cy]) => createSvgElement("circle", { class: "dense", cx, cy, r: scale / 130 })),
    ...namedPoints.map((point) => createSvgElement("circle", { cx: point.x, cy: point.y, r: scale / 45 })),
  );
  group.style.setProperty("--face-size", `${(100 * scale) / image.width}cqw`);
  group.onpointerdown = onSelect; // "click" does not fire if a webcam frame replaces the element before "pointerup".
  return group;
}

function createFaceLabel({ person, box }, faceNumber, image) {
  const numberElement = faceNumber && createElement("b", {}, `${faceNumber}`);
  const nameElement = person && createElement("bdi", {}, person);
  const label = createElement("span", {}, numberElement, nameElement);
  label.style.left = `${(100 * (box.x + box.width / 2)) / image.width}%`;
  label.style.top = `min(${(100 * (box.y + box.height)) / image.height}%, 100% - 1.5rem)`;
  return label;
}

function coversFace(labelRect, faceRect) {
  const width = Math.min(labelRect.right, faceRect.right) - Math.max(labelRect.left, faceRect.left);
  const height = Math.min(labelRect.bottom, faceRect.bottom) - Math.max(labelRect.top, faceRect.top);
  return width > 0 && width * height > MAX_COVERED_FRACTION * faceRect.width * faceRect.height;
}

/** Hide each label that covers a face at the current display size. */
function hideCoveringLabels() {
  const getRect = (element) => element.getBoundingClientRect().toJSON();
  const faceRects = queryAll("#overlay .square").map(getRect);
  const labels = queryAll("#labels span");
  // All rectangles are read before any style is written, so that the layout is computed once.
  for (const [index, labelRect] of labels.map(getRect).entries()) {
    labels[index].style.visibility = faceRects.some((faceRect) => coversFace(labelRect, faceRect)) ? "hidden" : "";
  }
}

/** Draw `faces` with the one at `selectedIndex` highlighted. `onSelect` receives the index of a clicked face. */
export function drawFaces({ image, faces }, selectedIndex, onSelect) {
  const shapes = faces.map((face, index) =>
    createFaceShape(face, image, index === selectedIndex, () => onSelect(index)),
  );
  const labels = faces.map((face, index) => createFaceLabel(face, faces.length > 1 && index + 1, image));
  getElement("image-frame").style.setProperty("--aspect-ratio", image.width / image.height);
  getElement("overlay").setAttribute("viewBox", `0 0 ${image.width} ${image.height}`);
  getElement("overlay").replaceChildren(...shapes);
  getElement("labels").replaceChildren(...labels);
  hideCoveringLabels();
}

new ResizeObserver(hideCoveringLabels).observe(getElement("image-frame"));
