// The page layout.

import { connection, embeddedReport, getSavedToken, saveToken, startSession, useQuery } from "./api.js";
import { CompareView } from "./compare.js";
import { renderNotice } from "./components.js";
import { waitForFinalReport } from "./final_report.js";
import { renderKeepingFocus } from "./focus.js";
import { RegistryView } from "./registry.js";
import { getRoute } from "./route.js";
import { RunView } from "./run.js";
import { RunListView } from "./runs.js";
import { formatCompareRoute } from "./selection.js";
import { SignInPage } from "./sign_in.js";
import { completeSignIn, isSignInResponse } from "./single_sign_on.js";
import { h, render, useEffect } from "./vendor.js";
import { WorkersView } from "./workers.js";

/** @param {{session: Session | null | undefined}} props */
function Layout({ session }) {
  const [section, id = embeddedReport?.run, tab = ""] = getRoute().parts;
  const renderRuns = () => (id ? h(RunView, { key: id, id, tab, session }) : h(RunListView, {}));
  /** @type {[string, string, () => Child][]} */
  const sections = [
    ["runs", embeddedReport ? "Report" : "Runs", renderRuns],
    ["compare", "Compare", () => h(CompareView, {})],
    ["workers", "Workers", () => h(WorkersView, {})],
    ["registry", "Registry", () => h(RegistryView, { session })],
  ];
  const isRegistered = Object.keys(embeddedReport?.answers.models ?? []).length > 0;
  const available = sections.filter(
    ([name]) => !embeddedReport || (name !== "workers" && (name !== "registry" || isRegistered)),
  );
  const [current, title, renderView] = available.find(([name]) => name === section) ?? available[0];
  document.title = `${(current === "runs" && id) || title} · stemloop`;
  const links = available.map(([name, text]) => {
    const href = name === "compare" ? formatCompareRoute() : `#/${name}`;
    return h("a", { href, "aria-current": name === current ? "page" : undefined }, text);
  });
  return [
    h(
      "header",
      null,
      h("strong", null, "stemloop"),
      h("nav", { "aria-label": "Sections" }, links),
      getSavedToken() &&
        h(
          "span",
          { class: "account" },
          session?.name && h("span", null, `${session.name}, ${session.role}`),
          h("button", { type: "button", onClick: () => saveToken("") }, "Sign out"),
        ),
    ),
    h("main", null, h("div", { role: "status" }, renderConnectionNotice()), renderView()),
  ];
}

function renderConnectionNotice() {
  if (connection.hasCoordinatorExited) {
    return renderNotice("plain", "The run has ended, and its coordinator has exited. This is its final report.");
  }
  const error = connection.networkError;
  return error && renderNotice("warn", `${error}. Retrying; the displayed data may be stale.`);
}

function SignedInPage() {
  const session = useQuery("session", undefined, true);
  const isStandalone = session?.standalone;
  useEffect(() => {
    const controller = new AbortController();
    if (isStandalone) waitForFinalReport(controller.signal);
    return () => controller.abort();
  }, [isStandalone]);
  return h(Layout, { session });
}

const root = document.body.appendChild(document.createElement("div"));
let renderedPath = getRoute().path;
let signInError = "";

function redraw() {
  const page = connection.authError ? h(SignInPage, { signInError }) : h(SignedInPage, { key: getSavedToken() ?? "" });
  renderKeepingFocus(() => render(page, root));
  if (renderedPath !== getRoute().path) scrollTo(0, 0);
  renderedPath = getRoute().path;
}

function startRendering() {
  for (const name of ["hashchange", "connectionchange", "comparisonchange"]) addEventListener(name, redraw);
  redraw();
}

if (!embeddedReport && isSignInResponse()) {
  completeSignIn()
    .then(startSession, (error) => {
      signInError = error.message;
    })
    .then(startRendering);
} else {
  startRendering();
}
