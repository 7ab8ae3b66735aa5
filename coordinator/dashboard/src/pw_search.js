// The search for `pw`: the score of each probe, and the interval that remains after each round.

import { renderCard } from "./components.js";
import { formatCompact, formatScore } from "./format.js";
import { Scatter } from "./scatter.js";
import { h } from "./vendor.js";

/** @param {Stage[]} stages */
export function renderPwSearch(stages) {
  const intervals = stages.find((stage) => stage.pw_intervals.length)?.pw_intervals;
  if (!intervals) return null;
  const probed = stages.flatMap(({ kind, pw, metrics }) =>
    kind === "probe" && pw && metrics.valid ? [/** @type {Pair} */ ([pw, metrics.valid.f1])] : [],
  );
  const points = probed.map(([x, y]) => ({ x, y, description: `pw ${formatCompact(x)}: F1 ${formatScore(y)}` }));
  const [low, high] = intervals[0].map(Math.log);
  const getX = (/** @type {number} */ pw) => 66 + (170 * (Math.log(pw) - low)) / (high - low);
  const renderRound = (/** @type {Pair} */ [from, to], /** @type {number} */ index) =>
    h(
      "g",
      { transform: `translate(0 ${20 + 34 * index})` },
      h("text", { dy: 4, class: "quiet" }, index ? `round ${index}` : "initial"),
      h("path", { class: "rule", d: "M66 0H236" }),
      h("path", { class: "interval", d: `M${getX(from)} 0H${getX(to)}` }),
      h(
        "text",
        { x: 250, dy: 4 },
        from === to ? `chose ${formatCompact(from)}` : `${formatCompact(from)} to ${formatCompact(to)}`,
      ),
    );
  return renderCard(
    "Search for pw",
    h(
      "div",
      { class: "charts" },
      h(Scatter, {
        title: "Validation F1 of each probe",
        x: "pw",
        logX: true,
        points,
      }),
      h(
        "figure",
        null,
        h("figcaption", null, "Remaining search interval"),
        h("svg", { class: "intervals", viewBox: `0 0 350 ${34 * intervals.length + 6}` }, intervals.map(renderRound)),
      ),
    ),
  );
}
