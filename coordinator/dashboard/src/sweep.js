// A sweep: its leaderboard, its trials' curves, and each setting against the score.

import { fetchLeaderboard, useQuery } from "./api.js";
import { Chart, SERIES_COLORS } from "./chart.js";
import {
  getAttemptKey,
  renderBadge,
  renderCard,
  renderFields,
  renderHint,
  renderLoading,
  renderNotice,
  renderSelect,
  renderSelectionError,
  renderToolbar,
} from "./components.js";
import { getValidationPoints } from "./curves.js";
import { formatCompact, formatCount, formatScore, formatSetting } from "./format.js";
import { formatRoute, getQueryParam, setQueryParams } from "./route.js";
import { Scatter } from "./scatter.js";
import { createSelectionColumn, renderCompareLink } from "./selection.js";
import { getLocalName, isModelStage, listRungs } from "./stages.js";
import { createNumberColumn, renderTable } from "./table.js";
import { h, useState } from "./vendor.js";

const MAX_OVERLAID_TRIALS = 40;
const COLORED_TRIAL_COUNT = 4;

/**
 * A trial's result at one budget. `ownStage` names its first model that no other trial shares.
 * @typedef {{trial: Trial, rung: Rung, ownStage?: string}} TrialResult
 */

/** @param {{run: Run}} props */
export function SweepView({ run }) {
  const lineage = useQuery("lineage", getAttemptKey(run), true);
  if (lineage === undefined) return renderLoading();
  const { metric = "score", seeds = [], halving, trial_count: trialCount = 0 } = lineage?.sweep ?? {};
  const keys = [...new Set(run.trials.flatMap((trial) => Object.keys(trial.settings)))];
  const allResults = run.trials.flatMap((trial) => listRungs(trial).map((rung) => ({ trial, rung })));
  const budgets = [...new Set(allResults.flatMap(({ rung }) => rung.budget ?? []))].sort((a, b) => a - b).map(String);
  // The lowest budget is the only one that every trial has.
  const budget = getQueryParam("budget") || (budgets[0] ?? "");
  const results = rankResults(
    run,
    allResults.filter(({ rung }) => String(rung.budget ?? "") === budget),
  );
  const unit = halving?.key.split(".").at(-1) ?? "";
  const budgetPicker = budgets.length > 0 && [
    renderSelect(unit ? `Budget, in ${unit}` : "Budget", budgets, budget, (budget) => setQueryParams({ budget })),
    renderHint(`The ${results.length} of ${run.trials.length} trials that trained with this budget are compared.`),
  ];
  const plots = keys.map((key) => h(Scatter, { key, ...createScatterPlot(run, results, key, metric) }));
  return [
    renderCard(
      "Leaderboard",
      renderFields([
        ["Metric", lineage && `${metric}${seeds.length > 1 ? ", the mean over the seeds" : ""}`],
        ["Trials", trialCount > run.trials.length ? `${run.trials.length} of ${trialCount} so far` : run.trials.length],
        ["Seeds", seeds.join(", ") || lineage?.settings.seed?.toString()],
        ["Budget", halving && `${halving.key}: ${halving.budgets.join(", ")}`],
        ["Halving", halving && `the best 1 in ${halving.factor} continue`],
      ]),
      renderToolbar(h(DownloadButton, { run })),
      renderCompareLink(),
      renderLeaderboard(run, keys, metric, unit),
    ),
    results.length
      ? [
          renderToolbar(budgetPicker),
          keys.length > 0 && renderCard("Settings against the score", h("div", { class: "charts" }, plots)),
          renderTrialCurves(run, results),
        ]
      : renderSelectionError(`No trial has budget ${budget}.`),
  ];
}

/** Sorts the results of one budget by score, and sets their `ownStage`. @param {Run} run @param {TrialResult[]} results */
function rankResults(run, results) {
  const modelNames = new Set(run.stages.filter(isModelStage).map(({ name }) => name));
  const usesByName = Map.groupBy(
    results.flatMap(({ rung }) => rung.stages),
    String,
  );
  const isOwnModel = (/** @type {string} */ name) => modelNames.has(name) && usesByName.get(name)?.length === 1;
  return results
    .map((result) => ({ ...result, ownStage: result.rung.stages.find(isOwnModel) }))
    .sort((a, b) => (b.rung.score ?? -1) - (a.rung.score ?? -1));
}

/** @param {{run: Run}} props */
function DownloadButton({ run }) {
  const [error, setError] = useState("");
  const saveFile = (/** @type {string} */ csv) => {
    const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: `${run.run}-leaderboard.csv` }).click();
    URL.revokeObjectURL(href);
    setError("");
  };
  const onClick = () => fetchLeaderboard(getAttemptKey(run)).then(saveFile, (error) => setError(error.message));
  return [h("button", { type: "button", onClick }, "Download CSV"), error && renderNotice("bad", `Failed: ${error}.`)];
}

/** @param {Run} run @param {Trial} trial @param {string} [stage] */
const formatTrialRoute = (run, { trial }, stage = "") => formatRoute(`runs/${getAttemptKey(run)}`, { trial, stage });

/** Sampled values have 17 digits. @param {unknown} value */
const formatShortSetting = (value) =>
  typeof value === "number" && !Number.isInteger(value) ? formatCompact(value) : formatSetting(value);

