// A run's main tab: its stage graph, the selected stage, its gates and its families.

import { renderCard, renderEmpty, renderSelect, renderSelectionError, renderToolbar } from "./components.js";
import { renderStageDetails } from "./curves.js";
import { renderFamilies } from "./families.js";
import { renderGates } from "./gates.js";
import { renderStageGraph, scrollToSelectedStage } from "./graph.js";
import { renderPwSearch } from "./pw_search.js";
import { pinDefaults, setQueryParams } from "./route.js";
import { getLocalName, listRungStages, listRungs, resolveSelection, selectDefaultStage } from "./stages.js";
import { h, useLayoutEffect } from "./vendor.js";

/** @param {{run: Run}} props */
export function TrainingView({ run }) {
  const { error, trial, rung, stages, stage: requestedStage } = resolveSelection(run, true);
  const stage = requestedStage ?? selectDefaultStage(run, trial, stages);
  useLayoutEffect(() => {
    if (stage) pinDefaults({ trial: trial?.trial ?? "", stage: stage.name });
  });
  useLayoutEffect(scrollToSelectedStage, [stage?.name]);
  if (error) return renderSelectionError(error);
  const gates = renderGates(run.gates);
  const hasFailedGate = run.state === "gate_failed";
  const pickers = stage && [
    trial && renderTrialPicker(run, trial),
    trial?.lower_rungs && rung && renderBudgetPicker(run, trial, rung),
    renderStagePicker(stages, stage, trial),
  ];
  return [
    hasFailedGate && gates,
    renderCard(
      "Stage graph",
      stage
        ? [renderToolbar(pickers), renderStageGraph(stages, stage, trial)]
        : renderEmpty("Its stages depend on the device, so they appear when a worker takes it."),
    ),
    stage && h("div", { id: "stage" }, renderStageDetails(stage, run.reason)),
    !hasFailedGate && gates,
    renderFamilies(stages),
    renderPwSearch(stages),
  ];
}

/** Choosing a trial also leaves the previous trial's stage. @param {Run} run @param {Trial} trial */
export function renderTrialPicker(run, trial) {
  const names = run.trials.map(({ trial }) => trial);
  return renderSelect("Trial", names, trial.trial, (name) => setQueryParams({ trial: name, stage: "" }));
}

/** @param {Stage[]} stages @param {Stage} selected @param {Trial | undefined} trial */
export function renderStagePicker(stages, selected, trial) {
  const options = stages.map(({ name }) => /** @type {[string, string]} */ ([name, getLocalName(name)]));
  return renderSelect("Stage", options, selected.name, (stage) => setQueryParams({ trial: trial?.trial ?? "", stage }));
}

/** @param {Run} run @param {Trial} trial @param {Rung} selected */
function renderBudgetPicker(run, trial, selected) {
  const rungs = new Map(listRungs(trial).map((rung) => [String(rung.budget), rung]));
  const selectRung = (/** @type {string} */ budget) => {
    const stage = selectDefaultStage(run, trial, listRungStages(run, rungs.get(budget)));
    setQueryParams({ trial: trial.trial, stage: stage.name });
  };
  return renderSelect("Budget", [...rungs.keys()], String(selected.budget), selectRung);
}
