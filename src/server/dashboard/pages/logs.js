// Follows the output of containers. A search reads all that the agent has kept, and not only what is shown.

import { follow } from "./client.js";
import { html, keyedList, patch } from "./dom.js";
import { counted, plain, time } from "./format.js";
import { address, checkbox, heading, searchField } from "./parts.js";
import { state } from "./state.js";
import { throttled } from "./timing.js";

/** @typedef {Api.LogLine & {key: string, order: number}} Line */

const LINES_MAX = 2000;
const LETTERS_MAX = 4000;
const TYPING_PAUSE = 300;
/** Each container that is followed holds a connection to Docker, so a larger host is not followed as a whole. */
const TASKS_MAX = 100;

/**
 * @param {AbortSignal} signal
 * @param {string} target
 */
export function logsPage(signal, target) {
  const view = html("div", { class: "card log", tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output" });
  const status = html("p", { class: "quiet", role: "status" });
  const scrolls = html("input", { type: "checkbox", checked: true, onchange: () => scrollDown() });
  const scrollDown = () => scrolls.checked && view.scrollTo({ top: view.scrollHeight });
  let lastTop = 0;
  view.onscroll = () => {
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 8;
    if (isAtEnd || view.scrollTop < lastTop) scrolls.checked = isAtEnd;
    lastTop = view.scrollTop;
  };

  let [reading, typing] = [new AbortController(), 0];
  const start = () => {
    reading.abort();
    reading = new AbortController();
    read(target, search.value, AbortSignal.any([signal, reading.signal]), view, status, scrollDown);
  };
  const search = searchField("Search the logs", () => {
    clearTimeout(typing);
    typing = setTimeout(start, TYPING_PAUSE);
  });
  if (target || liveTasks().length <= TASKS_MAX) start();
  else patch(status, `More than ${TASKS_MAX} tasks run, so choose one daemon, service or job.`);
  return [heading("Logs", "", chooser(target), search, checkbox("Follow", scrolls)), status, view];
}

function liveTasks() {
  return [...state.tasks.values()].filter((task) => task.state !== "stopped");
}

/** @param {string} target */
function chooser(target) {
  const names = [...new Set(["", target, ...state.workloads.keys()])].sort();
  const options = names.map((name) =>
    html("option", { value: name, selected: name === target }, plain(name) || "Everything"),
  );
  const onchange = () => location.assign(address("logs", select.value));
  const select = html("select", { id: "source", "aria-label": "Source", onchange }, options);
  return select;
}

/**
 * @param {string} target
 * @param {string} words
 * @param {AbortSignal} signal
 * @param {HTMLElement} view
 * @param {HTMLElement} status
 * @param {() => void} scrollDown
 */
function read(target, words, signal, view, status, scrollDown) {
  const wanted =
    words &&
    new RegExp(`(${words.replace(/[^\w\s]/g, (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`)})`, "i");
  /** @type {Line[]} */
  let lines = [];
  let [count, trouble] = [0, ""];
  view.replaceChildren();
  const show = keyedList(
    view,
    (/** @type {Line} */ line) => line.key,
    (line) => logLine(line, wanted || undefined),
  );
  const keepLast = () => {
    lines = lines.sort((one, other) => one.order - other.order).slice(-LINES_MAX);
  };
  const render = throttled(150, signal, () => {
    keepLast();
    show(lines);
    scrollDown();
    const found = `${counted(count, wanted ? "matching line" : "line")}${count > LINES_MAX ? `, of which the last ${LINES_MAX} are shown` : ""}.`;
    patch(status, found, trouble && ` The output has stopped, as ${plain(trouble)}.`);
  });
  const tasks = liveTasks().filter((task) => !target || task.name === target).length;
  const extent = wanted ? { all: true } : { tail: Math.ceil(LINES_MAX / 4 / Math.max(tasks, 1)) };
  follow("logs", { target: target || undefined, follow: true, ...extent }, signal, {
    opened: () => {
      [lines, count] = [[], 0];
    },
    received: (/** @type {Api.LogLine[]} */ batch) => {
      trouble = "";
      for (const line of batch.filter((it) => !wanted || it.error || wanted.test(plain(it.text)))) {
        lines.push({ ...line, key: `${count++}`, order: line.at ? Date.parse(line.at) : 0 });
      }
      if (lines.length > 4 * LINES_MAX) keepLast();
      render();
    },
    ended: (reason) => {
      trouble = reason ?? "nothing runs";
      render();
    },
  });
  render();
}

/**
 * @param {Line} line
 * @param {RegExp} [wanted]
 */
function logLine({ at, name, task, stream, text, error }, wanted) {
  const whole = plain(error ?? text);
  const shown = whole.length > LETTERS_MAX ? `${whole.slice(0, LETTERS_MAX)}…` : whole;
  const parts = wanted ? shown.split(wanted).map((part, index) => (index % 2 ? html("mark", {}, part) : part)) : shown;
  return html(
    "div",
    { class: error ? "unreadable" : stream },
    html("time", {}, at ? time(at) : ""),
    html("span", { class: "source" }, `${name} ${task.slice(0, 6)}`),
    html("span", { class: "text" }, parts),
  );
}
