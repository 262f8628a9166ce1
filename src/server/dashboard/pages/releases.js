// The releases of a stack, each with how it differs from the one before.

import { rollBack } from "./actions.js";
import { get, reasonOf } from "./client.js";
import { html, keyedList, patch } from "./dom.js";
import { plain, time } from "./format.js";
import { action, badge, diff, note, section } from "./parts.js";
import { refresh } from "./state.js";

/**
 * @param {AbortSignal} signal
 * @param {string} stack
 */
export function releases(signal, stack) {
  const [list, failure] = [html("div", { class: "card releases" }), html("div")];
  let latest = 0;
  const show = keyedList(
    list,
    (/** @type {Api.ReleaseSummary} */ summary) => `${summary.release}`,
    (summary) => release(stack, summary, summary.release === latest),
  );
  refresh(signal, async () => {
    try {
      /** @type {Api.ReleaseSummary[]} */
      const history = await get("history", { stack });
      latest = history.at(-1)?.release ?? 0;
      show(history.reverse());
      patch(failure);
    } catch (error) {
      patch(failure, note(`Cannot list the releases: ${reasonOf(error)}.`));
    }
  });
  return section(`Releases of stack ${stack}`, failure, list);
}

/**
 * @param {string} stack
 * @param {Api.ReleaseSummary} summary
 * @param {boolean} isLatest
 */
function release(stack, { release, at, by, state, cause, restores, changes }, isLatest) {
  const altered = changes.filter((change) => change.change !== "unchanged");
  const what = altered.map((change) => `${change.name} ${change.change}`).join(", ");
  const summary = html(
    "summary",
    {},
    html("strong", {}, `#${release}`),
    badge(state),
    html("span", { class: "what" }, what || "nothing changed"),
    html("span", { class: "quiet" }, `${restores ? `rollback to ${restores}` : cause} by ${plain(by)}, ${time(at)}`),
  );
  const diffs = altered.flatMap(({ kind, name, change, diff: fields = [] }) => [
    html("p", {}, `${kind} ${name} ${change}`),
    diff(fields),
  ]);
  return html(
    "div",
    {},
    html("details", { open: isLatest && diffs.length < 12 && release > 1 }, summary, diffs),
    !isLatest && state === "succeeded" && action(`Roll back to #${release}…`, () => rollBack(stack, release)),
  );
}
