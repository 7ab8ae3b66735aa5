// The workers of a coordinator, and those of one run.

import { useQuery } from "./api.js";
import { getAttemptKey, renderBadge, renderCard, renderEmpty, renderLoading, renderRunLink } from "./components.js";
import { formatCompact, formatCount, formatMilliseconds } from "./format.js";
import { createNumberColumn, renderTable } from "./table.js";
import { renderTimeline } from "./timeline.js";
import { formatMemory, renderFraction, renderPhaseBar, renderPhaseLegend, sumPhases } from "./timing.js";
import { h } from "./vendor.js";

export function WorkersView() {
  const pool = useQuery("workers");
  if (!pool) return renderLoading();
  const list = renderTable(
    "workers",
    pool.workers,
    [
      { name: "Worker", kind: "title", value: (worker) => worker.name },
      { name: "State", value: (worker) => worker.state, show: (worker) => renderBadge(worker.state) },
      { name: "Device", value: (worker) => worker.class + (worker.pool ? `, pool ${worker.pool}` : "") },
      {
        name: "Run",
        value: (worker) => worker.runs[0],
        show: (worker) => worker.runs[0] && [renderRunLink(worker.runs[0]), h("small", null, worker.stage)],
      },
      createNumberColumn("Cells/s", (worker) => worker.cells_a_second, formatCompact),
      { name: "Share of stage", value: (worker) => worker.share, show: (worker) => renderFraction(worker.share) },
      {
        name: "Step time",
        value: ({ step_seconds: seconds }) => seconds && sumPhases(seconds),
        show: ({ step_seconds: seconds }) =>
          seconds && h("span", { class: "meter" }, renderPhaseBar(seconds), formatMilliseconds(sumPhases(seconds))),
      },
      {
        name: "Utilization",
        value: ({ device }) => device?.utilization,
        show: ({ device }) => device && [renderFraction(device.utilization), h("small", null, formatMemory(device))],
      },
    ],
    (worker) => `${worker.name} ${worker.joined_at}`,
  );
  const hasStepTimes = pool.workers.some((worker) => worker.step_seconds);
  const none = renderEmpty("No worker is connected. Start one with ", h("code", null, "stemloop worker"), ".");
  return [
    h("h1", null, "Workers"),
    renderCard("Connected", pool.workers.length ? list : none, hasStepTimes && renderPhaseLegend()),
    renderTimeline(pool.timeline),
  ];
}

/** @param {{run: Run}} props */
export function RunWorkersView({ run }) {
  const entries = useQuery("log", getAttemptKey(run), run.ended_at != null);
  if (entries === undefined) return renderLoading();
  const sequenceCounts = run.stages.filter((stage) => !stage.cached).flatMap((stage) => Object.entries(stage.workers));
  const sumCounts = (/** @type {[string, number][]} */ entries) =>
    entries.reduce((total, [, value]) => total + value, 0);
  const total = sumCounts(sequenceCounts);
  const rows = [...Map.groupBy(sequenceCounts, ([name]) => name)].map(([name, workerCounts]) => ({
    name,
    stages: workerCounts.length,
    sequences: sumCounts(workerCounts),
  }));
  const list = renderTable("shares", rows, [
    { name: "Worker", kind: "title", value: (row) => row.name },
    createNumberColumn("Stages", (row) => row.stages, formatCount),
    createNumberColumn("Sequences", (row) => row.sequences, formatCount),
    { name: "Share", value: (row) => row.sequences, show: (row) => renderFraction(row.sequences / total) },
  ]);
  return [
    renderCard("Share of the work", total ? list : renderEmpty("No worker has computed for this run.")),
    renderTimeline(entries ?? []),
  ];
}
