// Worker events: a timeline with one row per worker, and a table.

import { useElementWidth } from "./axis.js";
import { renderCard, renderEmpty, renderHint, renderLegend } from "./components.js";
import { formatTimestamp, truncateText } from "./format.js";
import { LOG_COLUMNS } from "./log.js";
import { renderTable } from "./table.js";
import { h } from "./vendor.js";

const MAX_ROWS = 24;
const ROW_HEIGHT = 26;
const EVENT_SYMBOLS = {
  connected: ["M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "connected"],
  turned_away: ["M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0M-4 4L4-4", "rejected"],
  joined: ["M-4-5L5 0L-4 5Z", "joined a stage"],
  lost: ["M-5-5L5 5M-5 5L5-5", "lost"],
  preempted: ["M0-6L5 0L0 6L-5 0Z", "pre-empted"],
  regrouped: ["M-3-6V6M3-6V6", "group reconfigured"],
  disconnected: ["M-4-4H4V4H-4Z", "disconnected"],
};

/** @param {LogEntry[]} entries */
export function renderTimeline(entries) {
  const events = entries.filter((entry) => entry.change);
  if (!events.length) return renderCard("Timeline", renderEmpty("No worker events."));
  const rows = [...Map.groupBy(events.toReversed(), (entry) => entry.worker)];
  const visible = rows.slice(0, MAX_ROWS).sort(([a], [b]) => (a ?? "\uffff").localeCompare(b ?? "\uffff"));
  const kinds = Object.entries(EVENT_SYMBOLS).filter(([change]) => events.some((entry) => entry.change === change));
  return renderCard(
    "Timeline",
    renderLegend(kinds.map(([change, [, label]]) => [renderSymbol(change, 14, 7, label), label])),
    h(TimelineDiagram, { rows: visible, first: entries[0].micros, last: entries[entries.length - 1].micros }),
    rows.length > MAX_ROWS && renderHint(`Showing the ${MAX_ROWS} workers with the latest events, of ${rows.length}.`),
    renderTable("changes", events.toReversed(), LOG_COLUMNS),
  );
}

/** @param {{rows: [string | null, LogEntry[]][], first: number, last: number}} props */
function TimelineDiagram({ rows, first, last }) {
  const { ref, width } = useElementWidth();
  const [left, right] = [Math.min(190, 0.36 * width), width - 10];
  const getX = (/** @type {number} */ micros) => left + ((right - left) * (micros - first)) / (last - first || 1);
  const renderRow = (/** @type {[string | null, LogEntry[]]} */ [worker, entries], /** @type {number} */ index) =>
    h(
      "g",
      { transform: `translate(0 ${(index + 0.5) * ROW_HEIGHT})` },
      h("text", { dy: 4, class: worker ? undefined : "quiet" }, truncateText(worker ?? "groups", Math.floor(left / 8))),
      h("path", { d: `M${left} 0H${right}`, class: "rule" }),
      entries.toReversed().map((entry) => renderSymbol(entry.change ?? "", getX(entry.micros), 0, entry.message)),
    );
  const bottom = rows.length * ROW_HEIGHT + 16;
  const formatTime = (/** @type {number} */ micros) => formatTimestamp(micros / 1e6).slice(width < 600 ? 11 : 0);
  const diagram = h(
    "svg",
    { class: "timeline", width, height: bottom + 6, role: "img", "aria-label": "The list below" },
    rows.map(renderRow),
    h("text", { x: left, y: bottom, class: "quiet" }, formatTime(first)),
    h("text", { x: right, y: bottom, class: "quiet", "text-anchor": "end" }, formatTime(last)),
  );
  return h("div", { ref, class: "diagram" }, width > 0 && diagram);
}

/** @param {string} change @param {number} x @param {number} y @param {string} title */
function renderSymbol(change, x, y, title) {
  const [d] = EVENT_SYMBOLS[/** @type {keyof typeof EVENT_SYMBOLS} */ (change)];
  return h("path", { d, class: `sign ${change}`, transform: `translate(${x} ${y})` }, h("title", null, title));
}
