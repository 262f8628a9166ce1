// The changes that a user can make. Each shows its dry run, and can be confirmed only once that has succeeded.

import { get, post, reasonOf } from "./client.js";
import { html, patch } from "./dom.js";
import { counted, sentence } from "./format.js";
import { diff, note, prose } from "./parts.js";
import { state } from "./state.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @typedef {object} Proposal
 * @property {string} title
 * @property {string} verb
 * @property {() => Promise<Child[]>} preview
 * @property {() => Promise<unknown>} perform
 * @property {{label: string, input: HTMLInputElement}} [field] A value, whose every change brings a new dry run.
 */

/** @param {Proposal} proposal */
function propose({ title, verb, preview, perform, field }) {
  const outcome = html("div", { class: "outcome", "aria-live": "polite" });
  const confirm = html("button", { class: "primary" }, verb);
  const cancel = html("button", { type: "button", autofocus: !field, onclick: () => dialog.close() }, "Cancel");
  const refuse = (/** @type {unknown} */ error) =>
    patch(outcome, html("p", { class: "card finding bad", role: "alert" }, html("span", {}, prose(reasonOf(error)))));
  let latest = 0;
  const dryRun = async () => {
    const own = ++latest;
    confirm.disabled = true;
    patch(outcome, note("Asking for a dry run…"));
    try {
      const shown = await preview();
      if (own !== latest) return;
      patch(outcome, shown);
      confirm.disabled = false;
    } catch (error) {
      if (own === latest) refuse(error);
    }
  };
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    confirm.disabled = true;
    perform().then(() => dialog.close(), refuse);
  };
  const form = html(
    "form",
    { onsubmit, oninput: dryRun },
    html("h2", { id: "proposal" }, title),
    field && html("label", {}, field.label, field.input),
    outcome,
    html("footer", {}, html("p", { class: "quiet" }, "Nothing changes until you confirm."), cancel, confirm),
  );
  const dialog = html("dialog", { "aria-labelledby": "proposal", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  dryRun();
}

/**
 * A proposal for a route that takes `dryRun`, so that what is confirmed is the very request that was tried.
 * @param {string} route
 * @param {() => object} request
 */
function withDryRun(route, request) {
  return {
    preview: async () => describe(await post(route, { ...request(), dryRun: true })),
    perform: () => post(route, request()),
  };
}

/** @param {Partial<Api.ApplyResult>} result */
function describe({ changes = [], notes = [] }) {
  const altered = changes.filter((change) => change.change !== "unchanged");
  const items = altered.flatMap(({ kind, name, change, effect, stops = [], diff: fields = [] }) => [
    html("h3", {}, `${kind} ${name}`),
    html(
      "p",
      {},
      sentence(
        effect ?? (change === "left" ? "it is not in that release, and keeps running" : `it would be ${change}`),
      ),
      stops.length > 0 && ` This stops ${counted(stops.length, "task")}.`,
    ),
    diff(fields),
  ]);
  return [...(items.length ? items : [note("Nothing would change.")]), ...notes.map(note)];
}

/** @param {string} target */
export function restart(target) {
  propose({ title: `Restart ${target}`, verb: "Restart", ...withDryRun("restart", () => ({ target })) });
}

/**
 * @param {string} name
 * @param {number} count
 */
export function scale(name, count) {
  const input = html("input", { type: "number", min: 0, step: 1, value: count, required: true, autofocus: true });
  const request = () => {
    if (!input.validity.valid) throw new Error("Give a whole number of tasks.");
    return { counts: { [name]: input.valueAsNumber } };
  };
  propose({ title: `Scale ${name}`, verb: "Scale", field: { label: "Tasks", input }, ...withDryRun("scale", request) });
  input.select();
}

/**
 * @param {string} stack
 * @param {number} to
 */
export function rollBack(stack, to) {
  const title = `Roll stack ${stack} back to release ${to}`;
  propose({ title, verb: "Roll back", ...withDryRun("rollback", () => ({ stack, to })) });
}

export function drain() {
  propose({
    title: `Drain ${state.caller.hostname}`,
    verb: "Drain",
    preview: async () => [
      html("p", {}, "Everything stops in this order, until you resume."),
      timeline(await get("drain")),
    ],
    perform: () => post("drain"),
  });
}

export function resume() {
  propose({
    title: `Resume ${state.caller.hostname}`,
    verb: "Resume",
    preview: async () => [html("p", {}, "The daemons start again, and then the services that the drain has stopped.")],
    perform: async () => {
      /** @type {{resumed: boolean}} */
      const { resumed } = await post("resume");
      if (!resumed) throw new Error("There was no drain to end.");
    },
  });
}

/** @param {string} host */
export function drainFleetHost(host) {
  const preview = async () => {
    /** @type {Api.TaskStatus[]} */
    const tasks = await get("tasks");
    const there = Map.groupBy(
      tasks.filter((task) => task.host === host && state.workloads.has(task.name)),
      (task) => `${task.kind} ${task.name}`,
    );
    const items = [...there].map(([label, some]) => html("li", {}, `${counted(some.length, "task")} of ${label}`));
    const words = items.length
      ? "The host takes no new work, and these leave it:"
      : "The host runs nothing of the fleet's.";
    return [html("p", {}, words), html("ul", {}, items)];
  };
  propose({ title: `Drain host ${host}`, verb: "Drain", preview, perform: () => actOnHost(host, "drain") });
}

/** @param {string} host */
export function resumeFleetHost(host) {
  const preview = async () => [html("p", {}, "The host takes work again.")];
  propose({ title: `Resume host ${host}`, verb: "Resume", preview, perform: () => actOnHost(host, "resume") });
}

/**
 * @param {string} host
 * @param {"drain" | "resume"} action
 */
function actOnHost(host, action) {
  return post(`hosts/${encodeURIComponent(host)}`, action);
}
