// Remaining time, the phases of a training step, and device usage.

import { renderMeter } from "./components.js";
import { formatBytes, formatDuration, formatMilliseconds, formatPercent } from "./format.js";
import { h } from "./vendor.js";

/** @type {[keyof StepSeconds, string, string][]} */
const PHASES = [
  ["input_wait", "input wait", "orange"],
  ["compute", "compute", "blue"],
  ["all_reduce", "all-reduce", "purple"],
  ["update", "update", "green"],
];

/** @param {number | undefined} seconds */
export const formatRemainingTime = (seconds) => (seconds == null ? "unknown" : `about ${formatDuration(seconds)}`);

/** @param {StepSeconds} stepSeconds */
export const sumPhases = (stepSeconds) => PHASES.reduce((sum, [phase]) => sum + stepSeconds[phase], 0);

/** @param {StepSeconds} stepSeconds */
export function renderPhaseBar(stepSeconds) {
  const label = PHASES.map(([phase, name]) => `${name} ${formatMilliseconds(stepSeconds[phase])}`).join(", ");
  const total = sumPhases(stepSeconds) || 1;
  const segments = PHASES.map(([phase, , color]) =>
    h("span", { class: color, style: { width: `${(100 * stepSeconds[phase]) / total}%` } }),
  );
  return h("span", { class: "phases", role: "img", "aria-label": label, title: label }, segments);
}

/** @param {StepSeconds} [stepSeconds] Adds each phase's duration and share. */
export function renderPhaseLegend(stepSeconds) {
  const formatPhase = (/** @type {keyof StepSeconds} */ phase) =>
    stepSeconds &&
    ` ${formatMilliseconds(stepSeconds[phase])} (${formatPercent(stepSeconds[phase] / (sumPhases(stepSeconds) || 1))})`;
  const items = PHASES.map(([phase, name, color]) => h("li", { class: `keyed ${color}` }, name, formatPhase(phase)));
  return h("ul", { class: "legend" }, items);
}

/** @param {StepSeconds} stepSeconds */
export const renderStepTime = (stepSeconds) =>
  h(
    "figure",
    { class: "step-time" },
    h("figcaption", null, `Mean step time: ${formatMilliseconds(sumPhases(stepSeconds))}`),
    renderPhaseBar(stepSeconds),
    renderPhaseLegend(stepSeconds),
  );

/** @param {number | null | undefined} fraction */
export const renderFraction = (fraction) => (fraction == null ? null : renderMeter(fraction, formatPercent(fraction)));

/** @param {DeviceUsage | undefined} device */
export function formatMemory(device) {
  const { memory_used_bytes: used, memory_total_bytes: total } = device ?? {};
  return used == null ? null : `${formatBytes(used)}${total ? ` of ${formatBytes(total)}` : ""}`;
}
