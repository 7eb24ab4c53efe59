// HTTP client for the service. Every path is relative to the page, so the page works under any URL prefix.

import { formatErrorDetail } from "./errors.js";
import { MAX_PHOTO_MB } from "./limits.js";

export const DEFAULT_COLLECTION = "default";
const COLLECTION_PATH_PATTERN = /^(identify|admin\/(faces|people|groups))/;

/** An error with a user-facing message. `code` and `detail` come from the service's response, if there was one. */
export class UserError extends Error {
  constructor(detail, code) {
    super(code ? formatErrorDetail(code, detail) : detail);
    this.code = code;
    this.detail = detail;
  }
}

/**
 * The authentication state. `key` is held only in memory, because other applications on the same origin (behind a
 * shared proxy, for example) can read browser storage. A "key" event is dispatched when a key is set. A "change" event
 * is dispatched when a key is set and whenever the gallery or the models change. `isAdmin` is true for any admin key,
 * and `isServiceAdmin` only for the service's. A "collection" event is dispatched when `collection` is selected, which
 * is null for the default collection or that of the key.
 */
export const session = Object.assign(new EventTarget(), {
  key: null,
  isAdmin: false,
  isServiceAdmin: false,
  collection: null,
});

export const dispatchChange = () => session.dispatchEvent(new Event("change"));

/**
 * Throw if `file` exceeds MAX_PHOTO_MB. A browser reads no error response until it has uploaded the complete file,
 * which is slow for a large file such as a video.
 */
export function checkImageSize(file) {
  if (file.size > MAX_PHOTO_MB << 20) throw new UserError(`the file is over ${MAX_PHOTO_MB} MB; choose a smaller one`);
}

/** Return the absolute URL of `path` under /v1, without credentials. Null and empty `query` values are omitted. */
export function buildUrl(path, query = {}) {
  const url = new URL(`v1/${path}`, location.href);
  url.username = "";
  url.password = "";
  const parameters = { ...query, ...(COLLECTION_PATH_PATTERN.test(path) && { collection: session.collection }) };
  url.search = new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== ""));
  return url.href;
}

/** Parse JSON `text`. An integer that a Number would round, such as an id in metadata, serialises to its source. */
export const parseJson = (text) =>
  JSON.parse(text, (name, value, { source }) =>
    /^-?\d{16,}$/.test(source) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );

/** Call `sendRequest` and return only the response body. */
export const callApi = async (...args) => (await sendRequest(...args)).data;

/**
 * Send a request and return {data, request}, where `data` is the parsed JSON or a Blob. `request` is an XMLHttpRequest,
 * because `fetch` does not report upload progress. Throws UserError on a network failure or an error status.
 */
export async function sendRequest(method, path, { query, json, body, key = session.key, onProgress, signal } = {}) {
  signal?.throwIfAborted();
  const request = new XMLHttpRequest();
  request.open(method, buildUrl(path, query));
  request.responseType = "blob";
  if (key) request.setRequestHeader("Authorization", `Bearer ${encodeHeaderValue(key)}`);
  if (json) request.setRequestHeader("Content-Type", "application/json");
  if (onProgress) request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
  signal?.addEventListener("abort", () => request.abort());
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(json ? JSON.stringify(json) : body);
  });
  const { status, statusText, response } = request;
  const data = response?.size && response.type.includes("json") ? parseJson(await response.text()) : response;
  signal?.throwIfAborted();
  if (!status) {
    const fileHint = body ? ", and that what you chose is a file that can be read" : "";
    throw new UserError(`the service did not answer; check that it is running${fileHint}`);
  }
  if (status < 400) return { data, request };
  const detail = data.detail ?? `the service, or a proxy in front of it, answered ${status} ${statusText}`;
  throw new UserError(detail.trim(), data.code);
}

/** Return a `catch` handler that yields null for an error whose code is in `codes`, and rethrows any other error. */
export const ignoreErrorCodes = (...codes) => (error) => {
  if (codes.includes(error.code)) return null;
  throw error;
};

/** Return the UTF-8 bytes of `text` as a string with one character per byte, as `setRequestHeader` requires. */
const encodeHeaderValue = (text) => String.fromCharCode(...new TextEncoder().encode(text));
