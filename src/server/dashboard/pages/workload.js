// The page of one daemon, service or job: its rollout, its plots, its tasks and its releases.

import { restart, scale } from "./actions.js";
import { scope } from "./client.js";
import { html, patch } from "./dom.js";
import { plain, time } from "./format.js";
import { action, address, badge, heading, note, section, stateOfTask, stateOfWorkload, toneOf } from "./parts.js";
import { plots } from "./plots.js";
import { problems } from "./problems.js";
import { releases } from "./releases.js";
import { nameOf, onChange, state } from "./state.js";
import { taskTable } from "./tasks.js";

/** Above this many tasks in a release, a bar shows their shares in place of a square for each. */
const SQUARES_MAX = 40;

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function workloadPage(signal, name) {
  const first = state.workloads.get(name);
  if (!first) return [heading(plain(name), ""), note("There is no daemon, service or job of this name.")];
  const [top, progress, tasks] = [html("div"), html("div", { class: "card rollout" }), taskTable()];
  onChange(signal, () => {
    const workload = state.workloads.get(name);
    const own = [...state.tasks.values()].filter((task) => task.kind !== "task" && nameOf(task) === name);
    patch(top, workload ? header(workload) : heading(name, "It has been removed."));
    patch(progress, workload && rollout(workload, own));
    tasks.show(own);
  });
  return [
    top,
    problems(signal, name),
    first.kind !== "job" && section("Rollout", progress),
    section("Usage", plots(signal, name)),
    releases(signal, first.stack),
    section("Tasks", tasks.element),
  ];
}

/** @param {Api.WorkloadStatus} workload */
function header(workload) {
  const [name, { kind, stack, release, schedule, count }] = [nameOf(workload), workload];
  const facts = [
    `A ${kind} of stack ${stack}`,
    release && `release ${release}`,
    schedule && `${schedule.expression} (${schedule.timezone})`,
    schedule?.next && `next at ${time(schedule.next)}`,
  ];
  const element = heading(
    workload.name,
    facts.filter(Boolean).join(" · "),
    html("a", { class: "button", href: address("logs", name) }, "Logs"),
    html("a", { class: "button", href: address("events", name) }, "Events"),
    !scope.isFleet && action("Restart…", () => restart(name)),
    kind === "service" && action("Scale…", () => scale(name, count)),
  );
  element.querySelector("h1")?.append(badge(stateOfWorkload(workload)));
  return element;
}

/**
 * @param {Api.WorkloadStatus} workload
 * @param {Api.TaskStatus[]} tasks
 */
function rollout({ ready, serving, count, settling, rollingOut }, tasks) {
  const live = tasks.filter((task) => task.state !== "stopped");
  const byRelease = [...Map.groupBy(live, (task) => task.release ?? 0)].sort(([one], [other]) => other - one);
  const summary = rollingOut
    ? `${ready} of ${count} new tasks are ready, and ${serving} serve`
    : `${ready} of ${count} tasks are ready`;
  return [
    html("p", { role: "status" }, `${summary}.`, settling && " They have yet to settle."),
    ...byRelease.map(([release, its]) => {
      const counts = [...Map.groupBy(its, stateOfTask)].sort();
      const marks =
        its.length > SQUARES_MAX
          ? counts.map(([word, some]) => html("span", { class: toneOf(word), style: `flex: ${some.length}` }))
          : its.map((task) =>
              html("span", { class: toneOf(stateOfTask(task)), title: `${task.id}: ${stateOfTask(task)}` }),
            );
      return html(
        "div",
        {},
        html("strong", {}, release ? `Release ${release}` : "Tasks"),
        html("span", { class: "squares", "aria-hidden": "true" }, marks),
        html("span", { class: "quiet" }, counts.map(([word, some]) => `${some.length} ${word}`).join(", ")),
      );
    }),
  ];
}
