// The frame of every page: signing in, the bar at the top, and the choice of a page by its address.

import { get, reasonOf, scope } from "./client.js";
import { html, patch } from "./dom.js";
import { drainPage } from "./drain.js";
import { eventsPage } from "./events.js";
import { plain, sentence } from "./format.js";
import { graphPage } from "./graph.js";
import { logsPage } from "./logs.js";
import { overview } from "./overview.js";
import { address, heading, note, prose } from "./parts.js";
import { refusal, shareWithOtherTabs, signIn, signOut, takeTokenFromLink, token } from "./session.js";
import { changes, connect, state } from "./state.js";
import { tracePage } from "./trace.js";
import { workloadPage } from "./workload.js";

/**
 * @typedef {object} Page
 * @property {string} path
 * @property {string} [tab]
 * @property {(signal: AbortSignal, name: string) => import("./dom.js").Child[]} build
 * @property {boolean} [isOfOneHost]
 */

/** @type {Page[]} */
const PAGES = [
  { path: "", tab: "Overview", build: overview },
  { path: "needs", tab: "Needs", build: graphPage },
  { path: "logs", tab: "Logs", build: logsPage },
  { path: "events", tab: "Events", build: eventsPage },
  { path: "drain", tab: "Drain", build: drainPage, isOfOneHost: true },
  { path: "trace", tab: "Trace", build: tracePage, isOfOneHost: true },
  { path: "workload", build: workloadPage },
];
const RETRY_PAUSE = 2000;

const main = html("main", { tabindex: -1 });
const tabs = html("nav", { "aria-label": "Pages" });
let shown = new AbortController();

function brand() {
  return html(
    "span",
    { class: "brand" },
    html("img", { src: "icon.svg", alt: "", width: 26, height: 26 }),
    "Longshore",
  );
}

function showPage() {
  shown.abort();
  shown = new AbortController();
  const [, path = "", name = ""] = location.hash.split("/");
  const pages = PAGES.filter((page) => !(page.isOfOneHost && scope.isFleet));
  const page = pages.find((each) => each.path === path);
  const link = (/** @type {Page} */ it) =>
    html("a", { href: address(it.path), "aria-current": it === page && "page" }, it.tab);
  patch(tabs, pages.filter((each) => each.tab).map(link));
  const subject = new URLSearchParams(`name=${name}`).get("name") ?? "";
  const focused = document.activeElement?.id;
  const content = page?.build(shown.signal, subject) ?? [heading("There is no such page", "")];
  main.replaceChildren(html("div", { class: `page ${page?.path}-page` }, content));
  document.title = [plain(subject) || page?.tab, state.caller.hostname, "Longshore"].filter(Boolean).join(" · ");
  return focused;
}

/** @param {boolean} isManager */
function showFrame(isManager) {
  const [live, banner] = [html("span", { role: "status" }), html("div", { role: "alert" })];
  changes.addEventListener("connection", () => {
    patch(live, html("span", { class: `badge ${state.outage ? "bad" : "good"}` }, state.outage ? "offline" : "live"));
    patch(
      banner,
      state.outage &&
        html("p", { class: "banner" }, `This may be out of date, as ${plain(state.outage)}. Trying again…`),
    );
    main.classList.toggle("stale", Boolean(state.outage));
  });
  const { hostname, name, readOnly } = state.caller;
  const skip = html("button", { type: "button", class: "skip", onclick: () => main.focus() }, "Skip to the content");
  const who = html(
    "span",
    { class: "quiet who" },
    [name && plain(name), readOnly && "read-only"].filter(Boolean).join(", "),
  );
  const leave = html("button", { type: "button", class: "plain", onclick: () => signOut() }, "Sign out");
  const place = isManager ? scopeChooser() : html("span", { class: "place" }, hostname);
  const bar = html("div", {}, brand(), place, tabs, html("span", { class: "session" }, live, who, leave));
  document.body.replaceChildren(skip, html("header", {}, bar), banner, main);
}

function scopeChooser() {
  const onchange = () => {
    sessionStorage.setItem("scope", select.value);
    history.replaceState(null, "", "#/");
    location.reload();
  };
  const select = html(
    "select",
    { "aria-label": "Scope", class: "place", onchange },
    html("option", { value: "fleet" }, "Fleet"),
    html("option", { value: "host", selected: !scope.isFleet }, state.caller.hostname),
  );
  return select;
}

function showSignIn() {
  const input = html("input", {
    type: "password",
    required: true,
    pattern: "\\s*\\w+\\s*",
    autocomplete: "current-password",
  });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    signIn(input.value.trim());
  };
  const [why, command] = [refusal(), (/** @type {string} */ text) => html("code", {}, text)];
  const form = html(
    "form",
    { class: "card sign-in", onsubmit },
    html("h1", {}, brand()),
    why && html("p", { class: "card finding bad", role: "alert" }, html("span", {}, prose(sentence(why)))),
    html("label", {}, "Token", input),
    html("button", { class: "primary" }, "Sign in"),
    html(
      "p",
      { class: "quiet" },
      "Paste a token from ",
      command("longshore token create"),
      ", or open the link from ",
      command("longshore ui"),
      ".",
    ),
  );
  document.body.replaceChildren(html("main", {}, form));
  input.focus();
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
}

async function start() {
  try {
    state.caller = await get("caller");
    /** @type {boolean} */
    const isManager = await get("fleet/manager");
    scope.isFleet = isManager && sessionStorage.getItem("scope") !== "host";
    showFrame(isManager);
  } catch (error) {
    document.body.replaceChildren(html("main", {}, note(`${sentence(reasonOf(error))} Trying again…`)));
    setTimeout(start, RETRY_PAUSE);
    return;
  }
  changes.addEventListener("change", showPage, { once: true });
  addEventListener("keydown", focusSearch);
  connect();
}

addEventListener("hashchange", () => {
  if (takeTokenFromLink()) return location.reload();
  if (!state.host) return;
  // A control that has led to the new page keeps the focus, so that its arrow keys go on working.
  (document.getElementById(showPage() ?? "") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
});
takeTokenFromLink();
shareWithOtherTabs();
if (token()) start();
else showSignIn();
