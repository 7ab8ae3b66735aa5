// Diagrams of one record: its pairs as arcs over a position ruler, and its scores as a map.

import { computeTicks, useElementWidth } from "./axis.js";
import { h } from "./vendor.js";

const MAX_ARC_HEIGHT = 130;
/** The y at which the predicted arcs, and the labelled arcs, end. The sequence and the ruler lie between them. */
const BASELINES = { prediction: -12, label: 30 };
/** With fewer pixels per base, there is no room for the letters. */
const MIN_LETTER_PITCH = 7;
const MARGIN = 10;

/** @param {Pair[]} pairs */
function createPairLookup(pairs) {
  const set = new Set(pairs.map(String));
  return (/** @type {Pair} */ pair) => set.has(String(pair));
}

/** @param {Example} example */
export function classifyPairs({ labelled, predicted }) {
  const [isLabelled, isPredicted] = [createPairLookup(labelled), createPairLookup(predicted)];
  return {
    right: predicted.filter(isLabelled),
    false: predicted.filter((pair) => !isLabelled(pair)),
    missed: labelled.filter((pair) => !isPredicted(pair)),
  };
}

/** Positions are counted from 1. @param {string} sequence @param {Pair} pair */
export const formatPair = (sequence, [i, j]) => `${sequence[i]}${i + 1}–${sequence[j]}${j + 1}`;

/** The prediction is above the sequence, and the label below. @param {{example: Example, selectedPair?: Pair}} props */
export function ArcDiagram({ example, selectedPair }) {
  const { ref, width } = useElementWidth();
  return h("div", { ref, class: "diagram" }, width > 0 && renderArcs(example, selectedPair, width));
}

/** @param {Example} example @param {Pair | undefined} selectedPair @param {number} width */
function renderArcs(example, selectedPair, width) {
  const { sequence, labelled, predicted, knotted } = example;
  const pitch = (width - 2 * MARGIN) / sequence.length;
  const arcHeight = Math.min(MAX_ARC_HEIGHT, width / 3.5);
  const maxSpan = Math.max(1, ...[...labelled, ...predicted].map(([i, j]) => j - i));
  const getX = (/** @type {number} */ index) => MARGIN + (index + 0.5) * pitch;
  const pairs = classifyPairs(example);
  const isRight = createPairLookup(pairs.right);
  /** @param {Pair[]} list @param {Pair[]} knots @param {string} errorKind @param {number} y */
  const renderSide = (list, knots, errorKind, y) => {
    const isPseudoknot = createPairLookup(knots);
    return list.map((pair) => {
      const [i, j] = pair;
      const kind = isRight(pair) ? "right" : errorKind;
      const radii = `${((j - i) * pitch) / 2} ${arcHeight * ((j - i) / maxSpan) ** 0.7}`;
      const d = `M${getX(i)} ${y}A${radii} 0 0 ${Number(y < 0)} ${getX(j)} ${y}`;
      const title = h("title", null, `${formatPair(sequence, pair)}: ${kind}`);
      const className = `arc ${kind}${pair === selectedPair ? " selected" : ""}`;
      return [isPseudoknot(pair) && h("path", { d, class: "arc knot" }), h("path", { d, class: className }, title)];
    });
  };
  const [top, bottom] = [BASELINES.prediction - arcHeight - 6, BASELINES.label + arcHeight + 6];
  const markerWidth = Math.max(pitch, 3);
  const renderMarker = (/** @type {number} */ index) =>
    h("rect", { class: "marker", x: getX(index) - markerWidth / 2, y: -12, width: markerWidth, height: 42 });
  return h(
    "svg",
    {
      class: `arcs${pitch < 3.5 ? " dense" : ""}${selectedPair ? " has-selection" : ""}`,
      viewBox: `0 ${top} ${width} ${bottom - top}`,
      role: "img",
      "aria-label": `${pairs.right.length} right, ${pairs.missed.length} missed and ${pairs.false.length} false pairs`,
    },
    h("text", { y: top + 12, class: "quiet" }, "prediction"),
    h("text", { y: bottom - 4, class: "quiet" }, "label"),
    selectedPair?.map(renderMarker),
    renderSide(predicted, knotted[1], "false", BASELINES.prediction),
    renderSide(labelled, knotted[0], "missed", BASELINES.label),
    pitch < MIN_LETTER_PITCH
      ? h("path", { class: "backbone", d: `M${MARGIN} 0H${width - MARGIN}` })
      : [...sequence].map((base, index) => h("text", { x: getX(index), y: 2, class: "base" }, base)),
    renderRuler(sequence.length, getX, width),
  );
}

/** @param {number} length @param {(index: number) => number} getX @param {number} width */
function renderRuler(length, getX, width) {
  const ticks = computeTicks(0, length, Math.min(length, width / 44)).filter((position) => position > 1);
  const positions = [1, ...ticks];
  return h(
    "g",
    { class: "ruler" },
    h("path", { d: positions.map((position) => `M${getX(position - 1)} 6v6`).join("") }),
    positions.map((position) => h("text", { x: getX(position - 1), y: 24, class: "quiet tick" }, position)),
  );
}

/** The scores are above the diagonal, and the label below. @param {Example} example @param {Pair | undefined} selectedPair */
export function renderScoreMap({ sequence, scores, labelled }, selectedPair) {
  const length = sequence.length;
  const side = Math.max(1, length / 160);
  const getCellPath = (/** @type {number[][]} */ list) =>
    list.map(([row, column]) => `M${column} ${row}h${side}v${side}h${-side}z`).join("");
  const shades = [...Map.groupBy(scores, ([, , percent]) => Math.round(percent / 5))];
  return h(
    "svg",
    { class: "map", viewBox: `0 0 ${length} ${length}`, role: "img", "aria-label": "The probability of each pair" },
    h("path", { class: "rule", d: `M0 0L${length} ${length}` }),
    selectedPair &&
      h("path", {
        class: "crosshair",
        d: `M0 ${selectedPair[0] + 0.5}H${length}M${selectedPair[1] + 0.5} 0V${length}`,
      }),
    shades.map(([shade, list]) => h("path", { class: "scored", "fill-opacity": shade / 20, d: getCellPath(list) })),
    h("path", { class: "labelled", d: getCellPath(labelled.map(([i, j]) => [j, i])) }),
  );
}
