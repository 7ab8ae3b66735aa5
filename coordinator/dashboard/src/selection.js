// The runs and trials that are selected for comparison. An entry is `ATTEMPT` or `ATTEMPT:TRIAL`.

import { formatRoute } from "./route.js";
import { h } from "./vendor.js";

/** The selection outlives a view, so that it can combine runs with the trials of several sweeps. @type {string[]} */
let selectedEntries = [];

/** @param {string[]} entries */
export function setSelectedEntries(entries) {
  selectedEntries = entries;
}

export const formatCompareRoute = (entries = selectedEntries) => formatRoute("compare", { of: entries.join() });

/** @param {string[]} entries */
function updateSelection(entries) {
  setSelectedEntries(entries);
  dispatchEvent(new Event("comparisonchange"));
}

/**
 * Returns a column of checkboxes.
 * @template Row
 * @param {(row: Row) => string} getEntry
 * @returns {Column<Row>}
 */
export function createSelectionColumn(getEntry) {
  const renderCheckbox = (/** @type {string} */ entry) => {
    const checked = selectedEntries.includes(entry);
    const onChange = () =>
      updateSelection(checked ? selectedEntries.filter((other) => other !== entry) : [...selectedEntries, entry]);
    return h("input", { type: "checkbox", checked, onChange, "aria-label": `Compare ${entry}` });
  };
  return { name: "Compare", kind: "control", value: () => null, show: (row) => renderCheckbox(getEntry(row)) };
}

/** The link to the comparison, once something is selected. */
export const renderCompareLink = () =>
  selectedEntries.length > 0 &&
  h(
    "span",
    { class: "actions floating" },
    h("a", { class: "button primary", href: formatCompareRoute() }, `Compare ${selectedEntries.length}`),
    h("button", { type: "button", onClick: () => updateSelection([]) }, "Clear"),
  );
