// The recent messages between the agent's actors, as a sequence diagram.

import { follow } from "./client.js";
import { html, keyedList, patch, svg } from "./dom.js";
import { number, plain, time } from "./format.js";
import { checkbox, heading, searchField } from "./parts.js";
import { throttled } from "./timing.js";

const KEPT_MAX = 4000;
const SHOWN_MAX = 80;
const LANE_WIDTH = 128;
const ROW_HEIGHT = 34;
const TIME_WIDTH = 70;

/** @param {AbortSignal} signal */
export function tracePage(signal) {
  const [header, rows] = [html("div", { class: "lanes" }), html("div")];
  const view = html(
    "div",
    { class: "card scrolling sequence", tabindex: 0, role: "group", "aria-label": "Messages" },
    header,
    rows,
  );
  const status = html("p", { class: "quiet", role: "status" });
  /** @type {Api.TraceEntry[]} */
  let entries = [];
  /** @type {string[]} */
  let lanes = [];
  const keyOf = (/** @type {Api.TraceEntry} */ entry) => `${entry.id} ${entry.sentAt} ${lanes}`;
  const show = keyedList(rows, keyOf, (entry) => arrow(entry, lanes));
  const render = throttled(400, signal, () => {
    if (pauses.checked) return;
    const words = search.value.trim().toLowerCase();
    const hasWords = (/** @type {Api.TraceEntry} */ it) =>
      [it.sender, it.receiver, it.kind, it.detail].join(" ").toLowerCase().includes(words);
    const shown = entries.filter((entry) => (all.checked || !isRoutine(entry)) && hasWords(entry));
    shown.sort((one, other) => one.id - other.id).splice(0, shown.length - SHOWN_MAX);
    lanes = [...new Set(shown.flatMap((entry) => [laneOf(entry.sender), laneOf(entry.receiver)]))].sort(inOrderOfLanes);
    patch(
      header,
      lanes.map((lane) => html("span", { title: lane }, html("b", {}, lane.replace(/^longshore-/, "")))),
    );
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 8;
    show(shown);
    if (isAtEnd) view.scrollTo({ top: view.scrollHeight });
    patch(status, shown.length ? `The last ${shown.length} messages, oldest first.` : "There is no such message.");
  });
  const search = searchField("Filter the messages", render);
  const [all, pauses] = [0, 1].map(() => html("input", { type: "checkbox", onchange: render }));
  follow("trace", { follow: true }, signal, {
    opened: () => {
      entries = [];
    },
    received: (/** @type {Api.TraceEntry[]} */ batch) => {
      entries = entries.concat(batch).slice(-KEPT_MAX);
      render();
    },
    ended: (reason) =>
      patch(status, `No more are coming, as ${plain(reason ?? "the agent has ended the connection")}.`),
  });
  const lead = "The engine tells each task's actor what it should be, and that actor reports what it is.";
  return [heading("Trace", lead, search, checkbox("Routine ones too", all), checkbox("Pause", pauses)), status, view];
}

/**
 * The tasks of one name share a lane, so that a large host still fits the page.
 * @param {string} actor
 */
function laneOf(actor) {
  return actor.replace(/\/\w{12}$/, "");
}

const COMMANDS = ["Apply", "Scale", "Run", "Stop", "StopRun", "Restart", "Drain", "ShutDown", "Resume", "Volume"];

/**
 * Whether the message is a query, a periodic list of containers, or an actor's note to itself.
 * @param {Api.TraceEntry} entry
 */
function isRoutine({ sender, receiver, kind, detail }) {
  if (sender === "client") return !COMMANDS.includes(kind);
  return sender === receiver || /listed$/i.test(detail) || kind === "Listed";
}

/**
 * @param {string} one
 * @param {string} other
 */
function inOrderOfLanes(one, other) {
  const rank = (/** @type {string} */ lane) => -["engine", "watcher", "client"].indexOf(lane);
  return rank(one) - rank(other) || one.localeCompare(other);
}

/**
 * @param {Api.TraceEntry} entry
 * @param {string[]} lanes
 */
function arrow({ sender, receiver, kind, detail, sentAt, queuedMicros, handledMicros, panicked }, lanes) {
  const centre = (/** @type {number} */ index) => TIME_WIDTH + (index + 0.5) * LANE_WIDTH;
  const [from, to] = [centre(lanes.indexOf(laneOf(sender))), centre(lanes.indexOf(laneOf(receiver)))];
  const [y, back] = [ROW_HEIGHT - 8, from < to ? -8 : 8];
  const line = from === to ? `M${from},${y - 14}h22v14H${to + 6}` : `M${from},${y}H${to + back}`;
  const timing = `queued ${number(queuedMicros / 1000)} ms, handled in ${number(handledMicros / 1000)} ms`;
  const label = `${sender} to ${receiver}: ${kind} ${detail} (${timing})`;
  return svg(
    "svg",
    {
      width: centre(lanes.length),
      height: ROW_HEIGHT,
      role: "img",
      "aria-label": label,
      class: panicked ? "panicked" : "",
    },
    svg("title", {}, label),
    svg("path", { class: "lifeline", d: lanes.map((_, index) => `M${centre(index)},0V${ROW_HEIGHT}`).join("") }),
    svg("text", { x: 12, y, class: "facts" }, time(sentAt)),
    svg(
      "g",
      { class: "arrow" },
      svg("path", { d: line }),
      svg("path", { class: "tip", d: `M${to},${y}l${back},-4v8Z` }),
    ),
    svg(
      "text",
      { x: Math.min(from, to) + (from === to ? 30 : 12), y: y - 6 },
      svg("tspan", { class: "name" }, kind),
      ` ${plain(detail)} `,
      svg("tspan", { class: "facts" }, `${sender} ${receiver}`.match(/\/(\w{6})\w{6}\b/)?.[1]),
    ),
  );
}
