// Plots a workload's CPU, memory, requests and errors. The agent keeps no samples, so they begin when the page opens.

import { get } from "./client.js";
import { html, patch, svg } from "./dom.js";
import { bytes, duration, number } from "./format.js";
import { state } from "./state.js";
import { repeat } from "./timing.js";

/** @typedef {{at: number, value: number}} Point */
/** @typedef {{at: string, count: number}} Counter */

const INTERVAL = 2000;
const WINDOW = 5 * 60_000;
/** Two points that are further apart have no line between them, because nothing was measured meanwhile. */
const GAP = 15_000;

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function plots(signal, name) {
  const element = html("div", { class: "plots" });
  /** @type {Record<"cpu" | "memory" | "requests" | "errors", Point[]>} */
  const series = { cpu: [], memory: [], requests: [], errors: [] };
  const rates = { cpu: rateMeter(), requests: rateMeter(), errors: rateMeter() };
  const add = (/** @type {keyof series} */ key, /** @type {number | undefined} */ value) => {
    series[key] = series[key].filter((point) => point.at > Date.now() - WINDOW);
    if (value !== undefined) series[key].push({ at: Date.now(), value });
  };
  const render = () => {
    const absent = state.workloads.get(name)?.ingress ? undefined : "Only a service with ports has these.";
    patch(
      element,
      plot("CPU", series.cpu, 0.01, (cores) => `${number(cores * 100)}%`),
      plot("Memory", series.memory, 2 ** 20, bytes),
      plot("Requests", series.requests, 1, (rate) => `${number(rate)}/s`, absent),
      plot("Errors (5xx)", series.errors, 1, (rate) => `${number(rate)}/s`, absent),
    );
  };
  render();
  repeat(INTERVAL, signal, async () => {
    /** @type {[Api.TaskUsage[] | undefined, Api.TrafficSummary[] | undefined]} */
    const [usage, traffic] = await Promise.all([
      get("usage", { target: name }).catch(() => undefined),
      get("traffic").catch(() => undefined),
    ]);
    const nanos = usage && rates.cpu(new Map(usage.map(({ id, at, cpuNanos }) => [id, { at, count: cpuNanos }])));
    add("cpu", nanos && nanos / 1e9);
    add(
      "memory",
      usage?.reduce((sum, task) => sum + task.memoryBytes, 0),
    );
    const own = traffic?.filter((it) => it.name === name);
    for (const key of /** @type {const} */ (["requests", "errors"])) {
      add(key, own && rates[key](new Map(own.map((it) => [it.host ?? "", { at: it.at, count: it[key] }]))));
    }
    render();
  });
  return element;
}

/** Returns a function that takes some counters, and gives how fast those have risen that it has seen before. */
function rateMeter() {
  /** @type {Map<string, Counter> | undefined} */
  let last;
  return (/** @type {Map<string, Counter>} */ counters) => {
    const before = last;
    last = counters;
    if (!before) return undefined;
    let rate = 0;
    for (const [key, { at, count }] of counters) {
      const old = before.get(key);
      // A counter falls when its container or its agent has started again.
      if (old && count > old.count)
        rate += (1000 * (count - old.count)) / Math.max(1, Date.parse(at) - Date.parse(old.at));
    }
    return rate;
  };
}

/**
 * @param {string} title
 * @param {Point[]} points
 * @param {number} least The lowest top of the scale, so that noise near zero stays flat.
 * @param {(value: number) => string} write
 * @param {string} [absent] Why there is nothing to plot.
 */
function plot(title, points, least, write, absent) {
  const last = points.at(-1);
  const isCurrent = last && !absent && Date.now() - last.at < GAP;
  const caption = html(
    "figcaption",
    {},
    html("span", { class: "quiet" }, title),
    html("strong", {}, isCurrent ? write(last.value) : "–"),
  );
  if (absent || !last || points.length < 2) {
    return html("figure", { class: "card" }, caption, html("p", { class: "quiet" }, absent ?? "Measuring…"));
  }
  const [peak, span] = [Math.max(...points.map((point) => point.value)), last.at - points[0].at];
  const x = (/** @type {Point} */ point) => ((100 * (point.at - points[0].at)) / span).toFixed(2);
  const y = (/** @type {Point} */ point) => (39 - (36 * point.value) / Math.max(peak, least)).toFixed(2);
  /** @type {Point[][]} */
  const stretches = [];
  for (const [index, point] of points.entries()) {
    if (index === 0 || point.at - points[index - 1].at > GAP) stretches.push([]);
    stretches.at(-1)?.push(point);
  }
  const paths = stretches.flatMap((stretch) => {
    const line = `M${stretch.map((point) => `${x(point)},${y(point)}`).join("L")}`;
    return [svg("path", { class: "area", d: `${line}V40H${x(stretch[0])}Z` }), svg("path", { class: "line", d: line })];
  });
  const range = `Peak ${write(peak)} in the last ${duration(span / 1000)}`;
  return html(
    "figure",
    { class: title.startsWith("Errors") && peak > 0 ? "card alarming" : "card" },
    caption,
    svg("svg", { viewBox: "0 0 100 40", preserveAspectRatio: "none", "aria-hidden": "true" }, paths),
    html("p", { class: "quiet" }, range),
  );
}
