// Opens an image from the file picker, drag and drop, the clipboard or the bundled sample.

import { buildUrl, UserError } from "./api.js";
import { attachBase64 } from "./api-example.js";
import { abortPreviousCall } from "./concurrency.js";
import { getElement } from "./dom.js";
import { clearError, showError } from "./notifications.js";
import { openImage } from "./photo-view.js";
import { stopWebcam } from "./webcam.js";

const CLIPBOARD_BITMAP_NAME = "image.png"; // The name that browsers give to pasted pixels, such as a screenshot.

const openFile = abortPreviousCall(async (signal, fileOrPromise) => {
  const file = await fileOrPromise;
  signal.throwIfAborted();
  clearError();
  stopWebcam();
  location.hash = "photo";
  openImage(file);
});

async function fetchSampleImage() {
  const sourceUrl = buildUrl("../page/sample.jpg");
  const response = await fetch(sourceUrl).catch(() => null);
  if (!response?.ok) throw new UserError("the sample did not arrive; check that the service is running");
  return Object.assign(new File([await response.blob()], "sample.jpg"), { sourceUrl });
}

/**
 * Handle the drag event `eventType`, except for files over a file input and text over any input, which the browser
 * handles. The default action of any other drop would navigate away from the page.
 */
function addDragListener(eventType, handler) {
  addEventListener(eventType, (event) => {
    const nativeTargetSelector = event.dataTransfer.types.includes("Files") ? "[type=file]" : "input";
    const shouldHandle = !event.target.matches?.(nativeTargetSelector);
    document.body.classList.toggle("drag-over", shouldHandle && eventType === "dragover");
    if (!shouldHandle) return;
    event.preventDefault();
    handler?.(event.dataTransfer);
  });
}

addDragListener("dragover");
addDragListener("dragleave");
addDragListener("drop", ({ files: [file] }) => {
  if (file) openFile(file);
  else showError("that was a link or text, not a file; save the photo first, or copy it and paste it here");
});

addEventListener("paste", ({ clipboardData, target }) => {
  const [file] = clipboardData.files;
  if (file && !target.matches?.("input")) openFile(file.name === CLIPBOARD_BITMAP_NAME ? attachBase64(file) : file);
});

getElement("sample").onclick = () => openFile(fetchSampleImage());
getElement("choose-file").onclick = () => getElement("file-input").click();
getElement("file-input").onchange = ({ target }) => {
  if (target.files.length) openFile(target.files[0]);
  target.value = ""; // Reset the input, so that selecting the same file again fires "change".
};
