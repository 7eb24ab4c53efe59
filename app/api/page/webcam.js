// Captures webcam frames and submits them for face detection, one at a time.

import { UserError } from "./api.js";
import { attachBase64 } from "./api-example.js";
import { sleep } from "./concurrency.js";
import { createElement, getElement } from "./dom.js";
import { openImage, showWebcamFrame } from "./photo-view.js";

const MIN_FRAME_INTERVAL_MS = 66;
const CAMERA_ERROR_MESSAGES = {
  NotAllowedError: "the browser may not use the webcam; allow it in this site’s settings",
  NotFoundError: "no webcam was found; choose a photo instead",
  NotReadableError: "the webcam cannot be started; close any other program that is using it",
};

const video = getElement("video");
const canvas = createElement("canvas");
let captureController = null; // An AbortController while the webcam is starting or running, and null otherwise.

export const stopWebcam = () => captureController?.abort();

async function openCamera() {
  if (!navigator.mediaDevices) throw new UserError("browsers allow the webcam only on `localhost` or over HTTPS");
  try {
    return await navigator.mediaDevices.getUserMedia({ video: { facingMode: "user" } });
  } catch (error) {
    throw new UserError(CAMERA_ERROR_MESSAGES[error.name] ?? `the webcam cannot be started: ${error.message}`);
  }
}

async function captureFrame() {
  canvas.width = video.videoWidth;
  canvas.height = video.videoHeight;
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.9));
  return attachBase64(new File([blob], "frame.jpg"));
}

/**
 * Submit frames until `signal` is aborted or `stream` ends. The last frame then becomes the current image, unless
 * another image has been opened.
 */
async function runCaptureLoop(stream, signal) {
  let frame;
  video.srcObject = stream;
  await video.play();
  signal.onabort = () => frame && openImage(frame);
  while (stream.active && !signal.aborted) {
    frame = await captureFrame();
    if (!signal.aborted) await Promise.all([showWebcamFrame(frame), sleep(MIN_FRAME_INTERVAL_MS)]);
    await new Promise(requestAnimationFrame); // This pauses the loop while the tab is hidden.
  }
}

getElement("webcam").onclick = async ({ target }) => {
  if (captureController) return stopWebcam();
  let stream;
  captureController = new AbortController();
  const releaseCamera = () => stream?.getTracks().forEach((track) => track.stop());
  captureController.signal.addEventListener("abort", releaseCamera);
  target.textContent = "Stop on this frame";
  try {
    stream = await openCamera();
    if (!captureController.signal.aborted) await runCaptureLoop(stream, captureController.signal);
  } finally {
    stopWebcam();
    releaseCamera();
    captureController = null;
    target.textContent = "Use the webcam";
  }
};
