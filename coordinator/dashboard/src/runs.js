// The queue of active runs, the completed runs, and the attempts of one run.

import { useCurrentTime, useQuery } from "./api.js";
import {
  getAttemptKey,
  renderBadge,
  renderCard,
  renderEmpty,
  renderHint,
  renderLoading,
  renderMeter,
  renderRunLink,
  renderSearchBox,
  renderTags,
  renderToolbar,
  renderVersionLink,
} from "./components.js";
import { formatCount, formatDuration, formatScore, formatTimestamp, truncateText } from "./format.js";
import { createSelectionColumn, renderCompareLink } from "./selection.js";
import { createNumberColumn, filterRows, renderTable } from "./table.js";
import { h } from "./vendor.js";

/** @type {Column<RunSummary>[]} */
const LEADING_COLUMNS = [
  createSelectionColumn(getAttemptKey),
  {
    name: "Run",
    kind: "title",
    value: (run) => run.run,
    show: (run) => [renderRunLink(run.run, run.attempt), renderTags(run.tags)],
  },
  { name: "Attempt", value: (run) => run.attempt, kind: "number" },
  { name: "State", value: (run) => run.state, show: (run) => renderBadge(run.state) },
];

/** @type {Column<RunSummary>[]} */
const SUBMISSION_COLUMNS = [
  { name: "Submitter", value: (run) => run.submitter },
  { name: "Submitted", value: (run) => run.submitted_at, show: (run) => formatTimestamp(run.submitted_at) },
];

/** @type {Column<RunSummary>[]} */
const RESULT_COLUMNS = [
  ...LEADING_COLUMNS,
  createNumberColumn("Valid F1", (run) => run.valid_f1, formatScore),
  createNumberColumn("Test F1", (run) => run.test_f1, formatScore),
  ...SUBMISSION_COLUMNS,
  createNumberColumn("Device time", (run) => run.device_seconds, formatDuration),
  {
    name: "Outcome",
    kind: "wide",
    value: (run) => run.reason ?? run.version,
    show: (run) => (run.reason ? truncateText(run.reason, 110) : run.version && renderVersionLink(run.version)),
  },
];

/** @param {number} currentTime @returns {Column<RunSummary>[]} */
function createQueueColumns(currentTime) {
  const getProgress = (/** @type {RunSummary} */ run) => run.stages_done / (run.stages || 1);
  return [
    ...LEADING_COLUMNS,
    ...SUBMISSION_COLUMNS,
    createNumberColumn("Elapsed", (run) => Math.max(0, currentTime - run.submitted_at), formatDuration),
    createNumberColumn("Priority", (run) => run.priority, formatCount),
    {
      name: "Stages",
      value: getProgress,
      show: (run) => (run.stages ? renderMeter(getProgress(run), `${run.stages_done}/${run.stages}`) : null),
    },
    { name: "Wait reason", value: (run) => run.reason, kind: "wide" },
  ];
}

export function RunListView() {
  const runs = useQuery("runs");
  const activeRuns = (runs ?? [])
    .filter((run) => run.ended_at == null)
    .sort((a, b) => b.priority - a.priority || a.submitted_at - b.submitted_at);
  const queueColumns = createQueueColumns(useCurrentTime(activeRuns.length > 0));
  if (!runs) return renderLoading();
  const completedRuns = runs
    .filter((run) => run.ended_at != null)
    .sort((a, b) => Number(b.ended_at) - Number(a.ended_at));
  const idle = ["Nothing is running. Send an experiment with ", h("code", null, "stemloop submit"), "."];
  return [
    h("h1", null, "Runs"),
    renderToolbar(renderSearchBox("Find")),
    renderCompareLink(),
    renderCard("Queue", activeRuns.length ? renderMatches("queue", activeRuns, queueColumns) : renderEmpty(idle)),
    renderCard(
      "Ended",
      completedRuns.length
        ? renderMatches("ended", completedRuns, RESULT_COLUMNS)
        : renderEmpty("No run has ended yet."),
    ),
  ];
}

/** @param {string} id @param {RunSummary[]} runs @param {Column<RunSummary>[]} columns */
function renderMatches(id, runs, columns) {
  const matches = filterRows(runs, columns);
  return matches.length ? renderTable(id, matches, columns, getAttemptKey) : renderEmpty("No run matches.");
}

/** @param {{run: Run}} props */
export function AttemptsView({ run }) {
  const runs = useQuery("runs");
  if (!runs) return renderLoading();
  const attempts = runs.filter((other) => other.run === run.run).sort((a, b) => b.attempt - a.attempt);
  return renderCard(
    "Attempts",
    renderHint("Each submission of the same experiment and records is an attempt. It reuses the stages that exist."),
    renderCompareLink(),
    renderTable("attempts", attempts, RESULT_COLUMNS, getAttemptKey),
  );
}
