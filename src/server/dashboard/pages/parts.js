// The small parts that several pages have.

import { html } from "./dom.js";
import { plain } from "./format.js";
import { nameOf, state } from "./state.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "busy" | "bad" | "off"} Tone */

/** @type {Record<Tone, string[]>} */
const WORDS_BY_TONE = {
  good: ["ready", "succeeded", "finished", "active", "up", "published", "rolled-out"],
  bad: ["failed", "failing", "rolled-back", "unhealthy", "stuck", "lost", "out-of-memory", "killed", "docker-lost"],
  off: ["idle", "stopped", "superseded", "drained", "fenced", "removed", "requested", "applied", "exited"],
  busy: [],
};

/** @param {string} word */
export function toneOf(word) {
  return Object.entries(WORDS_BY_TONE).find(([, words]) => words.includes(word))?.[0] ?? "busy";
}

/**
 * A state in a word. Its mark has a shape for each tone, so that colour is not the only sign.
 * @param {string} word
 */
export function badge(word) {
  return html("span", { class: `badge ${toneOf(word)}` }, word.replaceAll("-", " "));
}

/** @param {Api.WorkloadStatus} workload */
export function stateOfWorkload(workload) {
  if (workload.state === "converging" && workload.failures > 0) return "failing";
  if (workload.rollback && workload.state === "ready") return "rolled-back";
  if (workload.rollingOut && ["converging", "ready"].includes(workload.state)) return "rolling-out";
  return workload.state;
}

/** @param {Api.TaskStatus} task */
export function stateOfTask(task) {
  if (task.state === "running" && task.health === "unhealthy") return "unhealthy";
  return task.state === "running" && task.ready ? "ready" : task.state;
}

/**
 * The address of a page. Its name is one encoded segment, so no name can lead anywhere else.
 * @param {string} page
 * @param {string} name
 */
export function address(page, name = "") {
  return `#/${page}${name && `/${encodeURIComponent(name)}`}`;
}

/** @param {Api.WorkloadStatus} workload */
export function workloadLink(workload) {
  return html("a", { href: address("workload", nameOf(workload)) }, workload.name);
}

/**
 * @param {string} title
 * @param {...(Child | Child[])} children
 */
export function section(title, ...children) {
  return html("section", { "aria-label": title }, html("h2", {}, title), ...children);
}

/**
 * @param {string} title
 * @param {string} lead
 * @param {...Child} controls
 */
export function heading(title, lead, ...controls) {
  const words = html("div", {}, html("h1", {}, title), html("p", { class: "quiet" }, lead));
  return html("div", { class: "heading" }, words, html("div", { class: "controls" }, controls));
}

/**
 * @param {string[]} columns
 * @param {HTMLElement} body
 * @param {string} kind
 */
export function table(columns, body, kind) {
  const cells = columns.map((column) => html("th", { scope: "col" }, column));
  return html("table", { class: kind }, html("thead", {}, html("tr", {}, cells)), body);
}

/** @param {...(Child | Child[])} cells */
export function row(...cells) {
  const wrapped = cells.map((cell) => html("td", {}, cell));
  return html("tr", {}, wrapped);
}

/** @param {string} text */
export function note(text) {
  return html("p", { class: "note" }, prose(text));
}

/**
 * A message of the agent's, in which a command stands between backticks.
 * @param {string} text
 */
export function prose(text) {
  return plain(text)
    .split(/`(longshore [^`]+)`/)
    .map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

/**
 * A button that changes something, which a read-only token does not get.
 * @param {string} label
 * @param {() => void} onclick
 */
export function action(label, onclick) {
  return !state.caller.readOnly && html("button", { type: "button", onclick }, label);
}

/**
 * @param {string} label
 * @param {() => void} oninput
 */
export function searchField(label, oninput) {
  return html("input", { type: "search", "aria-label": label, placeholder: label, "aria-keyshortcuts": "/", oninput });
}

/**
 * @param {string} label
 * @param {HTMLInputElement} box
 */
export function checkbox(label, box) {
  return html("label", { class: "check" }, box, label);
}

/**
 * The fields that a change alters.
 * @param {Api.Difference[]} differences
 */
export function diff(differences) {
  const value = (/** @type {"del" | "ins"} */ tag, /** @type {unknown} */ it) =>
    it !== null && html(tag, {}, plain(typeof it === "string" ? it : JSON.stringify(it)));
  const lines = differences.map(({ field, from, to }) =>
    html("li", {}, html("span", {}, plain(field)), value("del", from), value("ins", to)),
  );
  return differences.length > 0 && html("ul", { class: "diff" }, lines);
}
