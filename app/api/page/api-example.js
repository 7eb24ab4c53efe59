// Displays the current request as a curl command, and its response as JSON.

import { applyCurrentOptions } from "./analysis.js";
import { buildUrl, session } from "./api.js";
import { createElement, getElement, queryAll } from "./dom.js";
import { renderSentence } from "./format.js";
import { showStatus } from "./notifications.js";

const MAX_INLINE_JSON_LENGTH = 60;

let displayedResult = null;

/** Quote `text` as one shell argument. Control characters are escaped, because a terminal interprets them on paste. */
function quoteShellArgument(text) {
  if (/^[\w@%+=:,./-]+$/.test(text)) return text;
  const escapeControl = (character) => `'$'\\${character.charCodeAt(0).toString(8)}''`;
  return `'${text.replaceAll("'", "'\\''").replace(/[\0-\x1f\x7f]/g, escapeControl)}'`;
}

/** Set `base64` on a `file` that exists only in the browser, so that its curl command can contain the image. */
export async function attachBase64(file) {
  return Object.assign(file, { base64: new Uint8Array(await file.arrayBuffer()).toBase64() });
}

const getKeyVariable = () => session.key && (session.isAdmin ? "FACESPACE_ADMIN_KEY" : "FACESPACE_API_KEY");

/**
 * Return the nodes of a command that posts `file` to `url`. A file with a `sourceUrl` or `base64` is not on disk, so it
 * is piped in. The command uses `--data-binary`, because `-F` treats commas, semicolons and quotes in a name as syntax.
 */
function renderCurlCommand({ name, sourceUrl, base64 }, url) {
  const header = session.key ? ` -H "Authorization: Bearer $${getKeyVariable()}"` : "";
  const buildCommand = (path) =>
    `curl${header} --data-binary ${quoteShellArgument(`@${path}`)} ${quoteShellArgument(url)}`;
  if (sourceUrl) return [`curl -sS ${quoteShellArgument(sourceUrl)} | ${buildCommand("-")}`];
  if (base64) return ["echo ", createElement("span", {}, base64), ` | base64 -d | ${buildCommand("-")}`];
  return [buildCommand(name === "-" ? "./-" : name)];
}

/** Serialise `value` as indented JSON, with short values and arrays of numbers on one line. */
function formatJson(value, indent = "") {
  if (value === null || typeof value !== "object" || JSON.isRawJSON(value)) return JSON.stringify(value);
  const isArray = Array.isArray(value);
  const [openBracket, closeBracket] = isArray ? "[]" : "{}";
  const entries = Object.entries(value).map(
    ([key, child]) => (isArray ? "" : `${JSON.stringify(key)}: `) + formatJson(child, `${indent}  `),
  );
  const line = entries.join(", ");
  if (line.length <= MAX_INLINE_JSON_LENGTH || typeof value[0] === "number") return openBracket + line + closeBracket;
  return `${openBracket}\n${indent}  ${entries.join(`,\n${indent}  `)}\n${indent}${closeBracket}`;
}

/** Return the child nodes of each code block, by element id. */
function renderCodeBlocks({ file, calls }) {
  const route = calls.identify ? getElement("route-select").value : "encode";
  const { query, response } = calls[route];
  return { curl: renderCurlCommand(file, buildUrl(route, query)), json: [formatJson(response)] };
}

export function showApiExample(result) {
  displayedResult = result;
  getElement("api-example").hidden = !result;
  if (!result) return;
  for (const [id, nodes] of Object.entries(renderCodeBlocks(result))) getElement(id).replaceChildren(...nodes);
  getElement("route-select").hidden = !result.calls.identify;
  getElement("curl-key").hidden = !session.key;
  getElement("curl-key").replaceChildren(...renderSentence(`set \`${getKeyVariable()}\` to your key first`));
}

getElement("route-select").onchange = () => showApiExample(displayedResult);

for (const copyButton of queryAll("[data-copy-source]")) {
  copyButton.onclick = async () => {
    const id = copyButton.dataset.copySource;
    const nodes = renderCodeBlocks(await applyCurrentOptions(displayedResult))[id];
    if (navigator.clipboard) await navigator.clipboard.writeText(createElement("pre", {}, ...nodes).textContent);
    else getSelection().selectAllChildren(getElement(id));
    showStatus(navigator.clipboard ? "Copied." : "Selected, ready to copy: a page may copy only over HTTPS.");
  };
}
