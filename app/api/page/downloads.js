// Downloads face crops and the annotated or redacted version of the displayed image.

import { applyCurrentOptions } from "./analysis.js";
import { callApi } from "./api.js";
import { ignoreDuplicateCalls, sleep } from "./concurrency.js";
import { createElement, getElement } from "./dom.js";
import { runWithProgress } from "./jobs.js";
import { editRedaction } from "./redaction-editor.js";

const DOWNLOAD_INTERVAL_MS = 150; // Chromium drops downloads above 10 per second.
const OBJECT_URL_LIFETIME_MS = 60_000;

function downloadBlob(blob, sourceFile, suffix) {
  const href = URL.createObjectURL(blob);
  const stem = sourceFile.name.replace(/\.[^.]*$/, "");
  createElement("a", { href, download: `${stem}-${suffix}.jpg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
}

export const fetchCrop = ({ file, searchOptions, model }, faceIndex) =>
  callApi("POST", "crop", { query: { ...searchOptions, model, face: faceIndex }, body: file });

export async function downloadCrop(result, faceIndex) {
  downloadBlob(await fetchCrop(result, faceIndex), result.file, `face-${faceIndex + 1}`);
}

async function downloadAllCrops(result) {
  let isCancelled = false;
  const task = async (setProgress) => {
    for (let faceIndex = 0; faceIndex < result.faces.length && !isCancelled; faceIndex++) {
      setProgress(faceIndex / result.faces.length);
      await downloadCrop(result, faceIndex);
      await sleep(DOWNLOAD_INTERVAL_MS);
    }
  };
  await runWithProgress("Saving the faces", task, () => {
    isCancelled = true;
  });
}

async function downloadAnnotatedImage({ file, searchOptions, landmarkOptions, model }) {
  const query = { ...searchOptions, ...landmarkOptions, model };
  const task = () => callApi("POST", "annotate", { query, body: file });
  downloadBlob(await runWithProgress("Drawing", task), file, "annotated");
}

async function downloadRedactedImage(result) {
  const redactedFile = await editRedaction(result);
  if (redactedFile) downloadBlob(redactedFile, result.file, "redacted");
}

export function updateDownloadButtons(result) {
  getElement("downloads").hidden = !result;
  getElement("save-crops").hidden = !(result?.faces.length > 1);
  const downloadsByButtonId = {
    "save-crops": downloadAllCrops,
    "save-annotated": downloadAnnotatedImage,
    "save-redacted": downloadRedactedImage,
  };
  for (const [id, download] of Object.entries(downloadsByButtonId)) {
    const startDownload = ignoreDuplicateCalls(async () => download(await applyCurrentOptions(result)));
    getElement(id).onclick = () => startDownload();
  }
}
