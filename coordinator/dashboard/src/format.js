// Value formatting. A missing value is displayed as a dash.

/** @typedef {number | null | undefined} OptionalNumber */

/** @param {OptionalNumber} value */
export const formatScore = (value) => value?.toFixed(3) ?? "–";

/** @param {OptionalNumber} value */
export const formatCount = (value) => value?.toLocaleString("en", { maximumFractionDigits: 0 }) ?? "–";

/** @param {OptionalNumber} value */
export function formatCompact(value) {
  if (value == null) return "–";
  if (value !== 0 && Math.abs(value) < 1e-3) return Number(value.toPrecision(3)).toExponential();
  return value.toLocaleString("en", { notation: value < 1e4 ? "standard" : "compact", maximumSignificantDigits: 4 });
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds > 0 && seconds < 9.5) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 120) return `${seconds.toFixed(0)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {number} seconds */
export const formatMilliseconds = (seconds) => `${Number((1000 * seconds).toPrecision(3)).toLocaleString("en")} ms`;

/** @param {number} fraction */
export const formatPercent = (fraction) => `${(100 * fraction).toFixed(0)}%`;

/** @param {number} bytes */
export const formatBytes = (bytes) =>
  bytes < 2 ** 30 ? `${(bytes / 2 ** 20).toFixed(0)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`;

/** Formats in the browser's time zone. @param {number} seconds A Unix timestamp. */
export function formatTimestamp(seconds) {
  const local = new Date(1000 * (seconds - 60 * new Date(1000 * seconds).getTimezoneOffset()));
  return local.toISOString().slice(0, 19).replace("T", " ");
}

/** Formats in the syntax of `--set`. @param {unknown} value */
export const formatSetting = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {string} text @param {number} maxLength */
export const truncateText = (text, maxLength) => (text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text);
