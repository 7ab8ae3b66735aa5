// The results of a run's gates.

import { renderBadge, renderCard, renderHint, renderVersionLink } from "./components.js";
import { createNumberColumn, renderTable } from "./table.js";

/** Returns undefined if no gate failed. @param {Gate[]} gates */
export function describeFailedGates(gates) {
  const failedCount = gates.filter((gate) => !gate.passed).length;
  return failedCount ? `${failedCount} of ${gates.length} ${gates.length > 1 ? "gates" : "gate"} failed.` : undefined;
}

/** Lists the failed gates first. @param {Gate[]} gates */
export function renderGates(gates) {
  if (!gates.length) return null;
  const getResult = (/** @type {Gate} */ gate) => (gate.passed ? "passed" : "failed");
  const formatMargin = (/** @type {number} */ margin) => `${margin < 0 ? "" : "+"}${margin.toFixed(4)}`;
  const rows = gates.toSorted((a, b) => Number(a.passed) - Number(b.passed));
  return renderCard(
    "Gates",
    renderTable("gates", rows, [
      { name: "Gate", kind: "title", value: (gate) => gate.gate },
      { name: "Result", value: getResult, show: (gate) => renderBadge(getResult(gate)) },
      createNumberColumn("Margin", (gate) => gate.margin, formatMargin),
      {
        name: "Champion",
        value: (gate) => gate.champion,
        show: ({ champion }) => champion && renderVersionLink(champion),
      },
      { name: "Detail", value: (gate) => gate.detail, kind: "wide" },
    ]),
    renderHint("The margin is the measured value minus the lowest value that passes."),
  );
}
