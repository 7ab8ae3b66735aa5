// Cancelling, promoting and rolling back, each behind a confirmation. The coordinator enforces the roles.

import { postAction, useQuery } from "./api.js";
import { getAttemptKey, renderHint, renderLoading, renderNotice } from "./components.js";
import { h, useLayoutEffect, useRef, useState } from "./vendor.js";

/** @typedef {{onClose: () => void}} DialogProps */

/** @param {Session | null | undefined} session @param {Run} run */
export function renderCancelButton(session, run) {
  const isOwner = session?.role === "submitter" && session.name === run.submitter;
  if (run.ended_at != null || !(isOwner || session?.role === "admin")) return null;
  const action = {
    title: `Cancel ${run.run}?`,
    confirmText: "Cancel run",
    submit: () => postAction("cancel", { run: getAttemptKey(run) }),
    content: h("p", null, `Attempt ${run.attempt} by ${run.submitter} stops. Submitting it again resumes it.`),
  };
  return h(DialogButton, { text: "Cancel run…", renderDialog: (props) => h(ConfirmDialog, { ...action, ...props }) });
}

/** @param {Session | null | undefined} session @param {Model} model @param {string} alias */
export function renderRollbackButton(session, { name, aliases, rollback_targets }, alias) {
  const [from, to] = [aliases[alias], rollback_targets?.[alias]];
  if (session?.role !== "admin" || !to) return null;
  const action = {
    title: `Roll back ${name}@${alias}?`,
    confirmText: "Roll back",
    submit: () => postAction("rollback", { alias: `${name}@${alias}`, expected_version: from }),
    content: h("p", null, `${name}@${alias} moves from ${name}@${from} back to ${name}@${to}.`),
  };
  return h(DialogButton, { text: "Roll back…", renderDialog: (props) => h(ConfirmDialog, { ...action, ...props }) });
}

/**
 * @param {Session | null | undefined} session
 * @param {{source: string, modelName?: string, warning?: string}} promotion `source` is an attempt or a version.
 */
export const renderPromoteButton = (session, promotion) =>
  session?.role === "admin" &&
  h(DialogButton, { text: "Promote…", renderDialog: (props) => h(PromoteDialog, { ...promotion, ...props }) });

/** @param {{source: string, modelName?: string, warning?: string} & DialogProps} props */
function PromoteDialog({ source, modelName, warning, onClose }) {
  // It is read once, so that the request expects the version that the user has read.
  const models = useQuery("models", undefined, true);
  const [target, setTarget] = useState(modelName ? `${modelName}@production` : "");
  const versions = new Map(
    models?.flatMap(({ name, aliases }) => Object.entries(aliases).map(([alias, to]) => [`${name}@${alias}`, to])),
  );
  const currentVersion = versions.get(target);
  const [name, alias] = target.split("@");
  const describeChange = () => {
    if (currentVersion) return `${target} moves from ${name}@${currentVersion} to ${source}.`;
    return alias ? `${target} is a new alias.` : "Without @ALIAS, it is only registered.";
  };
  const onInput = (/** @type {{target: HTMLInputElement}} */ event) => setTarget(event.target.value.trim());
  const field = { name: "target", value: target, onInput, required: true, list: "alias-names", autocapitalize: "none" };
  const suggestions = [...versions.keys()].map((value) => h("option", { value }));
  return h(ConfirmDialog, {
    title: `Promote ${source}?`,
    confirmText: "Promote",
    submit: models ? () => postAction("promote", { model: source, target, expected_version: currentVersion }) : null,
    onClose,
    content: [
      warning && renderNotice("bad", warning),
      h("label", null, "Model and alias", h("input", { ...field, placeholder: "rna@production" })),
      h("datalist", { id: "alias-names" }, suggestions),
      models ? target && h("p", null, describeChange()) : renderLoading(),
      renderHint("Like stemloop promote, this evaluates no gate."),
    ],
  });
}

/**
 * The dialog keeps the values that it opened with, so that the user confirms what was displayed.
 * @param {{text: string, renderDialog: (props: DialogProps) => Child}} props
 */
function DialogButton({ text, renderDialog }) {
  const [dialog, setDialog] = useState(/** @type {Child} */ (null));
  const onClick = () => setDialog(renderDialog({ onClose: () => setDialog(null) }));
  return [h("button", { type: "button", onClick }, text), dialog];
}

/** @param {{title: string, confirmText: string, content: Child, submit: (() => Promise<unknown>) | null} & DialogProps} props */
function ConfirmDialog({ title, confirmText, content, submit, onClose }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const [{ isPending, error }, setRequest] = useState({ isPending: false, error: "" });
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const closeDialog = () => dialog.current?.close();
  /** @param {SubmitEvent} event */
  const onSubmit = (event) => {
    event.preventDefault();
    setRequest({ isPending: true, error: "" });
    submit?.().then(closeDialog, (error) => setRequest({ isPending: false, error: error.message }));
  };
  return h(
    "dialog",
    { ref: dialog, class: "card", onClose, "aria-label": title },
    h(
      "form",
      { onSubmit },
      h("h2", null, title),
      content,
      error && h("p", { class: "notice bad", role: "alert" }, `Failed: ${error}.`),
      h(
        "p",
        { class: "actions" },
        h("button", { type: "button", onClick: closeDialog }, "Go back"),
        h("button", { type: "submit", class: "primary", disabled: isPending || !submit }, confirmText),
      ),
    ),
  );
}
