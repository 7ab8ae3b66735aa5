// The registry: all models with their aliases, one model's versions and history, and one version.

import { renderPromoteButton, renderRollbackButton } from "./actions.js";
import { useQuery } from "./api.js";
import {
  renderCard,
  renderEmpty,
  renderFields,
  renderLoading,
  renderRunLink,
  renderVersionLink,
} from "./components.js";
import { formatCount, formatTimestamp } from "./format.js";
import { VersionLineageView } from "./lineage.js";
import { formatRoute, getQueryParam } from "./route.js";
import { createNumberColumn, renderTable } from "./table.js";
import { h } from "./vendor.js";

/** @typedef {Session | null | undefined} OptionalSession */

/** @param {{session: OptionalSession}} props */
export function RegistryView({ session }) {
  const models = useQuery("models");
  if (!models) return renderLoading();
  const [modelName, selector] = [getQueryParam("model"), getQueryParam("version")];
  if (!modelName) return [h("h1", null, "Registry"), renderOverview(models)];
  const model = models.find(({ name }) => name === modelName);
  if (!model) return renderNotFound("model", modelName);
  if (!selector) return renderModel(model, session);
  const version = model.versions.find(({ number }) => String(number) === selector);
  return version ? renderVersion(model, version, session) : renderNotFound("version", `${modelName}@${selector}`);
}

/** @param {string} kind @param {string} name */
const renderNotFound = (kind, name) => [
  h("h1", null, `No such ${kind}`),
  renderEmpty(`There is no ${kind} ${name}. `, h("a", { href: "#/registry" }, "Show all models")),
];

/** @param {Model} model */
const renderModelLink = ({ name }) => h("a", { href: formatRoute("registry", { model: name }) }, name);

/** @param {Model} model @param {number | null | undefined} number */
function renderVersionOf({ name, versions }, number) {
  if (!number) return null;
  const isDeleted = versions.every((version) => version.number !== number);
  return isDeleted ? `${name}@${number} (deleted)` : renderVersionLink(`${name}@${number}`);
}

/** @param {string} alias */
const renderAlias = (alias) => h("span", { class: "badge busy" }, alias);

/** @param {Model} model @param {number} number */
const listAliases = ({ aliases }, number) => Object.keys(aliases).filter((alias) => aliases[alias] === number);

/** @param {Model[]} models */
function renderOverview(models) {
  if (!models.length) {
    const hint = ["No model is registered. Add ", h("code", null, "register: NAME"), " to an experiment."];
    return renderCard("Models", renderEmpty(hint));
  }
  const renderAliases = (/** @type {Model} */ model) => {
    const renderEntry = (/** @type {[string, number]} */ [alias, number]) =>
      h("span", { class: "alias" }, renderAlias(alias), renderVersionOf(model, number));
    return model.moves.length ? Object.entries(model.aliases).map(renderEntry) : null;
  };
  const getLatest = (/** @type {Model} */ model) => model.versions.at(-1)?.number;
  const getUpdateTime = (/** @type {Model} */ { versions, moves }) =>
    Math.max(versions.at(-1)?.made.at ?? 0, moves.at(-1)?.made.at ?? 0) || null;
  /** @type {Column<Model>[]} */
  const columns = [
    { name: "Model", kind: "title", value: (model) => model.name, show: renderModelLink },
    { name: "Aliases", kind: "wide", value: (model) => Object.keys(model.aliases)[0], show: renderAliases },
    createNumberColumn("Versions", (model) => model.versions.length, formatCount),
    { name: "Latest", value: getLatest, show: (model) => renderVersionOf(model, getLatest(model)) },
    createNumberColumn("Updated", getUpdateTime, formatTimestamp),
  ];
  return renderCard(
    "Models",
    renderTable("models", models, columns, (model) => model.name),
  );
}

/** @param {Model} model @param {OptionalSession} session */
function renderModel(model, session) {
  const findLastChange = (/** @type {string} */ name) => model.moves.findLast(({ alias }) => alias === name);
  const currentChanges = Object.keys(model.aliases).flatMap((alias) => findLastChange(alias) ?? []);
  const renderAliasesOf = (/** @type {Version} */ { number }) =>
    listAliases(model, number).length ? listAliases(model, number).map(renderAlias) : null;
  const renderPromotion = (/** @type {Version} */ { number }) =>
    renderPromoteButton(session, { source: `${model.name}@${number}`, modelName: model.name });
  /** @type {Column<{made: AuditInfo}>[]} */
  const auditColumns = [
    { name: "When", value: ({ made }) => made.at, show: ({ made }) => formatTimestamp(made.at) },
    { name: "By", value: ({ made }) => made.by },
  ];
  /** @type {Column<AliasChange>[]} */
  const aliasColumns = [
    { name: "Alias", value: (change) => change.alias, show: (change) => renderAlias(change.alias) },
    { name: "Version", value: (change) => change.to, show: (change) => renderVersionOf(model, change.to) },
    ...auditColumns,
    {
      name: "Roll back",
      kind: "control",
      value: () => null,
      show: ({ alias }) => renderRollbackButton(session, model, alias) ?? false,
    },
  ];
  /** @type {Column<Version>[]} */
  const versionColumns = [
    { name: "Version", value: ({ number }) => number, show: ({ number }) => renderVersionOf(model, number) },
    { name: "Aliases", value: ({ number }) => listAliases(model, number)[0], show: renderAliasesOf },
    { name: "Run", value: ({ run }) => run, show: ({ run, attempt }) => renderRunLink(run, attempt) },
    { name: "Attempt", value: ({ attempt }) => attempt, kind: "number" },
    ...auditColumns,
    { name: "Promote", kind: "control", value: () => null, show: renderPromotion },
  ];
  /** @type {Column<AliasChange>[]} */
  const historyColumns = [
    { name: "Alias", value: (change) => change.alias },
    { name: "Move", value: (change) => change.kind },
    { name: "From", value: (change) => change.from, show: (change) => renderVersionOf(model, change.from) },
    { name: "To", value: (change) => change.to, show: (change) => renderVersionOf(model, change.to) },
    ...auditColumns,
  ];
  const hasAliases = model.moves.length > 0;
  const aliasTable = renderTable("aliases", currentChanges, aliasColumns, (change) => change.alias);
  const versionTable = renderTable("versions", model.versions.toReversed(), versionColumns, ({ number }) => number);
  return [
    h("h1", null, model.name),
    renderCard("Aliases", hasAliases ? aliasTable : renderEmpty("No version has an alias.")),
    renderCard("Versions", versionTable),
    hasAliases && renderCard("History of its aliases", renderTable("moves", model.moves.toReversed(), historyColumns)),
  ];
}

/** @param {Model} model @param {Version} version @param {OptionalSession} session */
function renderVersion(model, { number, made }, session) {
  const name = `${model.name}@${number}`;
  return [
    h(
      "div",
      { class: "heading" },
      h("h1", null, name, listAliases(model, number).map(renderAlias)),
      h("span", { class: "actions" }, renderPromoteButton(session, { source: name, modelName: model.name })),
    ),
    renderFields([
      ["Model", renderModelLink(model)],
      ["Registered", `${formatTimestamp(made.at)} by ${made.by}`],
    ]),
    h(VersionLineageView, { version: name }),
  ];
}
