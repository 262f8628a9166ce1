// Draws a drain's plan, with a bar for the time in which each step may run.

import { html } from "./dom.js";
import { duration, seconds } from "./format.js";
import { note } from "./parts.js";

/** @param {Api.DrainPlan} plan */
export function timeline(plan) {
  if (plan.steps.length === 0) return note("Nothing runs, so there is nothing to stop.");
  const total = seconds(plan.tasks) + seconds(plan.volumes) + seconds(plan.daemons);
  const percent = (/** @type {string} */ time) => `${(100 * seconds(time)) / (total || 1)}%`;
  const steps = plan.steps.map((step) =>
    html(
      "li",
      {},
      html(
        "div",
        {},
        html("strong", {}, step.name, step.count > 1 && ` ×${step.count}`),
        html("span", { class: "quiet" }, `${step.kind}, ${after(step, plan)}`),
      ),
      html(
        "div",
        { class: "track" },
        html("span", {
          class: step.kind,
          style: `margin-left: ${percent(step.begins)}; width: ${percent(step.takes)}`,
        }),
      ),
      html("span", { class: "quiet" }, `up to ${duration(seconds(step.takes))}`),
    ),
  );
  const ticks = [0, 0.5, 1].map((share) => html("span", {}, duration(total * share)));
  return html(
    "div",
    { class: "timeline" },
    html("ol", {}, steps),
    html("div", { class: "axis quiet", "aria-hidden": "true" }, ticks),
    html(
      "p",
      { class: "quiet" },
      `At worst it takes ${duration(total)}. A step ends as soon as its tasks have exited.`,
    ),
  );
}

/**
 * Says what must stop before a step begins.
 * @param {Api.DrainStep} step
 * @param {Api.DrainPlan} plan
 */
function after(step, plan) {
  if (step.after.length) return `after ${step.after.join(", ")}`;
  if (step.kind === "volume") return "after its users";
  if (step.kind === "daemon" && seconds(plan.volumes)) return "after every task and volume";
  return step.kind === "daemon" && seconds(plan.tasks) ? "after every task" : "at once";
}
