// Receives the final data of `stemloop run`, whose coordinator exits with the run.

import { embeddedReport, sendRequest, sleep, switchToReport } from "./api.js";

const RETRY_DELAY_MS = 1000;
const CHANNEL_NAME = "final-report";

/** Waits for the data until `signal` is aborted, and then displays it. @param {AbortSignal} signal */
export async function waitForFinalReport(signal) {
  // Browsers open at most six connections to a host, so one tab makes the request for all.
  const channel = new BroadcastChannel(CHANNEL_NAME);
  channel.onmessage = (event) => switchToReport(event.data);
  const receiveReport = async () => {
    if (embeddedReport) return;
    const report = JSON.parse(await readFirstLine(await sendRequest("final_report", { signal })));
    channel.postMessage(report);
    switchToReport(report);
  };
  while (!signal.aborted && !embeddedReport) {
    // Only a secure context has locks. The polled requests report a failure.
    const request = navigator.locks?.request(CHANNEL_NAME, { signal }, receiveReport) ?? receiveReport();
    await request.catch(() => sleep(RETRY_DELAY_MS));
  }
  channel.close();
}

/** Closes the connection after the line, which tells the coordinator that it may exit. @param {Response} response */
async function readFirstLine(response) {
  if (!response.ok || !response.body) throw new Error(`the response has status ${response.status}`);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const chunks = [];
  while (!chunks.at(-1)?.endsWith("\n")) {
    const { done, value } = await reader.read();
    if (done) throw new Error("the response ended before its first line");
    chunks.push(value);
  }
  await reader.cancel();
  return chunks.join("");
}
