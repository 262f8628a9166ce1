// The front page: what is wrong, and then the hosts, the stacks, the one-off tasks and the volumes.

import { html, keyedList, patch } from "./dom.js";
import { bytes, plain, time } from "./format.js";
import { hosts } from "./hosts.js";
import { badge, note, row, searchField, section, stateOfWorkload, table, toneOf, workloadLink } from "./parts.js";
import { problems } from "./problems.js";
import { nameOf, onChange, state } from "./state.js";
import { taskTable } from "./tasks.js";

/** The order in which things start. */
const KINDS = ["daemon", "job", "service"];

/** @param {AbortSignal} signal */
export function overview(signal) {
  return [
    html("h1", { class: "unseen" }, "Overview"),
    problems(signal),
    hosts(signal),
    stacks(signal),
    oneOffs(signal),
    volumes(signal),
  ];
}

/** @param {AbortSignal} signal */
function stacks(signal) {
  const [list, empty] = [html("div", { class: "stacks" }), html("div")];
  /** @type {Map<string, ReturnType<typeof stackCard>>} */
  const cards = new Map();
  const showCards = keyedList(list, String, (/** @type {string} */ name) => cards.get(name)?.element ?? html("div"));
  const render = () => {
    const words = filter.value.trim().toLowerCase();
    const shown = [...state.workloads.values()].filter((it) => `${it.stack}/${it.name}`.toLowerCase().includes(words));
    const byStack = Map.groupBy(shown, (workload) => workload.stack);
    for (const name of cards.keys()) if (!byStack.has(name)) cards.delete(name);
    for (const [name, workloads] of byStack) {
      if (!cards.has(name)) cards.set(name, stackCard(name));
      cards.get(name)?.show(workloads.sort(inOrderOfStart));
    }
    showCards([...byStack.keys()].sort());
    const why = words
      ? "No stack or service has that name."
      : "Nothing is deployed yet. `longshore apply` deploys a stack.";
    patch(empty, shown.length === 0 && note(why));
  };
  const filter = searchField("Filter by name", render);
  onChange(signal, render);
  const element = section("Stacks", filter, list, empty);
  element.className = "filtered";
  return element;
}

/**
 * @param {Api.WorkloadStatus} one
 * @param {Api.WorkloadStatus} other
 */
function inOrderOfStart(one, other) {
  return KINDS.indexOf(one.kind) - KINDS.indexOf(other.kind) || (one.name < other.name ? -1 : 1);
}

/** @param {string} name */
function stackCard(name) {
  const body = html("tbody");
  const workloads = table(["Name", "Kind", "State", "Ready", "Release"], body, "workloads");
  return {
    element: html("article", { class: "card" }, html("h3", {}, name), workloads),
    show: keyedList(body, nameOf, workloadRow),
  };
}

/** @param {Api.WorkloadStatus} workload */
function workloadRow(workload) {
  const { kind, count, serving, release, schedule } = workload;
  const word = stateOfWorkload(workload);
  const share = html("span", {
    class: toneOf(word),
    style: `width: ${Math.min(100, (100 * serving) / (count || 1))}%`,
  });
  const ready = html("span", { class: "ready" }, html("span", { class: "bar" }, share), `${serving} of ${count}`);
  const next = schedule?.next && html("span", { class: "quiet" }, `next at ${time(schedule.next)}`);
  return row(workloadLink(workload), kind, badge(word), kind === "job" ? next : ready, release ? `#${release}` : "");
}

/** @param {AbortSignal} signal */
function oneOffs(signal) {
  const tasks = taskTable();
  const element = section("One-off tasks", tasks.element);
  onChange(signal, () => {
    const live = [...state.tasks.values()].filter((task) => task.kind === "task" && task.state !== "stopped");
    element.toggleAttribute("hidden", live.length === 0);
    tasks.show(live);
  });
  return element;
}

/** @param {AbortSignal} signal */
function volumes(signal) {
  const body = html("tbody");
  const columns = ["Volume", "Driver", "State", "Size", "Why"];
  const element = section("Volumes", html("div", { class: "card" }, table(columns, body, "volumes")));
  const show = keyedList(
    body,
    (/** @type {Api.VolumeStatus} */ volume) => volume.name,
    ({ name, driver, state, size, failed, error, waiting }) =>
      row(name, driver, badge(failed ? "failed" : state), size ? bytes(size) : "", plain(error ?? waiting ?? "")),
  );
  onChange(signal, () => {
    element.toggleAttribute("hidden", !state.host?.volumes.length);
    show(state.host?.volumes ?? []);
  });
  return element;
}
