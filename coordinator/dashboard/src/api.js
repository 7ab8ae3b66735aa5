// Data access: polls the coordinator's HTTP API, or reads the responses that a report embeds.

import { getQueryParam, replaceQueryParams } from "./route.js";
import { clearSignIn, getIdToken } from "./single_sign_on.js";
import { useEffect, useState } from "./vendor.js";

/**
 * The data of a report file, or the final data of a local run whose coordinator has exited.
 * @type {ReportData | null}
 */
export let embeddedReport = JSON.parse(document.getElementById("report")?.textContent ?? "null");

const POLL_INTERVAL_MS = 1000;
const TIMEOUT_MS = 30000;

/** The errors of the last request: `authError` for a rejected token, and `networkError` for any other failure. */
export const connection = { authError: "", networkError: "", hasCoordinatorExited: false };

/** The coordinator's clock minus the browser's. */
let clockOffsetMs = 0;

/** @param {Partial<typeof connection>} state */
function updateConnection(state) {
  if (connection.hasCoordinatorExited) return;
  const previous = JSON.stringify(connection);
  Object.assign(connection, { authError: "", networkError: "" }, state);
  if (JSON.stringify(connection) !== previous) dispatchEvent(new Event("connectionchange"));
}

/** Stops polling, and displays `report` from now on. @param {ReportData} report */
export function switchToReport(report) {
  embeddedReport ??= report;
  updateConnection({ hasCoordinatorExited: true });
}

/** It identifies the session. After single sign-on, requests use the ID token that has replaced it. */
export const getSavedToken = () => (embeddedReport ? null : sessionStorage.getItem("token"));

/** Replaces the session with one that uses `token`, or ends it if that is empty. @param {string} token */
export function saveToken(token) {
  clearSignIn();
  startSession(token);
}

/** Stores the token for the lifetime of the browser tab. @param {string} token */
export function startSession(token) {
  if (token) sessionStorage.setItem("token", token);
  else sessionStorage.removeItem("token");
  updateConnection(token ? {} : { authError: "signed out" });
}

/** Moves the token in the link that `stemloop run` logs from the URL to session storage. */
function importLinkToken() {
  const token = getQueryParam("token");
  if (token && connection.hasCoordinatorExited) location.reload();
  if (!token || embeddedReport) return;
  replaceQueryParams({ token: "" });
  saveToken(token);
}

addEventListener("hashchange", importLinkToken);
importLinkToken();

/** @param {number} delayMs */
export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

/** Sends a request with the saved token. @param {string} path @param {RequestInit} [options] */
export async function sendRequest(path, options) {
  const token = (await getIdToken()) ?? getSavedToken();
  const headers = new Headers(options?.headers);
  if (token) headers.set("authorization", `Bearer ${token}`);
  return fetch(`api/${path}`, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options, headers });
}

/** Returns the body of a successful response, and throws the message of any other. @param {Promise<Response>} request */
async function readResponse(request) {
  const response = await request.catch(() => Promise.reject(new Error("the coordinator does not respond")));
  const text = await response.text();
  if (!response.ok) throw new Error(text.slice(0, 300));
  return text;
}

/** @param {"cancel" | "promote" | "rollback"} action @param {object} body @returns {Promise<{version?: string}>} */
export async function postAction(action, body) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  return JSON.parse(await readResponse(sendRequest(action, options)));
}

/** Returns the CSV that `--leaderboard` writes. @param {string} id */
export async function fetchLeaderboard(id) {
  const path = formatPath("leaderboard", id);
  return embeddedReport ? String(embeddedReport.answers[path]) : readResponse(sendRequest(path));
}

/** @param {string} kind @param {string | undefined} id */
const formatPath = (kind, id) => (id === undefined ? kind : `${kind}?of=${encodeURIComponent(id)}`);

