// DOM helpers. Strings are always inserted as text nodes and never parsed as HTML.

const MAX_CANVAS_SIDE_PX = 2048;

export const getElement = (id) => document.getElementById(id);

export const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

/** Create an HTML element. Falsy `children` are omitted. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const createButton = (label, onclick, properties) =>
  createElement("button", { type: "button", className: "small", onclick, ...properties }, label);

/** Replace the children of `parent`. Focus moves to the button at the same index, or else to the section's heading. */
export function replaceChildrenKeepingFocus(parent, children) {
  const focusedIndex = queryAll("button", parent).indexOf(document.activeElement);
  parent.replaceChildren(...children);
  if (focusedIndex < 0) return;
  const focusTarget = queryAll("button", parent)[focusedIndex] ?? parent.closest("section").querySelector("h2");
  focusTarget.focus();
}

/** Decode the image in `blob` and draw it on `canvas`. Throws without drawing if `signal` is aborted. */
export async function drawImage(canvas, blob, signal) {
  const bitmap = await createImageBitmap(blob);
  signal?.throwIfAborted();
  const scale = Math.min(1, MAX_CANVAS_SIDE_PX / Math.max(bitmap.width, bitmap.height));
  canvas.width = Math.ceil(bitmap.width * scale);
  canvas.height = Math.ceil(bitmap.height * scale);
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  bitmap.close();
}

/** Create a square canvas for the image that `blobPromise` resolves to. On failure its tooltip shows the error. */
export function createTile(blobPromise) {
  const canvas = createElement("canvas", { className: "tile" });
  blobPromise
    .then((blob) => drawImage(canvas, blob))
    .catch(({ message }) => {
      canvas.title = message;
    });
  return canvas;
}

export const clearCanvas = (canvas) => canvas.getContext("2d").reset();

/** Call `handler(fields, submitter)` when `form` is submitted. Further submissions are ignored until it settles. */
export function onSubmit(form, handler) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      await handler(form.elements, event.submitter);
    } finally {
      form.ariaBusy = null;
    }
  });
}

// Suppress the second click of a double click if it would repeat a button's action, or if the first click brought a
// different control under the pointer. Only the pagination buttons are meant to be clicked repeatedly.
let firstClickControl;
addEventListener(
  "click",
  (event) => {
    const control = event.target.closest("button, input, label");
    if (event.detail < 2) firstClickControl = control;
    else if (control !== firstClickControl || control?.matches(":not(.pagination) > button")) {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  },
  { capture: true },
);
