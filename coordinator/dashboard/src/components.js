// Components that several views share.

import { embeddedReport } from "./api.js";
import { formatRoute, getQueryParam, getRoute, setQueryParams } from "./route.js";
import { h } from "./vendor.js";

/** The CSS class and icon of each state, so that color is not the only cue. @type {Record<string, [string, string]>} */
const STATE_STYLES = {
  done: ["good", "✓"],
  passed: ["good", "✓"],
  cached: ["good", "↺"],
  running: ["busy", "▶"],
  working: ["busy", "▶"],
  failed: ["bad", "✕"],
  gate_failed: ["bad", "✕"],
  waiting: ["warn", "◷"],
  queued: ["warn", "◷"],
  resting: ["warn", "◷"],
  cancelled: ["plain", "⊘"],
};

/** @param {string} state */
export const getStateStyle = (state) => STATE_STYLES[state] ?? ["plain", "○"];

/** @param {string} state */
export function renderBadge(state) {
  const [className, icon] = getStateStyle(state);
  return h("span", { class: `badge ${className}` }, h("span", { "aria-hidden": true }, icon), state.replace("_", " "));
}

/** @param {string} title @param {Child[]} children */
export const renderCard = (title, ...children) => h("section", { class: "card" }, h("h2", null, title), ...children);

/** @param {Child[]} children */
export const renderEmpty = (...children) => h("p", { class: "empty" }, ...children);

/** @param {Child[]} children */
export const renderHint = (...children) => h("p", { class: "hint" }, ...children);

/** @param {string} tone A class of `STATE_STYLES`. @param {Child[]} children */
export const renderNotice = (tone, ...children) => h("p", { class: `notice ${tone}` }, ...children);

/** Reports a query parameter that selects nothing, instead of displaying something else. @param {string} message */
export const renderSelectionError = (message) =>
  renderNotice("bad", `${message} `, h("a", { href: `#/${getRoute().path}` }, "Clear the selection"));

/** @param {Child[]} children */
export const renderToolbar = (...children) => h("div", { class: "toolbar" }, ...children);

export const renderLoading = () => h("p", { class: "empty loading" }, "Loading…");

/**
 * The attempt's identifier in links and requests. A report holds one attempt, under the name of its run.
 * @param {{run: string, attempt?: number}} id
 */
export const getAttemptKey = ({ run, attempt }) => (embeddedReport || !attempt ? run : `${run}.${attempt}`);

/** A report has no other run to link to. @param {string} run @param {number} [attempt] */
export const renderRunLink = (run, attempt) =>
  embeddedReport && embeddedReport.run !== run
    ? run
    : h("a", { href: `#/runs/${getAttemptKey({ run, attempt })}` }, run);

/** @param {Run} run @param {string} stage */
export const renderStageLink = (run, stage) =>
  h("a", { href: formatRoute(`runs/${getAttemptKey(run)}`, { stage }) }, stage);

/** A report has the page of its own version only. @param {string} name As in `rna@3`. */
export function renderVersionLink(name) {
  const [model, version] = name.split("@");
  const isAvailable = !embeddedReport || embeddedReport.answers[`version?of=${name}`];
  return isAvailable ? h("a", { href: formatRoute("registry", { model, version }) }, name) : name;
}

/** Each tag links to the search for it. @param {string[] | undefined} tags */
export function renderTags(tags) {
  const renderTag = (/** @type {string} */ tag) =>
    h("a", { class: "tag", href: embeddedReport ? undefined : formatRoute("runs", { find: tag }) }, tag);
  return tags?.length ? h("span", { class: "tags" }, tags.map(renderTag)) : null;
}

/** @param {number} fraction From 0 to 1. @param {string} text */
export const renderMeter = (fraction, text) =>
  h("span", { class: "meter" }, h("progress", { value: fraction, "aria-hidden": true }), text);

/** Fields without a value are omitted. @param {[string, Child][]} fields */
export function renderFields(fields) {
  const definedFields = fields.filter(([, value]) => value != null);
  return h(
    "dl",
    { class: "facts" },
    definedFields.map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))),
  );
}

/**
 * @param {string} label
 * @param {(string | [string, string])[]} options Values, or pairs of a value and its text.
 * @param {string} value
 * @param {(value: string) => void} onSelect
 */
export function renderSelect(label, options, value, onSelect) {
  const onChange = (/** @type {{target: HTMLSelectElement}} */ event) => onSelect(event.target.value);
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  const items = pairs.map(([value, text]) => h("option", { key: value, value }, text));
  const select = h("select", { value, onChange, "aria-label": label }, items);
  return h("label", { class: "picker" }, h("span", null, label), select);
}

/** @param {string} label */
export function renderSearchBox(label) {
  const onInput = (/** @type {{target: HTMLInputElement}} */ event) => setQueryParams({ find: event.target.value });
  return h("label", { class: "picker" }, label, h("input", { type: "search", value: getQueryParam("find"), onInput }));
}

/** @param {[Child, string][]} items Pairs of a 28 by 14 px SVG symbol and its label. */
export function renderLegend(items) {
  const renderSwatch = (/** @type {Child} */ symbol) =>
    h("svg", { width: 28, height: 14, "aria-hidden": true }, symbol);
  return h(
    "ul",
    { class: "legend" },
    items.map(([symbol, label]) => h("li", null, renderSwatch(symbol), label)),
  );
}
