// A scatter plot whose points are labelled links.

import { computeTicks, useElementWidth } from "./axis.js";
import { formatCompact, truncateText } from "./format.js";
import { h, useState } from "./vendor.js";

const PLOT = { left: 46, top: 12, bottom: 184, height: 226 };
/** With more points, a point shows its label only below the plot, while it is hovered or focused. */
const MAX_LABELLED_POINTS = 40;

/** @param {ScatterPlot} plot */
export function Scatter(plot) {
  const { ref, width } = useElementWidth();
  const [description, setDescription] = useState("");
  const content = plot.points.length
    ? width > 0 && renderPlot(plot, width, setDescription)
    : h("p", { class: "empty" }, "No data.");
  return h(
    "figure",
    { ref, class: "scatter" },
    h("figcaption", null, plot.title),
    content,
    h("p", { class: "hint" }, description || "\u00a0"),
  );
}

/** @param {ScatterPlot} plot @param {number} width @param {(description: string) => void} setDescription */
function renderPlot(plot, width, setDescription) {
  const { points } = plot;
  const { getX, ticks } = createXAxis(plot, width);
  const [low, high] = padRange(points.map(({ y }) => y));
  const getY = (/** @type {number} */ y) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (y - low)) / (high - low);
  const isLabelled = points.length <= MAX_LABELLED_POINTS && points.every((point) => point.label);
  const radius = isLabelled ? 10 : 5;
  const positions = points.map(({ x, y }) => /** @type {Pair} */ ([getX(x), getY(y)]));
  const separated =
    isLabelled && (plot.categories || ticks.isDiscrete) ? separatePoints(positions, 2 * radius) : positions;
  const renderPoint = (/** @type {ScatterPoint} */ { label, description, href }, /** @type {number} */ index) => {
    const [x, y] = separated[index];
    const showDescription = () => setDescription(description);
    const events = { onPointerEnter: showDescription, onFocusIn: showDescription };
    return h(
      "a",
      { key: href ?? description, class: "point", href, "aria-label": description, ...events },
      h("circle", { cx: x, cy: y, r: radius }),
      isLabelled && h("text", { x, y: y + 4 }, label),
    );
  };
  return h(
    "svg",
    { width, height: PLOT.height, role: "group", "aria-label": `${plot.title} against ${plot.x}` },
    computeTicks(low, high, 5).map((tick) => [
      h("path", { class: "rule", d: `M${PLOT.left} ${getY(tick)}H${width}` }),
      h("text", { class: "quiet", x: PLOT.left - 6, y: getY(tick) + 4, "text-anchor": "end" }, formatCompact(tick)),
    ]),
    ticks.labels.map(([value, label]) => [
      h("path", { class: "rule", d: `M${getX(value)} ${PLOT.top}V${PLOT.bottom}` }),
      h("text", { class: "quiet tick", x: getX(value), y: PLOT.bottom + 16 }, label),
    ]),
    h("text", { class: "quiet", x: (PLOT.left + width) / 2, y: PLOT.height - 6, "text-anchor": "middle" }, plot.x),
    points.map(renderPoint),
  );
}

/** @param {ScatterPlot} plot @param {number} width */
function createXAxis({ points, categories, logX }, width) {
  const plotWidth = width - PLOT.left;
  const transform = logX ? Math.log10 : Number;
  const values = [...new Set(points.map(({ x }) => x))].sort((a, b) => a - b);
  const [low, high] = categories ? [-0.5, categories.length - 0.5] : padRange(values.map(transform));
  const getX = (/** @type {number} */ x) => PLOT.left + (plotWidth * (transform(x) - low)) / (high - low);
  const isDiscrete = values.every((value, index) => !index || getX(value) - getX(values[index - 1]) >= 44);
  const computeValues = () => {
    const ticks = computeTicks(low, high, plotWidth / 70);
    return logX ? ticks.filter(Number.isInteger).map((exponent) => 10 ** exponent) : ticks;
  };
  /** @type {[number, string][]} */
  const labels = categories
    ? categories.map((name, index) => [
        index,
        truncateText(name, Math.max(3, Math.floor(plotWidth / categories.length / 7))),
      ])
    : (isDiscrete ? values : computeValues()).map((value) => [value, formatCompact(value)]);
  return { getX, ticks: { labels, isDiscrete } };
}

/** @param {number[]} values */
function padRange(values) {
  const [min, max] = [Math.min(...values), Math.max(...values)];
  const margin = (max - min) / 7 || Math.abs(max) / 10 || 1;
  return [min - margin, max + margin];
}

/** Moves each point that would cover an earlier one sideways, by at most two diameters. @param {Pair[]} positions @param {number} diameter */
function separatePoints(positions, diameter) {
  /** @type {Pair[]} */
  const separated = [];
  for (const [x, y] of positions) {
    const isFree = (/** @type {number} */ candidate) =>
      separated.every(([otherX, otherY]) => Math.hypot(candidate - otherX, y - otherY) >= diameter - 1);
    separated.push([[0, 1, -1, 2, -2].map((offset) => x + offset * diameter).find(isFree) ?? x, y]);
  }
  return separated;
}
