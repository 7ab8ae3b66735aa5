// Relates a run's stages to its trials, and selects the ones to display.

import { getQueryParam } from "./route.js";

/** @param {Stage} stage */
export const getStageState = (stage) => (stage.cached ? "cached" : stage.state);

/** @param {Stage} stage */
export const getValidationF1 = (stage) => (stage.metrics.valid ?? stage.validations.at(-1)?.scores)?.f1;

/** Returns a stage's name without its trial, seed and budget. @param {string} name */
export const getLocalName = (name) => name.replace(/^trial-\d+\/(seed-\d+\/)?(budget-\d+\/)?/, "");

/** @param {Stage} stage */
export const isModelStage = (stage) => stage.kind === "pretrain" || stage.kind === "finetune";

/** Lists a trial's results by ascending budget. Without halving there is one. @param {Trial} trial @returns {Rung[]} */
export const listRungs = (trial) => [...(trial.lower_rungs ?? []), trial];

/** Returns the stages of `rung`, or all if there is no sweep. @param {Run} run @param {Rung | undefined} rung */
export function listRungStages(run, rung) {
  const names = new Set(rung?.stages);
  const isShared = (/** @type {Stage} */ { kind }) =>
    kind === "prepare" || (kind === "evaluate" && rung === run.trials[0]);
  return run.stages.filter((stage) => !rung || names.has(stage.name) || isShared(stage));
}

/**
 * Selects the stage that a view opens on. In a trial it is one that no other trial shares, if there is one.
 * @param {Run} run @param {Trial | undefined} trial @param {Stage[]} stages
 */
export function selectDefaultStage(run, trial, stages) {
  const otherTrials = run.trials.filter((other) => other !== trial);
  const sharedNames = new Set(otherTrials.flatMap(listRungs).flatMap((rung) => rung.stages));
  const ownStages = stages.filter((stage) => trial && isModelStage(stage) && !sharedNames.has(stage.name));
  const candidates = ownStages.length ? ownStages : stages;
  return findActiveStage(candidates) ?? candidates.find(isModelStage) ?? candidates[1];
}

/** @param {Stage[]} stages */
const findActiveStage = (stages) =>
  stages.find((stage) => stage.state === "failed") ?? stages.find((stage) => stage.state === "running");

/** A stage that several trials share is named after the first. @param {Run} run @param {Stage} stage */
const findOwningTrial = (run, stage) => run.trials.find(({ trial }) => stage.name.startsWith(`${trial}/`));

/** Lists the stages of the seed of `stage`, and those that they need. @param {Run} run @param {Stage} stage */
function listSeedStages(run, stage) {
  const prefix = stage.name.slice(0, -getLocalName(stage.name).length);
  const names = new Set(["prepare"]);
  for (const { name, after } of run.stages.toReversed()) {
    if (names.has(name) || (prefix && name.startsWith(prefix)) || name === stage.name) {
      for (const neededName of [name, ...after]) names.add(neededName);
    }
  }
  return run.stages.filter(({ name }) => names.has(name));
}

/**
 * Resolves the `trial` and `stage` parameters. `stage` is undefined if neither the URL nor the run's progress selects
 * one. `error` is set if the URL names something that the run does not have.
 * @param {Run} run
 * @param {boolean} followsProgress Whether a running or failed stage is selected by default.
 * @returns {{error?: string, trial?: Trial, rung?: Rung, stages: Stage[], stage?: Stage}}
 */
export function resolveSelection(run, followsProgress) {
  const [trialName, stageName] = [getQueryParam("trial"), getQueryParam("stage")];
  const requestedTrial = run.trials.find(({ trial }) => trial === trialName);
  const requestedStage = run.stages.find(({ name }) => name === stageName);
  if (trialName && !requestedTrial) return { error: `This run has no trial ${trialName}.`, stages: [] };
  if (stageName && !requestedStage) return { error: `This run has no stage ${stageName}.`, stages: [] };
  const stage = requestedStage ?? (followsProgress && !trialName ? findActiveStage(run.stages) : undefined);
  const trial = requestedTrial ?? (stage && findOwningTrial(run, stage)) ?? run.trials.at(0);
  if (!trial || !stage) return { trial, rung: trial, stages: listRungStages(run, trial), stage };
  const rung = listRungs(trial).findLast((rung) => listRungStages(run, rung).includes(stage));
  if (rung) return { trial, rung, stages: listRungStages(run, rung), stage };
  if (stage.name.startsWith("trial-") && findOwningTrial(run, stage) !== trial) {
    return { error: `Stage ${stage.name} does not belong to ${trial.trial}.`, stages: [] };
  }
  return { trial, stages: listSeedStages(run, stage), stage };
}
