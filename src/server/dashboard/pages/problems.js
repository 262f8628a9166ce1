// Shows what is wrong, in the words of `why`.

import { get, reasonOf } from "./client.js";
import { html, patch } from "./dom.js";
import { plain } from "./format.js";
import { address, note, prose } from "./parts.js";
import { refresh, state } from "./state.js";

const SHOWN_MAX = 8;
/** An explanation can count down, as in "restarts in 4s", without any change of the state. */
const INTERVAL = 10_000;

/**
 * Explains all that is not as it should be, or else one workload.
 * @param {AbortSignal} signal
 * @param {string} [target]
 */
export function problems(signal, target) {
  const element = html("section", { "aria-label": "Why", class: "problems" }, note("Asking why…"));
  const load = async () => {
    try {
      /** @type {Api.ExplanationResponse[]} */
      const found = await get("why", { target });
      const others = found.slice(SHOWN_MAX);
      patch(
        element,
        found.length === 0 &&
          !target &&
          html("p", { class: "card finding good" }, "Nothing waits, and nothing has failed."),
        found.slice(0, SHOWN_MAX).map((explanation) => finding(explanation, target)),
        others.length > 0 &&
          html(
            "details",
            {},
            html("summary", {}, `${others.length} more`),
            others.map((explanation) => finding(explanation, target)),
          ),
      );
    } catch (error) {
      patch(element, note(`Cannot ask why: ${reasonOf(error)}.`));
    }
  };
  refresh(signal, load, INTERVAL);
  return element;
}

/**
 * @param {Api.ExplanationResponse} explanation
 * @param {string} [target]
 */
function finding({ chain, message, lastLines }, target) {
  const subject = workloadIn(chain[0]);
  const failures = chain.map(workloadIn).some((it) => it && (it.failures || it.rollback || it.state === "failed"));
  const isSettled = target && subject && !subject.rollingOut && ["ready", "idle", "finished"].includes(subject.state);
  const links = chain.map((label) => {
    const name = nameIn(label);
    return html("li", {}, name && name !== target ? html("a", { href: address("workload", name) }, label) : label);
  });
  return html(
    "article",
    { class: `card finding ${failures ? "bad" : isSettled ? "good" : "busy"}` },
    html("p", {}, prose(message)),
    (chain.length > 1 || !target) && html("ol", { class: "chain", "aria-label": "Chain to the root cause" }, links),
    lastLines.length > 0 &&
      html("details", {}, html("summary", {}, "Last output"), html("pre", {}, lastLines.map(plain).join("\n"))),
  );
}

/**
 * Finds the workload in a label of a chain, such as `daemon logs`.
 * @param {string} label
 */
function nameIn(label) {
  const name = label.replace(/^(daemon|driver|service|job) /, "");
  return state.workloads.has(name) ? name : undefined;
}

/** @param {string} label */
function workloadIn(label) {
  return state.workloads.get(nameIn(label) ?? "");
}