/** @param {Run} run @param {string[]} keys @param {string} metric @param {string} unit */
function renderLeaderboard(run, keys, metric, unit) {
  const ranks = new Map(run.trials.map((trial, index) => [trial, index + 1]));
  /** @type {(key: string) => Column<Trial>} */
  const createSettingColumn = (key) => ({
    name: key,
    value: ({ settings }) => (typeof settings[key] === "number" ? settings[key] : formatSetting(settings[key])),
    show: ({ settings }) => h("span", { title: formatSetting(settings[key]) }, formatShortSetting(settings[key])),
  });
  const renderLink = (/** @type {Trial} */ trial) => h("a", { href: formatTrialRoute(run, trial) }, trial.trial);
  const formatSeedScores = (/** @type {Trial} */ trial) => trial.scores.map(formatScore).join(", ") || null;
  /** @type {(Column<Trial> | false)[]} */
  const columns = [
    createSelectionColumn((trial) => `${getAttemptKey(run)}:${trial.trial}`),
    { name: "Trial", kind: "title", value: (trial) => trial.trial, show: renderLink },
    createNumberColumn("Rank", (trial) => ranks.get(trial), formatCount),
    createNumberColumn(metric, (trial) => trial.score, formatScore),
    run.trials.some((trial) => trial.scores.length > 1) && { name: "By seed", value: formatSeedScores },
    run.trials.some((trial) => trial.budget != null) &&
      createNumberColumn(
        "Budget",
        (trial) => trial.budget,
        (budget) => `${formatCount(budget)} ${budget === 1 ? unit.replace(/s$/, "") : unit}`,
      ),
    { name: "State", value: (trial) => trial.state, show: (trial) => renderBadge(trial.state) },
    ...keys.map(createSettingColumn),
  ];
  return renderTable(
    "trials",
    run.trials,
    columns.filter((column) => !!column),
    (trial) => trial.trial,
  );
}

/** @param {Run} run @param {TrialResult[]} results Best first. */
function renderTrialCurves(run, results) {
  const stages = new Map(run.stages.filter(isModelStage).map((stage) => [stage.name, stage]));
  const trialStages = results.slice(0, MAX_OVERLAID_TRIALS).flatMap(({ trial, rung }, rank) =>
    rung.stages.flatMap((name) => {
      const stage = stages.get(name);
      return stage ? [{ trial: trial.trial, rank, stage, label: getLocalName(name) }] : [];
    }),
  );
  const labels = [...new Set(trialStages.map(({ label }) => label))];
  const selected = getQueryParam("curves") || getLocalName(results[0].ownStage ?? "") || labels[0];
  if (!labels.includes(selected)) return labels.length > 0 && renderSelectionError(`No trial has stage ${selected}.`);
  const getColor = (/** @type {number} */ rank) => (rank < COLORED_TRIAL_COUNT ? SERIES_COLORS[rank] : "faint");
  // The best trials are drawn last, so that they are on top.
  const plotted = trialStages.filter(({ label }) => label === selected).reverse();
  const renderChart = (/** @type {string} */ title, /** @type {keyof Scores} */ metric) => {
    const series = plotted.map(({ trial, rank, stage }) => ({
      label: trial,
      color: getColor(rank),
      points: getValidationPoints(stage, metric),
    }));
    return h(Chart, { title, x: "step", series });
  };
  const legend = results
    .slice(0, COLORED_TRIAL_COUNT)
    .map(({ trial }, rank) => h("li", { class: `keyed ${getColor(rank)}` }, trial.trial));
  const rest = results.length > MAX_OVERLAID_TRIALS ? `the rest of the best ${MAX_OVERLAID_TRIALS}` : "the rest";
  return renderCard(
    "Curves",
    renderToolbar(
      renderSelect("Stage", labels, selected, (curves) => setQueryParams({ curves })),
      h("ul", { class: "legend" }, legend, results.length > legend.length && h("li", { class: "keyed faint" }, rest)),
    ),
    h("div", { class: "charts" }, renderChart("Validation F1", "f1"), renderChart("Validation loss", "loss")),
    results[0].trial.scores.length > 1 && renderHint("The curves are those of the first seed."),
  );
}

/** @param {Run} run @param {TrialResult[]} results @param {string} key @param {string} metric @returns {ScatterPlot} */
function createScatterPlot(run, results, key, metric) {
  const values = results.map(({ trial }) => trial.settings[key]);
  const numbers = values.filter((value) => typeof value === "number");
  const categories = numbers.length < values.length ? [...new Set(values.map(formatSetting))].sort() : undefined;
  const [min, max] = [Math.min(...numbers), Math.max(...numbers)];
  const points = results.flatMap(({ trial, rung, ownStage }, index) => {
    if (rung.score == null) return [];
    return {
      x: categories?.indexOf(formatSetting(values[index])) ?? Number(values[index]),
      y: rung.score,
      label: trial.trial.replace("trial-", ""),
      description: `${trial.trial}: ${key} ${formatShortSetting(values[index])}, ${metric} ${formatScore(rung.score)}`,
      href: formatTrialRoute(run, trial, rung === trial ? "" : ownStage),
    };
  });
  return { title: metric, x: key, categories, logX: !categories && min > 0 && max >= 20 * min, points };
}
