// The graph of needs, on which each chain that holds something up is marked.

import { get } from "./client.js";
import { html, patch, svg } from "./dom.js";
import { address, heading, note, stateOfWorkload, toneOf } from "./parts.js";
import { problems } from "./problems.js";
import { refresh, state } from "./state.js";

/** @typedef {Map<string, string[]>} Graph What each workload needs. */
/** @typedef {Map<string, {x: number, y: number}>} Places */

const NODE = { width: 176, height: 54 };
const MARGIN = 24;
/** On a narrow screen, the graph runs from the top down. */
const narrow = matchMedia("(max-width: 46rem)");
const LETTERS_MAX = 18;

/** @param {AbortSignal} signal */
export function graphPage(signal) {
  const picture = html("div", { class: "card scrolling", tabindex: 0, role: "group", "aria-label": "Graph of needs" });
  /** @type {Api.Needs | Error | undefined} */
  let answer;
  const render = () =>
    patch(picture, answer instanceof Error ? note(`Cannot get the needs: ${answer.message}.`) : answer && draw(answer));
  narrow.addEventListener("change", render, { signal });
  refresh(signal, async () => {
    answer = await get("needs").catch((error) => error);
    render();
  });
  const lead = "An arrow points to what is needed, which starts earlier and stops later.";
  return [heading("Needs", lead), problems(signal), picture];
}

/** @param {Api.Needs} answer */
function draw({ needs, chains }) {
  /** @type {Graph} */
  const graph = new Map(
    Object.entries(needs).map(([name, its]) => [name, its.filter((need) => Object.hasOwn(needs, need))]),
  );
  if (graph.size === 0) return note("Nothing is deployed yet.");
  const blocked = new Set(chains.flatMap((chain) => chain.slice(1).map((next, index) => `${chain[index]} ${next}`)));
  const causes = new Set(chains.filter((chain) => chain.length > 1).map((chain) => chain.at(-1)));
  const indirect = indirectNeeds(graph);
  const places = layOut(graph);
  const arrows = [...graph].flatMap(([name, its]) =>
    its.flatMap((need) => {
      // In a drain, a daemon waits for its users, so a chain can run against an arrow.
      const isBlocked = blocked.has(`${name} ${need}`) || blocked.has(`${need} ${name}`);
      return isBlocked || !indirect(name).has(need) ? [arrow(name, need, places, isBlocked)] : [];
    }),
  );
  const width = Math.max(...[...places.values()].map(({ x }) => x)) + NODE.width + MARGIN;
  const height = Math.max(...[...places.values()].map(({ y }) => y)) + NODE.height + MARGIN;
  const nodes = [...places].map(([name, place]) => node(name, graph.get(name) ?? [], place, causes.has(name)));
  return svg("svg", { class: "graph", width, height }, svg("g", {}, arrows), svg("g", {}, nodes));
}

/**
 * Returns a function that gives what a workload needs through another. Those need no arrow of their own.
 * @param {Graph} graph
 */
function indirectNeeds(graph) {
  /** @type {Map<string, Set<string>>} */
  const known = new Map();
  /** @type {(name: string) => Set<string>} */
  const of = (name) => {
    if (!known.has(name)) {
      known.set(name, new Set());
      known.set(name, new Set(graph.get(name)?.flatMap((need) => [...(graph.get(need) ?? []), ...of(need)])));
    }
    return known.get(name) ?? new Set();
  };
  return of;
}

/**
 * Puts each workload one column to the right of all that it needs, and about level with those.
 * @param {Graph} graph
 */
function layOut(graph) {
  /** @type {Map<string, number>} */
  const depths = new Map();
  /** @type {(name: string) => number} */
  const depthOf = (name) => {
    if (!depths.has(name)) {
      depths.set(name, 0);
      depths.set(name, Math.max(-1, ...(graph.get(name) ?? []).map(depthOf)) + 1);
    }
    return depths.get(name) ?? 0;
  };
  const columns = [...Map.groupBy(graph.keys(), depthOf)].sort(([one], [other]) => one - other);
  /** @type {Places} */
  const places = new Map();
  /** @type {Map<string, number>} */
  const rows = new Map();
  for (const [depth, names] of columns) {
    const level = (/** @type {string} */ name) =>
      Math.max(0, ...(graph.get(name) ?? []).map((need) => rows.get(need) ?? 0));
    for (const [index, name] of names.sort((one, other) => level(one) - level(other)).entries()) {
      // Every other column is shifted, so that an arrow which skips a column passes between its nodes.
      const row = index + (depth % 2) / 2;
      const [x, y] = narrow.matches ? [row * 216, depth * 100] : [depth * 250, row * 76];
      places.set(name, { x: MARGIN + x, y: MARGIN + y });
      rows.set(name, row);
    }
  }
  return places;
}

/**
 * @param {string} name
 * @param {string} need
 * @param {Places} places
 * @param {boolean} isBlocked
 */
function arrow(name, need, places, isBlocked) {
  const [from, to] = [name, need].map((each) => places.get(each) ?? { x: 0, y: 0 });
  const { width, height } = NODE;
  const [curve, tip] = narrow.matches
    ? [
        `M${from.x + width / 2},${from.y}c0,-26 ${to.x - from.x},${to.y + height + 30 - from.y} ${to.x - from.x},${to.y + height + 8 - from.y}`,
        `M${to.x + width / 2},${to.y + height + 1}l-5,9h10Z`,
      ]
    : [
        `M${from.x},${from.y + height / 2}c-44,0 ${to.x + width + 52 - from.x},${to.y - from.y} ${to.x + width + 8 - from.x},${to.y - from.y}`,
        `M${to.x + width + 1},${to.y + height / 2}l9,-5v10Z`,
      ];
  return svg(
    "g",
    { class: isBlocked ? "arrow blocked" : "arrow" },
    svg("title", {}, `${name} needs ${need}`),
    svg("path", { d: curve }),
    svg("path", { class: "tip", d: tip }),
  );
}

/**
 * @param {string} name
 * @param {string[]} needs
 * @param {{x: number, y: number}} place
 * @param {boolean} isCause
 */
function node(name, needs, { x, y }, isCause) {
  const workload = state.workloads.get(name);
  const word = workload ? stateOfWorkload(workload) : "unknown";
  const facts = `${workload?.kind ?? ""} · ${word.replace("-", " ")}`;
  const label = [name, facts, needs.length && `needs ${needs.join(", ")}`, isCause && "holds others up"]
    .filter(Boolean)
    .join(", ");
  return svg(
    "a",
    {
      href: address("workload", name),
      class: `node ${toneOf(word)}${isCause ? " cause" : ""}`,
      "aria-label": label,
      transform: `translate(${x} ${y})`,
    },
    svg("title", {}, label),
    svg("rect", { ...NODE, rx: 9 }),
    svg("circle", { cx: 17, cy: 19, r: 4.5 }),
    svg(
      "text",
      { x: 29, y: 24, class: "name" },
      name.length > LETTERS_MAX ? `${name.slice(0, LETTERS_MAX - 1)}…` : name,
    ),
    svg("text", { x: 13, y: 42, class: "facts" }, facts),
    isCause && svg("text", { x: 4, y: -6, class: "remark" }, "root cause"),
  );
}
