// A table whose sort order and page are query parameters. On a narrow screen, each row wraps into labelled fields.

import { formatCount } from "./format.js";
import { getQueryParam, withQueryParams } from "./route.js";
import { h } from "./vendor.js";

const PAGE_SIZE = 100;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @template Row
 * @param {string} id Unique within its view.
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {(row: Row) => string | number} [getKey] Identifies a row, so that its controls stay with it when rows move.
 */
export function renderTable(id, rows, columns, getKey) {
  const [orderParam, pageParam] = [`${id}-order`, `${id}-page`];
  const descending = getQueryParam(orderParam).startsWith("-");
  const sortColumn = columns.find((column) => column.name === getQueryParam(orderParam).slice(Number(descending)));
  const sorted = sortColumn
    ? rows.toSorted((a, b) => compareValues(sortColumn.value(a), sortColumn.value(b), descending))
    : rows;
  const pageCount = Math.ceil(rows.length / PAGE_SIZE);
  const page = Math.max(0, Math.min(pageCount - 1, Math.floor(Number(getQueryParam(pageParam))) || 0));

  const head = columns.map((column) => {
    if (column.kind === "control") return h("th", { scope: "col", class: column.kind, "aria-label": column.name });
    const href = withQueryParams({
      [orderParam]: column === sortColumn && !descending ? `-${column.name}` : column.name,
      [pageParam]: "",
    });
    const sort = column === sortColumn ? (descending ? "descending" : "ascending") : undefined;
    return h("th", { scope: "col", class: column.kind, "aria-sort": sort }, h("a", { href }, column.name));
  });
  const renderCell = (/** @type {Row} */ row, /** @type {Column<Row>} */ column) => {
    const content = renderContent(row, column);
    const className = [column.kind, content == null && "missing"].filter(Boolean).join(" ");
    return h("td", { class: className || undefined, "data-label": column.name }, content ?? "–");
  };
  const renderRow = (/** @type {Row} */ row) =>
    h(
      "tr",
      { key: getKey?.(row) },
      columns.map((column) => renderCell(row, column)),
    );
  const body = sorted.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(renderRow);
  const renderPageLink = (/** @type {number} */ targetPage, /** @type {string} */ text) =>
    targetPage >= 0 && targetPage < pageCount
      ? h("a", { href: withQueryParams({ [pageParam]: String(targetPage) }) }, text)
      : h("span", null, text);
  const rowRange = `${formatCount(page * PAGE_SIZE + 1)} to ${formatCount(page * PAGE_SIZE + body.length)} of ${formatCount(rows.length)}`;
  const table = h("table", { id, class: "data" }, h("thead", null, h("tr", null, head)), h("tbody", null, body));
  return [
    h("div", { class: "scroll" }, table),
    pageCount > 1 &&
      h(
        "p",
        { class: "pages" },
        renderPageLink(page - 1, "Previous"),
        h("span", null, rowRange),
        renderPageLink(page + 1, "Next"),
      ),
  ];
}

/**
 * @template Row
 * @param {string} name
 * @param {(row: Row) => number | null | undefined} value
 * @param {(value: number) => string} format
 * @returns {Column<Row>}
 */
export const createNumberColumn = (name, value, format) => ({
  name,
  value,
  show: (row) => {
    const number = value(row);
    return number == null ? null : format(number);
  },
  kind: "number",
});

/**
 * Returns the rows whose displayed text contains every word in the search box.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function filterRows(rows, columns) {
  const words = getQueryParam("find").toLowerCase().split(/\s+/).filter(Boolean);
  const isMatch = (/** @type {Row} */ row) => {
    const text = extractText(columns.map((column) => renderContent(row, column))).toLowerCase();
    return words.every((word) => text.includes(word));
  };
  return words.length ? rows.filter(isMatch) : rows;
}

/** @template Row @param {Row} row @param {Column<Row>} column */
const renderContent = (row, column) => (column.show ?? column.value)(row);

/** @param {unknown} child @returns {string} */
function extractText(child) {
  if (Array.isArray(child)) return child.map(extractText).join(" ");
  if (typeof child === "string" || typeof child === "number") return String(child);
  const children = /** @type {{props?: {children: unknown}} | null} */ (child)?.props?.children;
  return children == null ? "" : extractText(children);
}

/** Missing values sort last in both directions. @param {unknown} a @param {unknown} b @param {boolean} descending */
function compareValues(a, b, descending) {
  if (a == null || b == null) return Number(a == null) - Number(b == null);
  const order = typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b));
  return descending ? -order : order;
}
