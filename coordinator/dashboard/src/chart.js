// Line charts, on uPlot.

import { formatCompact } from "./format.js";
import { h, UPlot, useLayoutEffect, useRef } from "./vendor.js";

/** The names of CSS variables. */
export const SERIES_COLORS = ["blue", "orange", "green", "purple", "red", "text"];
const CHART_HEIGHT = 220;
/** A chart with more series hides its legend. */
const MAX_LEGEND_ROWS = 8;

/** @param {Plot} plot */
export function Chart(plot) {
  const container = useRef(/** @type {HTMLElement | null} */ (null));
  const chartRef = useRef(/** @type {import("uplot") | null} */ (null));
  const plotRef = useRef(plot);
  plotRef.current = plot;
  const points = plot.series.reduce((sum, series) => sum + series.points.length, 0);
  const layoutKey = JSON.stringify({
    ...plot,
    marks: points > 0,
    series: plot.series.map((s) => [s.label, s.color, s.isDashed]),
  });

  useLayoutEffect(() => {
    const element = container.current;
    if (!element || !points) return;
    const getSize = () => ({ width: element.clientWidth, height: CHART_HEIGHT });
    const chart = new UPlot({ ...getSize(), ...createOptions(() => plotRef.current) }, alignSeries(plot), element);
    const resizeObserver = new ResizeObserver(() => chart.width === element.clientWidth || chart.setSize(getSize()));
    const [dark, redraw] = [matchMedia("(prefers-color-scheme: dark)"), () => chart.redraw(false)];
    resizeObserver.observe(element);
    dark.addEventListener("change", redraw);
    chartRef.current = chart;
    return () => {
      resizeObserver.disconnect();
      dark.removeEventListener("change", redraw);
      chart.destroy();
      chartRef.current = null;
    };
  }, [layoutKey]);
  useLayoutEffect(() => chartRef.current?.setData(alignSeries(plot)), [JSON.stringify([plot.series, plot.marks])]);

  const label = `${plot.title} against ${plot.x}: ${points} points`;
  return h(
    "figure",
    { class: plot.series.length > 1 ? "chart" : "chart single" },
    h("figcaption", null, plot.title),
    h("div", { ref: container, role: "img", "aria-label": label }),
    !points && h("p", { class: "empty" }, "No data."),
  );
}

/** @param {string} name */
const getCssVariable = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** @param {Plot} plot */
function alignSeries({ series }) {
  /** @type {import("uplot").AlignedData[]} */
  const tables = series.map(({ points }) => [points.map(([x]) => x), points.map(([, y]) => y)]);
  return UPlot.join(tables);
}

/** @param {() => Plot} getPlot @returns {Omit<import("uplot").Options, "width" | "height">} */
function createOptions(getPlot) {
  const { x, series } = getPlot();
  const axis = {
    stroke: () => getCssVariable("quiet"),
    grid: { stroke: () => getCssVariable("line"), width: 1 },
    ticks: { show: false },
    font: "12px system-ui, sans-serif",
    labelFont: "12px system-ui, sans-serif",
  };
  return {
    padding: [12, 20, 0, 0],
    scales: { x: { time: false, range: (_, __, high) => [0, high || 1] } },
    legend: {
      show: series.length <= MAX_LEGEND_ROWS,
      markers: { width: 0, fill: (_, position) => (position ? `var(--${series[position - 1].color})` : "none") },
    },
    cursor: { y: false, drag: { x: false } },
    axes: [
      {
        ...axis,
        label: x,
        size: 28,
        values: (_, splits) => splits.map((split) => (Number.isInteger(split) ? formatCompact(split) : "")),
      },
      { ...axis, size: 62, values: (_, splits) => splits.map(formatCompact) },
    ],
    series: [
      { label: x, value: (_, value) => formatCompact(value) },
      ...series.map(({ label, color, isDashed }) => ({
        label,
        stroke: () => getCssVariable(color),
        width: 2,
        spanGaps: true,
        dash: isDashed ? [6, 4] : undefined,
        value: (/** @type {unknown} */ _, /** @type {number} */ value) => formatCompact(value),
        points: { size: 5, fill: () => getCssVariable(color) },
      })),
    ],
    hooks: { draw: [(chart) => drawMarks(chart, getPlot().marks ?? [])] },
  };
}

/** @param {import("uplot")} chart @param {number[]} marks */
function drawMarks(chart, marks) {
  const { ctx, bbox } = chart;
  ctx.save();
  ctx.strokeStyle = getCssVariable("text");
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash([2 * devicePixelRatio, 3 * devicePixelRatio]);
  ctx.beginPath();
  for (const position of marks.map((mark) => chart.valToPos(mark, "x", true))) {
    ctx.moveTo(position, bbox.top);
    ctx.lineTo(position, bbox.top + bbox.height);
  }
  ctx.stroke();
  ctx.restore();
}
