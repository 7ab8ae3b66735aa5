// A run's stages as boxes in columns, with an edge from each stage to its dependents.

import { getStateStyle, renderHint } from "./components.js";
import { formatCount, formatScore, truncateText } from "./format.js";
import { withQueryParams } from "./route.js";
import { getLocalName, getStageState, getValidationF1 } from "./stages.js";
import { h } from "./vendor.js";

const BOX = { width: 196, height: 46, columnPitch: 236, rowPitch: 54 };
const MAX_COLUMN_ROWS = 12;
/** The order of the columns. Any other kind of stage follows these. */
const KINDS = ["prepare", "probe", "pretrain", "finetune", "evaluate"];

/** @param {Stage[]} stages @param {Stage} selected @param {Trial | undefined} trial */
export function renderStageGraph(stages, selected, trial) {
  const hasPriority = (/** @type {Stage} */ stage) => stage === selected || ["running", "failed"].includes(stage.state);
  const kinds = [...new Set([...KINDS, ...stages.map((stage) => stage.kind)])];
  const columns = kinds
    .map((kind) => stages.filter((stage) => stage.kind === kind))
    .filter((column) => column.length)
    .map((column) => {
      const visibleStages = new Set([...column.filter(hasPriority), ...column].slice(0, MAX_COLUMN_ROWS));
      return column.filter((stage) => visibleStages.has(stage));
    });
  const rows = Math.max(...columns.map((column) => column.length));
  const boxes = columns.flatMap((column, index) =>
    column.map((stage, row) => ({
      stage,
      x: index * BOX.columnPitch,
      y: (row + (rows - column.length) / 2) * BOX.rowPitch,
    })),
  );
  const edges = boxes.flatMap((to) => {
    const dependencies = to.stage.after.length || to.stage.kind === "evaluate" ? to.stage.after : ["prepare"];
    return boxes
      .filter((from) => from !== to && dependencies.includes(from.stage.name))
      .map((from) => {
        const [left, start, end] = [from.x + BOX.width, from.y + BOX.height / 2, to.y + BOX.height / 2];
        return `M${left} ${start}H${to.x - 40}C${to.x - 20} ${start} ${to.x - 20} ${end} ${to.x} ${end}`;
      });
  });
  const [width, height] = [(columns.length - 1) * BOX.columnPitch + BOX.width + 8, rows * BOX.rowPitch];
  return [
    h(
      "div",
      { class: "scroll" },
      h(
        "svg",
        { class: "graph", width, height, viewBox: `-4 -4 ${width} ${height}` },
        h("path", { class: "edge", d: edges.join("") }),
        boxes.map(({ stage, x, y }) =>
          h(
            "g",
            { key: stage.name, transform: `translate(${x} ${y})` },
            renderStageBox(stage, stage === selected, trial),
          ),
        ),
      ),
    ),
    boxes.length < stages.length && renderHint(`${formatCount(stages.length - boxes.length)} more are under Stages.`),
  ];
}

/** Scrolls the graph sideways, and not the page, if it is wider than the screen. */
export function scrollToSelectedStage() {
  const box = document.querySelector(".graph [aria-current]");
  const container = box?.closest(".scroll");
  if (!box || !container) return;
  const [inner, outer] = [box.getBoundingClientRect(), container.getBoundingClientRect()];
  container.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
}

/** @param {Stage} stage @param {boolean} selected @param {Trial | undefined} trial */
function renderStageBox(stage, selected, trial) {
  const [state, f1] = [getStageState(stage), getValidationF1(stage)];
  const [className, icon] = getStateStyle(state);
  const progress = stage.steps / (stage.planned_steps || 1);
  const detail = `${state === "running" ? ` ${Math.floor(100 * progress)}%` : ""}${f1 == null ? "" : ` · F1 ${formatScore(f1)}`}`;
  return h(
    "a",
    {
      href: withQueryParams({ trial: trial?.trial ?? "", stage: stage.name }),
      class: `${className} ${state}`,
      "aria-current": selected || undefined,
    },
    h("title", null, `${stage.name}: ${state}`),
    h("rect", { width: BOX.width, height: BOX.height, rx: 6 }),
    state === "running" && h("path", { class: "progress", d: `M4 ${BOX.height - 3}h${progress * (BOX.width - 8)}` }),
    h("text", { x: 10, y: 19, class: "name" }, truncateText(getLocalName(stage.name), 24)),
    h("text", { x: 10, y: 36, class: "state" }, `${icon} ${state}${detail}`),
  );
}
