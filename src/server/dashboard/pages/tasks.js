// A table of tasks.

import { scope } from "./client.js";
import { html, keyedList } from "./dom.js";
import { plain, time } from "./format.js";
import { address, badge, row, stateOfTask, table } from "./parts.js";

/** Returns the table, and the function that gives it its tasks. */
export function taskTable() {
  const body = html("tbody");
  const show = keyedList(body, (/** @type {Api.TaskStatus} */ task) => `${task.id}/${task.attempt}`, taskRow);
  const columns = ["Task", "State", scope.isFleet ? "Host" : "Release", "Image", "Since", "Why"];
  return {
    element: html("div", { class: "card" }, table(columns, body, "tasks")),
    show: (/** @type {Api.TaskStatus[]} */ tasks) => show(tasks.sort(liveAndNewestFirst)),
  };
}

/**
 * @param {Api.TaskStatus} one
 * @param {Api.TaskStatus} other
 */
function liveAndNewestFirst(one, other) {
  const byState = Number(one.state === "stopped") - Number(other.state === "stopped");
  return byState || Number(one.createdAt < other.createdAt) - Number(one.createdAt > other.createdAt);
}

/** @param {Api.TaskStatus} task */
function taskRow(task) {
  const link = html("a", { href: address("logs", task.id), class: "code", title: "Show its logs" }, task.id);
  const why = task.state === "stopped" ? task.stopReason : (task.waiting ?? task.stopReason);
  return row(
    [task.kind === "task" && `${task.name} `, link],
    badge(stateOfTask(task)),
    task.host ?? (task.release ? `#${task.release}` : ""),
    html("span", { class: "code" }, [...new Set(task.containers.map((container) => container.image))].join(", ")),
    time(task.stoppedAt ?? task.stoppingAt ?? task.startedAt ?? task.createdAt),
    plain(why?.message ?? ""),
  );
}
