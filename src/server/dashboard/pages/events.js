// What has happened, newest first, with who has asked for it.

import { follow } from "./client.js";
import { html, keyedList, patch } from "./dom.js";
import { counted, plain, time } from "./format.js";
import { address, badge, heading, row, searchField, table } from "./parts.js";
import { state } from "./state.js";
import { throttled } from "./timing.js";

const KEPT_MAX = 5000;
const SHOWN_MAX = 300;

/**
 * @param {AbortSignal} signal
 * @param {string} target
 */
export function eventsPage(signal, target) {
  const [body, status] = [html("tbody"), html("p", { class: "quiet", role: "status" })];
  /** @type {Api.Event[]} */
  let events = [];
  let trouble = "";
  const show = keyedList(
    body,
    (/** @type {Api.Event} */ event) => `${event.host}/${event.cursor}/${event.at}`,
    eventRow,
  );
  const render = throttled(150, signal, () => {
    const words = search.value.trim().toLowerCase();
    const found = events.filter(
      (it) => !words || [it.name, it.task, it.host, it.event, it.message].join(" ").toLowerCase().includes(words),
    );
    show(found.slice(-SHOWN_MAX).reverse());
    const more = found.length > SHOWN_MAX ? `, of which the last ${SHOWN_MAX} are shown` : "";
    patch(status, `${counted(found.length, "event")}${more}.`, trouble && ` No more are coming, as ${plain(trouble)}.`);
  });
  const search = searchField("Search the events", render);
  follow("events", { target: target || undefined, follow: true }, signal, {
    opened: () => {
      [events, trouble] = [[], ""];
      render();
    },
    received: (/** @type {Api.Event[]} */ batch) => {
      events = events.concat(batch).slice(-KEPT_MAX);
      render();
    },
    ended: (reason) => {
      trouble = reason ?? "the agent has ended the connection";
      render();
    },
  });
  const list = html("div", { class: "card" }, table(["Time", "Subject", "Event", "Message"], body, "events"));
  return [heading(target ? `Events of ${plain(target)}` : "Events", "", search), status, list];
}

/** @param {Api.Event} event */
function eventRow({ at, kind, name, task, host, event, message }) {
  const subject =
    name && state.workloads.has(name) ? html("a", { href: address("workload", name) }, name) : (name ?? kind);
  const detail = [task?.slice(0, 6), host && `on ${host}`].filter(Boolean).join(" ");
  return row(time(at), [subject, " ", html("span", { class: "code quiet" }, detail)], badge(event), plain(message));
}
