// One stage: its progress, metrics, curves and scheduling decisions.

import { Chart } from "./chart.js";
import { renderCard, renderFields, renderHint, renderMeter, renderNotice } from "./components.js";
import { formatCompact, formatCount, formatDuration, formatScore } from "./format.js";
import { getValidationF1 } from "./stages.js";
import { formatMemory, formatRemainingTime, renderFraction, renderStepTime } from "./timing.js";
import { h } from "./vendor.js";

const MAX_NOTES = 12;

/** @param {Stage} stage @param {keyof Scores} metric @returns {Pair[]} */
export const getValidationPoints = (stage, metric) =>
  stage.validations.map(({ step, scores }) => [step, scores[metric]]);

/** @param {Stage} stage @param {"loss" | "rate"} name */
export function getCurvePoints(stage, name) {
  const points = stage.curve.map((point) => /** @type {Pair} */ ([point.step, point[name]]));
  if (name === "loss" && stage.loss != null && stage.steps > (points.at(-1)?.[0] ?? 0)) {
    points.push([stage.steps, stage.loss]);
  }
  return points;
}

/** @param {Stage} stage @param {string | null} displayedError The error that the page header already displays. */
export function renderStageDetails(stage, displayedError) {
  const trains = stage.kind !== "predict" && stage.planned_steps > 0;
  const notes = stage.notes.slice(-MAX_NOTES).map((note) => h("li", null, note));
  return renderCard(
    stage.name,
    stage.error && !displayedError?.includes(stage.error) && renderNotice("bad", stage.error),
    stage.cached && stage.kind !== "prepare" && renderHint("It is cached: these are the values of an earlier run."),
    renderStageFields(stage, trains),
    trains && renderCharts(stage),
    stage.rate_cuts.length > 0 && renderHint("Dotted lines mark learning-rate reductions by the plateau schedule."),
    stage.step_seconds && renderStepTime(stage.step_seconds),
    notes.length > 0 && h("ul", { class: "notes" }, notes),
  );
}

/** @param {Stage} stage @param {boolean} trains */
function renderStageFields(stage, trains) {
  const { steps, planned_steps: plannedSteps, elapsed_seconds: elapsedSeconds } = stage;
  const progress = `${formatCount(steps)} of ${formatCount(plannedSteps)}`;
  const isRunning = stage.state === "running";
  const renderProgress = () => (isRunning ? renderMeter(steps / plannedSteps, progress) : progress);
  const validationF1 = getValidationF1(stage);
  return renderFields([
    [trains ? "Steps" : "Shards", plannedSteps ? renderProgress() : null],
    ["Reused steps", stage.reused_steps ? formatCount(stage.reused_steps) : null],
    ["Elapsed", elapsedSeconds == null ? null : formatDuration(elapsedSeconds)],
    ["Remaining", isRunning && plannedSteps ? formatRemainingTime(stage.remaining_seconds) : null],
    ["Validation F1", validationF1 == null ? null : formatScore(validationF1)],
    ["Test F1", stage.metrics.test && formatScore(stage.metrics.test.f1)],
    ["Training records", trains ? formatCount(stage.train_records) : null],
    ["Predicted records", stage.kind === "predict" ? formatCount(stage.sequences) : null],
    ["pw", stage.pw && formatCompact(stage.pw)],
    ["Sequences per second", stage.train_seconds ? formatCount(stage.sequences / stage.train_seconds) : null],
    ["Device utilization", renderFraction(stage.device?.utilization)],
    ["Peak memory", formatMemory(stage.device)],
  ]);
}

/** @param {Stage} stage */
function renderCharts(stage) {
  const renderChart = (/** @type {string} */ title, /** @type {Series[]} */ series) =>
    h(Chart, { title, x: "step", series, marks: stage.rate_cuts });
  return h(
    "div",
    { class: "charts", key: stage.name },
    renderChart("Loss", [
      { label: "training", color: "blue", points: getCurvePoints(stage, "loss") },
      { label: "validation", color: "orange", isDashed: true, points: getValidationPoints(stage, "loss") },
    ]),
    renderChart("Validation F1", [{ label: "F1", color: "green", points: getValidationPoints(stage, "f1") }]),
    renderChart("Learning rate", [{ label: "rate", color: "purple", points: getCurvePoints(stage, "rate") }]),
  );
}
