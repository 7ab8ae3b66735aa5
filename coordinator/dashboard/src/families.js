// Each family before and after fine-tuning, or under the pre-trained model if there is none.

import { renderCard, renderLegend } from "./components.js";
import { formatCount, formatScore } from "./format.js";
import { getValidationF1 } from "./stages.js";
import { createNumberColumn, renderTable } from "./table.js";
import { h } from "./vendor.js";

const AXIS_WIDTH = 200;

/** @param {Stage} stage */
const getInitialF1 = (stage) => (stage.validations[0]?.step === 0 ? stage.validations[0].scores.f1 : null);

/** @param {"before" | "after"} kind @param {number} x */
const renderDot = (kind, x) => h("circle", { class: kind, cx: x, cy: 7, r: 4.5 });

/** @param {Stage[]} stages */
export function renderFamilies(stages) {
  const finetuneStages = stages.filter((stage) => stage.kind === "finetune");
  if (!finetuneStages.length) return renderTestScores(stages);
  return renderCard(
    "Families",
    renderLegend([
      [renderDot("before", 14), "validation F1 before fine-tuning"],
      [renderDot("after", 14), "after"],
    ]),
    renderTable("families", finetuneStages, [
      { name: "Family", kind: "title", value: (stage) => stage.family },
      { name: "Trains", value: (stage) => stage.strategy },
      createNumberColumn("Up to", (stage) => stage.max_length, formatCount),
      createNumberColumn("Records", (stage) => stage.train_records, formatCount),
      createNumberColumn("Before", getInitialF1, formatScore),
      createNumberColumn("After", getValidationF1, formatScore),
      {
        name: "From 0 to 1",
        value: (stage) => (getValidationF1(stage) ?? 0) - (getInitialF1(stage) ?? 0),
        show: renderGain,
      },
      createNumberColumn("Test F1", (stage) => stage.metrics.test?.f1, formatScore),
    ]),
  );
}

/** @param {Stage} stage */
function renderGain(stage) {
  const [from, to] = [getInitialF1(stage), getValidationF1(stage)].map((f1) =>
    f1 == null ? null : 6 + AXIS_WIDTH * f1,
  );
  return h(
    "svg",
    { width: AXIS_WIDTH + 12, height: 14, "aria-hidden": true },
    h("path", { class: "rule", d: `M6 7h${AXIS_WIDTH}M6 3v8m${AXIS_WIDTH} 0v-8` }),
    from && to && h("path", { class: "gain", d: `M${from} 7H${to}` }),
    from && renderDot("before", from),
    to && renderDot("after", to),
  );
}

/** @param {Stage[]} stages */
function renderTestScores(stages) {
  const rows = stages
    .filter((stage) => stage.kind === "pretrain")
    .flatMap((stage) =>
      Object.entries(stage.metrics.test_by_family ?? {}).map(([family, scores]) => ({ stage, family, ...scores })),
    );
  if (!rows.length) return null;
  return renderCard(
    "Families",
    renderTable("families", rows, [
      { name: "Family", kind: "title", value: (row) => row.family || null },
      createNumberColumn("Up to", (row) => row.stage.max_length, formatCount),
      createNumberColumn("Test records", (row) => row.records, formatCount),
      createNumberColumn("Precision", (row) => row.precision, formatScore),
      createNumberColumn("Recall", (row) => row.recall, formatScore),
      createNumberColumn("Test F1", (row) => row.f1, formatScore),
    ]),
  );
}
