// Plots a model's eigenvalue spectrum. Coordinates are percentages, so the font size does not depend on the width.

import { createElement, createSvgElement, getElement } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";

const DECADE_COUNT = 5; // The logarithmic y axis spans variance ratios from 1 down to 1e-5.
const TICK_INTERVAL_COUNT = 4;

const toCssPercent = (fraction) => `${100 * fraction}%`;

/** Map `varianceRatio` to a y coordinate from 0 (top) to 1 (bottom). */
const computeY = (varianceRatio) => Math.min(-Math.log10(varianceRatio) / DECADE_COUNT, 1);

function createGridLine(decade) {
  const y = toCssPercent(decade / DECADE_COUNT);
  const labelText = `${Number((100 / 10 ** decade).toPrecision(1))}%`;
  const label = createSvgElement("text", { x: -8, y, class: "y-label" }, labelText);
  return createSvgElement("g", {}, createSvgElement("line", { x1: 0, x2: "100%", y1: y, y2: y }), label);
}

function createTickLabels(componentCount) {
  const ticks = Array.from({ length: TICK_INTERVAL_COUNT + 1 }, (_, index) =>
    Math.max(1, Math.round((componentCount * index) / TICK_INTERVAL_COUNT)),
  );
  return [...new Set(ticks)].map((tick) =>
    createSvgElement("text", { x: toCssPercent((tick - 0.5) / componentCount), y: "100%", dy: 18 }, `${tick}`),
  );
}

export function drawSpectrum({ variances, total_variance }) {
  const varianceRatios = variances.map((variance) => variance / total_variance);
  const componentCount = varianceRatios.length;
  const pathSegments = varianceRatios.map((ratio) => `V${computeY(ratio)}h1`).join("");
  const outline = createSvgElement("path", { d: `M0 1${pathSegments}V1` });
  const bars = createSvgElement("svg", { viewBox: `0 0 ${componentCount} 1`, preserveAspectRatio: "none" }, outline);
  const chart = createSvgElement(
    "svg",
    { role: "img", "aria-label": "Each eigenface’s share of the variance, on a logarithmic scale" },
    ...Array.from({ length: DECADE_COUNT + 1 }, (_, decade) => createGridLine(decade)),
    bars,
    ...createTickLabels(componentCount),
  );
  const caption = createElement("figcaption");
  const updateCaption = (count) => {
    const explained = formatPercent(varianceRatios.slice(0, count).reduce((sum, ratio) => sum + ratio));
    caption.textContent = `Spectrum: ${explained} of the variance lies in the first ${formatCount(count, "eigenface")}`;
  };
  chart.onpointermove = ({ clientX }) => {
    const { left, width } = chart.getBoundingClientRect();
    updateCaption(Math.min(Math.max(Math.ceil((componentCount * (clientX - left)) / width), 1), componentCount));
  };
  chart.onpointerleave = () => updateCaption(componentCount);
  updateCaption(componentCount);
  getElement("spectrum").replaceChildren(createElement("div", { className: "plot" }, chart), caption);
}
