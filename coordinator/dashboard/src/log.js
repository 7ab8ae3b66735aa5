// A run's log, newest first.

import { useQuery } from "./api.js";
import { getAttemptKey, renderCard, renderEmpty, renderLoading, renderSearchBox, renderToolbar } from "./components.js";
import { formatTimestamp } from "./format.js";
import { filterRows, renderTable } from "./table.js";
import { h } from "./vendor.js";

/** @type {Column<LogEntry>[]} */
export const LOG_COLUMNS = [
  { name: "Time", value: (entry) => entry.micros, show: (entry) => formatTimestamp(entry.micros / 1e6) },
  { name: "Stage", value: (entry) => entry.stage },
  {
    name: "Message",
    kind: "wide",
    value: (entry) => entry.message,
    show: (entry) => [entry.level === "warning" && h("strong", { class: "warn" }, "Warning: "), entry.message],
  },
];

/** @param {{run: Run}} props */
export function LogView({ run }) {
  const entries = useQuery("log", getAttemptKey(run), run.ended_at != null);
  if (entries === undefined) return renderLoading();
  const visible = filterRows(entries ?? [], LOG_COLUMNS);
  return renderCard(
    "Log",
    renderToolbar(renderSearchBox("Find")),
    visible.length ? renderTable("log", visible.toReversed(), LOG_COLUMNS) : renderEmpty("No lines."),
  );
}
