// The page that shows in what order things would stop, and follows a drain.

import { get, reasonOf } from "./client.js";
import { html, patch } from "./dom.js";
import { time } from "./format.js";
import { drainButton } from "./hosts.js";
import { badge, heading, note } from "./parts.js";
import { problems } from "./problems.js";
import { onChange, refresh, state } from "./state.js";
import { timeline } from "./timeline.js";

/** @param {AbortSignal} signal */
export function drainPage(signal) {
  const [top, plan, why] = [html("div"), html("div", { class: "card padded" }), problems(signal)];
  onChange(signal, () => {
    const drain = state.host?.drain;
    const element = heading("Drain", lead(drain), drainButton());
    if (drain) element.querySelector("h1")?.append(badge(drain.state));
    patch(top, element);
    why.toggleAttribute("hidden", !drain);
  });
  refresh(signal, async () =>
    patch(plan, await get("drain").then(timeline, (error) => note(`Cannot get the plan: ${reasonOf(error)}.`))),
  );
  return [top, why, plan];
}

/** @param {Api.DrainStatus | null | undefined} drain */
function lead(drain) {
  if (!drain) return "This is the order in which a drain would stop what runs now.";
  if (drain.state === "drained") return "The host takes no work until it is resumed.";
  return `This has yet to stop. The deadline for tasks is ${time(drain.deadline)}.`;
}
