// The lineage of a run's models, and that of a registered version.

import { useQuery } from "./api.js";
import {
  getAttemptKey,
  renderCard,
  renderEmpty,
  renderFields,
  renderHint,
  renderLoading,
  renderRunLink,
  renderVersionLink,
} from "./components.js";
import { formatCount, formatSetting, formatTimestamp } from "./format.js";
import { listRungStages } from "./stages.js";
import { createNumberColumn, renderTable } from "./table.js";
import { h } from "./vendor.js";

/** @param {{run: Run}} props */
export function RunLineageView({ run }) {
  const lineage = useQuery("lineage", getAttemptKey(run), true);
  if (lineage === undefined) return renderLoading();
  if (!lineage) return renderCard("Lineage", renderEmpty("This run's experiment is no longer in the store."));
  const { provenance, settings } = lineage;
  const fields = renderFields([
    ["Submitter", run.submitter],
    ["Git commit", provenance.git_commit],
    ["Parent model", renderParent(settings["pretrain.from"])],
    ["stemloop", run.code_version],
    ["Device class", run.class],
    ["Model set", run.model],
  ]);
  const hint = run.trials.length > 0 && renderHint("Settings that differ between trials are under Sweep.");
  return renderLineage(fields, provenance.sources, listRungStages(run, run.trials[0]), settings, hint);
}

/** It displays what `stemloop lineage` prints. @param {{version: string}} props */
export function VersionLineageView({ version }) {
  const lineage = useQuery("version", version, true);
  if (lineage === undefined) return renderLoading();
  if (!lineage) return renderCard("Lineage", renderEmpty(`The lineage of ${version} is not available.`));
  const fields = renderFields([
    ["Run", renderRunLink(lineage.run, lineage.attempt)],
    ["Attempt", lineage.attempt],
    ["Trial", lineage.trial],
    ["Submitter", lineage.submitter],
    ["Submitted", formatTimestamp(lineage.submitted_at)],
    ["Git commit", lineage.git_commit],
    ["Parent model", renderParent(lineage.parent)],
    ["stemloop", lineage.code_version],
    ["Numerics", lineage.numerics],
    ["Device class", lineage.class],
    ["Model set", h("code", null, lineage.set_sha256)],
  ]);
  return renderLineage(fields, lineage.sources, lineage.stages, lineage.settings);
}

/** @param {unknown} parent */
function renderParent(parent) {
  if (typeof parent !== "string") return null;
  return /^[\w.-]+@\d+$/.test(parent) ? renderVersionLink(parent) : parent;
}

/** @param {Child} fields @param {Source[]} sources @param {Stage[]} stages @param {Record<string, unknown>} settings @param {Child} [settingsHint] */
function renderLineage(fields, sources, stages, settings, settingsHint) {
  const trainedStages = stages.filter((stage) => stage.weights_sha256 && stage.kind !== "evaluate");
  const definedSettings = Object.entries(settings).filter(([, value]) => value != null);
  return [
    renderCard(
      "Lineage",
      fields,
      renderTable("sources", sources, [
        { name: "Source", kind: "title", value: (source) => source.name },
        createNumberColumn("Records", (source) => source.records, formatCount),
        { name: "SHA-256 of its records", value: (source) => source.sha256, kind: "code" },
      ]),
    ),
    trainedStages.length > 0 &&
      renderCard(
        "Weights",
        renderTable("weights", trainedStages, [
          { name: "Stage", kind: "title", value: (stage) => stage.name },
          { name: "SHA-256", value: (stage) => stage.weights_sha256, kind: "code" },
        ]),
      ),
    renderCard(
      "Settings",
      settingsHint,
      h("div", { class: "settings" }, renderFields(definedSettings.map(([key, value]) => [key, formatSetting(value)]))),
    ),
  ];
}
