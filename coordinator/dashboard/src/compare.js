// Runs and trials side by side: their curves on shared axes, and the settings that differ.

import { embeddedReport, useQueries, useQuery } from "./api.js";
import { Chart, SERIES_COLORS } from "./chart.js";
import {
  getAttemptKey,
  renderBadge,
  renderCard,
  renderEmpty,
  renderHint,
  renderLoading,
  renderNotice,
  renderSelect,
  renderSelectionError,
  renderToolbar,
} from "./components.js";
import { getCurvePoints, getValidationPoints } from "./curves.js";
import { formatCount, formatScore, formatSetting } from "./format.js";
import { formatRoute, getQueryParam, pinDefaults, setQueryParams } from "./route.js";
import { setSelectedEntries } from "./selection.js";
import { getLocalName, getValidationF1, isModelStage, listRungStages } from "./stages.js";
import { createNumberColumn, renderTable } from "./table.js";
import { h, useLayoutEffect } from "./vendor.js";

/** Each color is used solid, and then dashed. */
const MAX_ENTRIES = 2 * SERIES_COLORS.length;

/**
 * A run, or one of its trials.
 * @typedef {{id: string, label: string, run: Run, trial?: Trial, lineage?: Lineage | null, stages: Stage[], color: string, isDashed: boolean}} Entry
 */

/** @param {string[]} ids */
function setEntryIds(ids) {
  setSelectedEntries([...new Set(ids)]);
  setQueryParams({ of: [...new Set(ids)].join(), stage: "" });
}

export function CompareView() {
  const allIds = [...new Set(getQueryParam("of").split(",").filter(Boolean))];
  const ids = allIds.slice(0, MAX_ENTRIES);
  const runIds = ids.map((id) => id.split(":")[0]);
  const [runs, lineages] = [useQueries("run", runIds), useQueries("lineage", runIds, true)];
  const isLoading = runs.includes(undefined) || lineages.includes(undefined);
  const entries = ids.flatMap((id, index) => createEntry(id, index, runs[index], lineages[index]) ?? []);
  const names = [...new Set(entries.flatMap(({ stages }) => stages.map(({ name }) => getLocalName(name))))];
  const name = getQueryParam("stage") || selectDefaultStageName(entries, names);
  useLayoutEffect(() => {
    setSelectedEntries(allIds);
    if (!isLoading) pinDefaults({ stage: name });
  });
  const unknownIds = isLoading ? [] : ids.filter((id) => entries.every((entry) => entry.id !== id));
  const stagePicker = renderSelect("Stage", names, name, (stage) => setQueryParams({ stage }));
  const renderContent = () => [
    renderEntryTable(entries, name, allIds),
    renderCard("Curves", renderToolbar(stagePicker), renderCurves(entries, name)),
    renderDifferences(entries),
  ];
  const renderBody = () => {
    if (!entries.length) return renderCard("Runs", renderEmpty("Select runs in the list, or trials in a leaderboard."));
    return names.length && !names.includes(name) ? renderSelectionError(`None has stage ${name}.`) : renderContent();
  };
  return [
    h("h1", null, "Compare"),
    renderToolbar(h(RunPicker, { ids: allIds })),
    unknownIds.length > 0 && renderNotice("bad", `There is no run or trial ${unknownIds.join(", ")}.`),
    allIds.length > ids.length && renderNotice("warn", `The first ${MAX_ENTRIES} of ${allIds.length} are shown.`),
    isLoading ? renderLoading() : renderBody(),
  ];
}

/** @param {{ids: string[]}} props */
function RunPicker({ ids }) {
  const runs = useQuery("runs", undefined, true) ?? [];
  const options = runs.toSorted((a, b) => b.submitted_at - a.submitted_at).map(getAttemptKey);
  if (embeddedReport) return null;
  return renderSelect("Add", [["", "Choose a run"], ...options], "", (id) => setEntryIds([...ids, id]));
}

/**
 * Returns undefined if the run or the trial does not exist. A sweep stands for its best trial.
 * @param {string} id @param {number} index @param {Run | null | undefined} run @param {Lineage | null | undefined} lineage
 * @returns {Entry | undefined}
 */
function createEntry(id, index, run, lineage) {
  const trialName = id.split(":")[1];
  const trial = run?.trials.find(({ trial }) => !trialName || trial === trialName);
  if (!run || (trialName && !trial)) return;
  const label = [run.attempt > 1 ? `${run.run}.${run.attempt}` : run.run, trial?.trial].filter(Boolean).join(" ");
  const [color, isDashed] = [SERIES_COLORS[index % SERIES_COLORS.length], index >= SERIES_COLORS.length];
  return { id, label, run, trial, lineage, stages: listRungStages(run, trial).filter(isModelStage), color, isDashed };
}

/** Runs with different length buckets have different names for one stage. @param {Entry} entry @param {string} name */
function findStage({ stages }, name) {
  const getStem = (/** @type {string} */ name) => getLocalName(name).replace(/\/\d+$/, "");
  return (
    stages.find((stage) => getLocalName(stage.name) === name) ??
    stages.find((stage) => getStem(stage.name) === getStem(name))
  );
}

/** Selects the first stage that has the most distinct curves. @param {Entry[]} entries @param {string[]} names */
function selectDefaultStageName(entries, names) {
  const countCurves = (/** @type {string} */ name) =>
    new Set(entries.flatMap((entry) => findStage(entry, name)?.key ?? [])).size;
  return names.toSorted((a, b) => countCurves(b) - countCurves(a))[0] ?? "";
}