/** Returns the response body, or undefined if the request failed. @param {string} path */
async function fetchText(path) {
  const token = getSavedToken();
  try {
    const response = await sendRequest(path);
    // The header has whole seconds, so a smaller offset is noise.
    const offsetMs = Date.parse(response.headers.get("date") ?? "") - Date.now();
    clockOffsetMs = Math.abs(offsetMs) > 5000 ? offsetMs : 0;
    const text = await response.text();
    if (token !== getSavedToken()) return;
    // The permission to read training data is separate from the role.
    if (response.status === 403 && path.startsWith("examples?")) return '"forbidden"';
    if (response.ok || response.status === 404) {
      updateConnection({});
      return response.ok ? text : "null";
    }
    updateConnection([401, 403].includes(response.status) ? { authError: text } : { networkError: text.slice(0, 300) });
  } catch (error) {
    const hasResponse = error instanceof Error && "isRefused" in error;
    updateConnection({ networkError: hasResponse ? error.message : "The coordinator does not respond" });
  }
}

/**
 * Calls `onChange` with each new response, until `signal` is aborted.
 * @param {string} path @param {boolean} isFinal @param {AbortSignal} signal @param {(response: unknown) => void} onChange
 */
async function pollPath(path, isFinal, signal, onChange) {
  let previous;
  while (!signal.aborted && !embeddedReport) {
    const startTime = performance.now();
    /** @type {string | undefined} */
    const text = document.hidden && previous ? previous : await fetchText(path);
    if (!signal.aborted && text && text !== previous) onChange(JSON.parse(text));
    if (text && isFinal) return;
    previous = text ?? previous;
    // A slow request is polled less often, so that no page keeps the coordinator busy.
    const delayMs = text ? Math.min(10 * POLL_INTERVAL_MS, 10 * (performance.now() - startTime)) : 0;
    await sleep(Math.max(POLL_INTERVAL_MS, delayMs));
  }
}

/** A report has one attempt, under the name of its run. @param {ReportData} report @param {string} kind @param {string | undefined} id */
function findEmbeddedResponse({ run, attempt, answers }, kind, id) {
  return answers[id === undefined ? kind : `${kind}?of=${id === `${run}.${attempt}` ? run : id}`] ?? null;
}

/**
 * Polls an API path for each of `ids`. An element is undefined until its first response, and null if the resource
 * does not exist.
 * @template {keyof ApiResponses} K
 * @param {K} kind
 * @param {(string | undefined)[]} ids
 * @param {boolean} [isFinal] Whether the responses can no longer change, so polling can stop.
 * @returns {(ApiResponses[K] | null | undefined)[]}
 */
export function useQueries(kind, ids, isFinal = false) {
  const paths = ids.map((id) => formatPath(kind, id));
  const [responses, setResponses] = useState(new Map());
  useEffect(() => {
    const controller = new AbortController();
    for (const path of new Set(paths)) {
      pollPath(path, isFinal, controller.signal, (response) =>
        setResponses((previous) => new Map([...previous].filter(([key]) => paths.includes(key))).set(path, response)),
      );
    }
    return () => controller.abort();
  }, [paths.join(), isFinal]);
  return ids.map((id, index) =>
    embeddedReport ? findEmbeddedResponse(embeddedReport, kind, id) : responses.get(paths[index]),
  );
}

/**
 * `useQueries` for one path.
 * @template {keyof ApiResponses} K
 * @param {K} kind @param {string} [id] @param {boolean} [isFinal]
 */
export const useQuery = (kind, id, isFinal = false) => useQueries(kind, [id], isFinal)[0];

/** Returns the coordinator's Unix time in seconds, and renders again every second while `isActive`. @param {boolean} isActive */
export function useCurrentTime(isActive) {
  const [, setTickCount] = useState(0);
  useEffect(() => {
    const timer = isActive ? setInterval(() => setTickCount((count) => count + 1), 1000) : undefined;
    return () => clearInterval(timer);
  }, [isActive]);
  return embeddedReport?.created_at ?? (Date.now() + clockOffsetMs) / 1000;
}
