// One run: its header, and its tabs.

import { renderCancelButton, renderPromoteButton } from "./actions.js";
import { embeddedReport, useCurrentTime, useQuery } from "./api.js";
import {
  getAttemptKey,
  getStateStyle,
  renderBadge,
  renderCard,
  renderEmpty,
  renderFields,
  renderLoading,
  renderNotice,
  renderStageLink,
  renderTags,
  renderVersionLink,
} from "./components.js";
import { formatCount, formatDuration, formatScore, formatTimestamp } from "./format.js";
import { describeFailedGates } from "./gates.js";
import { RunLineageView } from "./lineage.js";
import { LogView } from "./log.js";
import { PredictionsView } from "./predictions.js";
import { formatRoute, getQueryParam } from "./route.js";
import { AttemptsView } from "./runs.js";
import { getStageState, getValidationF1 } from "./stages.js";
import { SweepView } from "./sweep.js";
import { createNumberColumn, renderTable } from "./table.js";
import { formatRemainingTime } from "./timing.js";
import { TrainingView } from "./training.js";
import { h } from "./vendor.js";
import { RunWorkersView } from "./workers.js";

/** @param {{id: string, tab: string, session: Session | null | undefined}} props */
export function RunView({ id, tab, session }) {
  const run = useQuery("run", id);
  if (run === undefined) return renderLoading();
  if (!run) {
    const message = embeddedReport ? `This report does not contain ${id}.` : `There is no run ${id}.`;
    return [h("h1", null, "No such run"), renderEmpty(message)];
  }
  const trains = !run.stages.some((stage) => stage.kind === "predict");
  /** @type {[string, string, boolean, () => Child][]} */
  const tabs = [
    ["", trains ? "Training" : "Progress", true, () => h(TrainingView, { run })],
    ["sweep", "Sweep", run.trials.length > 0, () => h(SweepView, { run })],
    ["stages", "Stages", true, () => renderStageList(run)],
    ["predictions", "Predictions", trains, () => h(PredictionsView, { run })],
    ["workers", "Workers", true, () => h(RunWorkersView, { run })],
    ["log", "Log", true, () => h(LogView, { run })],
    ["lineage", "Lineage", trains, () => h(RunLineageView, { run })],
    ["attempts", "Attempts", !embeddedReport, () => h(AttemptsView, { run })],
  ];
  const available = tabs.filter(([, , isAvailable]) => isAvailable);
  const [current, , , renderView] = available.find(([name]) => name === tab) ?? available[0];
  const selection = { trial: getQueryParam("trial"), stage: getQueryParam("stage") };
  const renderLink = (/** @type {(typeof tabs)[0]} */ [name, title]) => {
    const href = formatRoute(`runs/${id}/${name}`, selection);
    return h("a", { key: name, href, "aria-current": name === current ? "page" : undefined }, title);
  };
  return [
    h(RunHeader, { run, session }),
    h("nav", { class: "tabs", "aria-label": "This run" }, available.map(renderLink)),
    h("div", { key: current }, renderView()),
  ];
}

/** @param {{run: Run, session: Session | null | undefined}} props */
function RunHeader({ run, session }) {
  const isActive = run.ended_at == null;
  const currentTime = useCurrentTime(isActive);
  const gateFailure = describeFailedGates(run.gates);
  const reason = run.state === "gate_failed" ? gateFailure : run.reason;
  const promotion = {
    source: getAttemptKey(run),
    modelName: (run.registered?.version ?? run.gates.find((gate) => gate.champion)?.champion)?.split("@")[0],
    warning: gateFailure ?? (run.state === "done" ? undefined : "This attempt did not succeed."),
  };
  const actions = [renderCancelButton(session, run), run.model && renderPromoteButton(session, promotion)];
  return [
    h(
      "div",
      { class: "heading" },
      h("h1", null, run.run, renderBadge(run.state), renderTags(run.tags)),
      h("span", { class: "actions" }, actions),
    ),
    reason && renderNotice(getStateStyle(run.state)[0], reason),
    renderFields([
      ["Attempt", run.attempt],
      ["Submitted", `${formatTimestamp(run.submitted_at)} by ${run.submitter}`],
      ["Elapsed", formatDuration(Math.max(0, (run.ended_at ?? currentTime) - run.submitted_at))],
      ["Remaining", isActive ? formatRemainingTime(run.remaining_seconds) : null],
      ["Device time", formatDuration(run.device_seconds)],
      ["Device", run.class],
      ["Registered", run.registered && renderRegistration(run.registered)],
    ]),
  ];
}

/** @param {Registration} registration */
const renderRegistration = ({ version, alias, note }) => [
  renderVersionLink(version),
  alias && !note && `, promoted to ${alias}`,
  note && `; ${note}`,
];

/** @param {Run} run */
function renderStageList(run) {
  /** @type {Column<Stage>[]} */
  const columns = [
    { name: "Stage", kind: "title", value: (stage) => stage.name, show: ({ name }) => renderStageLink(run, name) },
    { name: "State", value: getStageState, show: (stage) => renderBadge(getStageState(stage)) },
    createNumberColumn("Steps", (stage) => stage.steps, formatCount),
    createNumberColumn("Planned", (stage) => stage.planned_steps, formatCount),
    createNumberColumn("Reused", (stage) => stage.reused_steps, formatCount),
    createNumberColumn("Elapsed", (stage) => stage.elapsed_seconds, formatDuration),
    createNumberColumn("Remaining", (stage) => stage.remaining_seconds, formatDuration),
    createNumberColumn("Valid F1", getValidationF1, formatScore),
    createNumberColumn("Test F1", (stage) => stage.metrics.test?.f1, formatScore),
    { name: "Last note", value: (stage) => stage.error ?? stage.notes.at(-1), kind: "wide" },
  ];
  const usedColumns = columns.filter((column) => run.stages.some((stage) => column.value(stage) != null));
  return renderCard(
    "Stages",
    renderTable("stages", run.stages, usedColumns, (stage) => stage.name),
  );
}