/** @param {Entry} entry */
const getKeyClass = ({ color, isDashed }) => `keyed ${color}${isDashed ? " dashed" : ""}`;

/** @param {Entry[]} entries @param {string} name @param {string[]} ids */
function renderEntryTable(entries, name, ids) {
  const renderLink = (/** @type {Entry} */ entry) => {
    const params = { trial: entry.trial?.trial ?? "", stage: findStage(entry, name)?.name ?? "" };
    const href = formatRoute(`runs/${getAttemptKey(entry.run)}`, params);
    return h("a", { href, class: getKeyClass(entry) }, entry.run.run);
  };
  const renderTrialPicker = (/** @type {Entry} */ { id, label, run, trial }) => {
    const selectTrial = (/** @type {string} */ name) =>
      setEntryIds(ids.map((other) => (other === id ? `${getAttemptKey(run)}:${name}` : other)));
    const names = run.trials.map(({ trial }) => trial);
    return trial && renderSelect(`Trial of ${label}`, names, trial.trial, selectTrial);
  };
  const renderRemoveButton = (/** @type {Entry} */ { id, label }) => {
    const onClick = () => setEntryIds(ids.filter((other) => other !== id));
    return h("button", { type: "button", onClick, "aria-label": `Remove ${label}` }, "Remove");
  };
  const getState = (/** @type {Entry} */ { run, trial }) => (trial ?? run).state;
  const getF1 = (/** @type {Stage | undefined} */ stage) => stage && getValidationF1(stage);
  /** @type {Column<Entry>[]} */
  const columns = [
    { name: "Run", kind: "title", value: (entry) => entry.run.run, show: renderLink },
    { name: "Attempt", kind: "number", value: (entry) => entry.run.attempt },
    { name: "Trial", value: (entry) => entry.trial?.trial, show: renderTrialPicker },
    { name: "State", value: getState, show: (entry) => renderBadge(getState(entry)) },
    { name: "Stage", value: (entry) => getLocalName(findStage(entry, name)?.name ?? "none") },
    createNumberColumn("Steps", (entry) => findStage(entry, name)?.steps, formatCount),
    createNumberColumn("Valid F1", (entry) => getF1(findStage(entry, name)), formatScore),
    { name: "Remove", kind: "control", value: () => null, show: renderRemoveButton },
  ];
  return renderCard(
    "Runs",
    renderTable("compared", entries, columns, (entry) => entry.id),
  );
}

/** @param {Entry[]} entries @param {string} name */
function renderCurves(entries, name) {
  const renderChart = (/** @type {string} */ title, /** @type {(stage: Stage) => Pair[]} */ getPoints) => {
    const series = entries.flatMap((entry) => {
      const stage = findStage(entry, name);
      return stage
        ? { label: entry.label, color: entry.color, isDashed: entry.isDashed, points: getPoints(stage) }
        : [];
    });
    return h(Chart, { title, x: "step", series });
  };
  return h(
    "div",
    { class: "charts two-columns" },
    renderChart("Validation F1", (stage) => getValidationPoints(stage, "f1")),
    renderChart("Validation loss", (stage) => getValidationPoints(stage, "loss")),
    renderChart("Training loss", (stage) => getCurvePoints(stage, "loss")),
    renderChart("Learning rate", (stage) => getCurvePoints(stage, "rate")),
  );
}

/** @param {Entry} entry @returns {Record<string, unknown>} */
function listSettings({ run, trial, lineage }) {
  const { sweep, settings, provenance } = lineage ?? {};
  return {
    ...settings,
    ...(trial && sweep?.trial_settings[trial.trial]),
    ...trial?.settings,
    ...(sweep?.halving && { [sweep.halving.key]: trial?.budget }),
    "data (SHA-256)": provenance?.sources.map((source) => source.sha256.slice(0, 12)).join(", "),
    "git commit": provenance?.git_commit,
    "device class": run.class,
    "stemloop version": run.code_version,
  };
}

/** @param {Entry[]} entries */
function renderDifferences(entries) {
  const settings = entries.map(listSettings);
  const formatValues = (/** @type {string} */ key) =>
    settings.map((values) => (values[key] == null ? "–" : formatSetting(values[key])));
  const keys = [...new Set(settings.flatMap(Object.keys))].sort().filter((key) => new Set(formatValues(key)).size > 1);
  const head = entries.map((entry) => h("th", { scope: "col" }, h("span", { class: getKeyClass(entry) }, entry.label)));
  const renderRow = (/** @type {string} */ key) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, key),
      formatValues(key).map((value, index) => h("td", { class: getKeyClass(entries[index]) }, value)),
    );
  const table = h(
    "table",
    { id: "differences" },
    h("thead", null, h("tr", null, h("th", { scope: "col" }, "Setting"), head)),
    h("tbody", null, keys.map(renderRow)),
  );
  return renderCard(
    "Settings that differ",
    entries.some((entry) => !entry.lineage) && renderNotice("warn", "An experiment is no longer in the store."),
    keys.length ? h("div", { class: "scroll" }, table) : renderEmpty("None."),
    keys.some((key) => key.startsWith("data")) &&
      renderHint("The data differs, so the scores are of different records."),
  );
}
