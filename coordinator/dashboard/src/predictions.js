// A model's best, median and worst test records.

import { embeddedReport, useQuery } from "./api.js";
import {
  renderCard,
  renderEmpty,
  renderFields,
  renderHint,
  renderLegend,
  renderLoading,
  renderSelectionError,
  renderToolbar,
} from "./components.js";
import { formatCount, formatScore } from "./format.js";
import { pinDefaults } from "./route.js";
import { isModelStage, resolveSelection, selectDefaultStage } from "./stages.js";
import { ArcDiagram, classifyPairs, formatPair, renderScoreMap } from "./structure.js";
import { renderStagePicker, renderTrialPicker } from "./training.js";
import { h, useLayoutEffect, useState } from "./vendor.js";

/** @param {{run: Run}} props */
export function PredictionsView({ run }) {
  const { error, trial, stages, stage: requestedStage } = resolveSelection(run, false);
  const isTested = (/** @type {Stage} */ stage) => isModelStage(stage) && stage.metrics.test != null;
  const stage = requestedStage ?? selectDefaultStage(run, trial, stages.filter(isTested));
  useLayoutEffect(() => {
    if (stage) pinDefaults({ trial: trial?.trial ?? "", stage: stage.name });
  });
  if (error) return renderSelectionError(error);
  const renderLine = (/** @type {string} */ kind) => h("path", { class: `arc ${kind}`, d: "M3 7H25" });
  const options = stages.filter((other) => other === stage || isTested(other));
  const absence = `${stage ? `${stage.name} has none. ` : ""}They appear when a model with test records is done.`;
  return [
    renderToolbar(
      trial && renderTrialPicker(run, trial),
      stage && renderStagePicker(options, stage, trial),
      renderLegend([
        [renderLine("right"), "right"],
        [renderLine("missed"), "missed"],
        [renderLine("false"), "false"],
        [renderLine("knot"), "in a pseudoknot"],
      ]),
    ),
    stage && isTested(stage) ? h(SamplePredictionList, { stage }) : renderCard("Predictions", renderEmpty(absence)),
  ];
}

/** @param {{stage: Stage}} props */
function SamplePredictionList({ stage }) {
  const examples = useQuery("examples", stage.key ?? "", true);
  if (examples === undefined) return renderLoading();
  if (examples === "forbidden") {
    return renderCard("Predictions", renderEmpty("They contain records of a team whose data you may not read."));
  }
  if (!examples?.length) {
    const isOmitted = embeddedReport && !examples;
    const message = isOmitted ? "A report has only the best trial's." : "They are no longer in the store.";
    return renderCard("Predictions", renderEmpty(message));
  }
  const recordCount = stage.metrics.test?.records ?? 0;
  return examples.map((example) => h(SamplePrediction, { key: stage.key + example.standing, example, recordCount }));
}

/** @param {{example: Example, recordCount: number}} props */
function SamplePrediction({ example, recordCount }) {
  const [selectedPair, selectPair] = useState(/** @type {Pair | undefined} */ (undefined));
  const pairs = classifyPairs(example);
  const renderChoice = (/** @type {Pair} */ pair) => {
    const checked = pair === selectedPair;
    const input = h("input", { type: "radio", name: example.standing, checked, onChange: () => selectPair(pair) });
    return h("label", null, input, formatPair(example.sequence, pair));
  };
  // The radio buttons share a name, so the two lists are one tab stop, within which the arrow keys move.
  const renderPairList = (/** @type {"missed" | "false"} */ kind, /** @type {string} */ title) =>
    pairs[kind].length > 0 &&
    h(
      "fieldset",
      { class: `pairs ${kind}` },
      h("legend", null, `${title} (${pairs[kind].length})`),
      h("div", null, pairs[kind].map(renderChoice)),
    );
  const standing = `${example.standing[0].toUpperCase()}${example.standing.slice(1)}`;
  return renderCard(
    recordCount > 1 ? `${standing} of ${formatCount(recordCount)} test records` : "The only test record",
    renderFields([
      ["Record", example.id],
      ["Family", example.family],
      ["Bases", formatCount(example.sequence.length)],
      ["F1", formatScore(example.f1)],
      ["Pairs", `${pairs.right.length} right, ${pairs.missed.length} missed, ${pairs.false.length} false`],
    ]),
    h(
      "div",
      { class: "example" },
      h(ArcDiagram, { example, selectedPair }),
      h(
        "div",
        { class: "pair-lists" },
        renderPairList("missed", "Missed pairs"),
        renderPairList("false", "False pairs"),
      ),
      h(
        "figure",
        null,
        renderScoreMap(example, selectedPair),
        renderHint("Probability above the diagonal, label below."),
      ),
    ),
  );
}
