// The host with its workloads and tasks, kept current from the stream of what changes.

import { follow } from "./client.js";
import { repeat, throttled } from "./timing.js";

/** The agent sends a sign of life every five seconds. */
const SILENCE = 20_000;

export const state = {
  /** @type {Api.CallerResponse} */
  caller: { hostname: "", readOnly: true },
  /** @type {Api.HostStatus | undefined} */
  host: undefined,
  /** @type {Map<string, Api.WorkloadStatus>} */
  workloads: new Map(),
  /** @type {Map<string, Api.TaskStatus>} */
  tasks: new Map(),
  /** Why what is shown may be out of date, or else an empty string. */
  outage: "",
};

/** Sends `connection` when `state.outage` may have changed, and `change` when anything else has. */
export const changes = new EventTarget();

/**
 * The name by which the host knows a workload, which is `STACK/NAME` if another stack had the name first.
 * @param {{name: string, qualifiedName?: string | null}} subject
 */
export function nameOf(subject) {
  return subject.qualifiedName ?? subject.name;
}

export function connect() {
  let isFirst = true;
  follow("updates", {}, new AbortController().signal, {
    silence: SILENCE,
    opened: () => {
      isFirst = true;
    },
    received: (/** @type {Api.StatusUpdate[]} */ updates) => {
      if (isFirst) {
        state.workloads.clear();
        state.tasks.clear();
      }
      for (const { host, workloads, tasks } of updates) {
        state.host = host ?? state.host;
        merge(state.workloads, workloads);
        merge(state.tasks, tasks);
      }
      if (isFirst) setOutage("");
      isFirst = false;
      if (updates.some((update) => Object.keys(update).length)) changes.dispatchEvent(new Event("change"));
    },
    ended: (reason) => setOutage(reason ?? "the agent has ended the connection"),
  });
}

/** @param {string} reason */
function setOutage(reason) {
  state.outage = reason;
  changes.dispatchEvent(new Event("connection"));
}

/**
 * @template T
 * @param {Map<string, T>} items
 * @param {Record<string, T | null>} changed
 */
function merge(items, changed = {}) {
  for (const [key, item] of Object.entries(changed)) {
    if (item) items.set(key, item);
    else items.delete(key);
  }
}

/**
 * Calls `render` now, and after each change until the signal aborts.
 * @param {AbortSignal} signal
 * @param {() => void} render
 */
export function onChange(signal, render) {
  changes.addEventListener("change", render, { signal });
  render();
}

/**
 * Calls `load` now, soon after each change, and now and then, for an answer that the stream does not have.
 * @param {AbortSignal} signal
 * @param {() => unknown} load
 * @param {number} interval The milliseconds between two calls while nothing changes.
 */
export function refresh(signal, load, interval = 30_000) {
  const spaced = throttled(700, signal, load);
  changes.addEventListener("change", spaced, { signal });
  repeat(interval, signal, () => void spaced());
}
