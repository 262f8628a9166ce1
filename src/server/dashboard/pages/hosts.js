// A card for the host, or for each host of a fleet.

import { drain, drainFleetHost, resume, resumeFleetHost } from "./actions.js";
import { get, reasonOf, scope } from "./client.js";
import { html, patch } from "./dom.js";
import { bytes, counted, number } from "./format.js";
import { action, badge, note, section } from "./parts.js";
import { onChange, refresh, state } from "./state.js";

/** @param {AbortSignal} signal */
export function hosts(signal) {
  const cards = html("div", { class: "hosts" });
  const loadFleet = async () => {
    try {
      /** @type {Api.HostRow[]} */
      const rows = await get("hosts");
      patch(cards, rows.map(fleetHost));
    } catch (error) {
      patch(cards, note(`Cannot list the hosts: ${reasonOf(error)}.`));
    }
  };
  if (scope.isFleet) refresh(signal, loadFleet, 5000);
  else onChange(signal, () => patch(cards, state.host && ownHost(state.host)));
  return section(scope.isFleet ? "Hosts" : "Host", cards);
}

/** @param {Api.HostStatus} host */
function ownHost(host) {
  const running = [...state.tasks.values()].filter((task) => task.state === "running").length;
  return card(
    state.caller.hostname,
    host.dockerError ? "docker-lost" : (host.drain?.state ?? "active"),
    `${counted(running, "task")} running · Longshore ${host.version}`,
    host,
    drainButton(),
  );
}

export function drainButton() {
  return state.host?.drain ? action("Resume…", resume) : action("Drain…", drain);
}

/** @param {Api.HostRow} host */
function fleetHost(host) {
  const role = host.isLeader ? "leader" : host.isManager ? "manager" : "worker";
  const isDrained = host.state === "draining" && host.isCurrent && host.tasks === 0;
  const isSilent = host.liveness !== "up" && host.state !== "fenced";
  return card(
    host.name,
    isSilent ? host.liveness : isDrained ? "drained" : host.state,
    `${role} · ${isSilent ? "does not answer" : counted(host.tasks, "task")} · ${host.address}`,
    host,
    host.state === "active"
      ? action("Drain…", () => drainFleetHost(host.name))
      : action("Resume…", () => resumeFleetHost(host.name)),
  );
}

/**
 * @param {string} name
 * @param {string} word
 * @param {string} facts
 * @param {{capacity?: Api.Capacity | null, reserved: Api.Resources}} resources
 * @param {import("./dom.js").Child} button
 */
function card(name, word, facts, { capacity, reserved }, button) {
  return html(
    "article",
    { class: "card host" },
    html("div", {}, html("h3", {}, name, badge(word)), html("p", { class: "quiet" }, facts)),
    capacity && [
      meter("CPU reserved", reserved.cpu, capacity.cpu, (units) => number(units / 1024)),
      meter("Memory reserved", reserved.memory, capacity.memory, (mebibytes) => bytes(mebibytes * 2 ** 20)),
    ],
    button,
  );
}

/**
 * @param {string} label
 * @param {number} used
 * @param {number} all
 * @param {(amount: number) => string} write
 */
function meter(label, used, all, write) {
  return html(
    "div",
    { class: "meter" },
    html("p", {}, html("span", { class: "quiet" }, label), html("span", {}, `${write(used)} of ${write(all)}`)),
    html("div", { class: "bar" }, html("span", { class: "accent", style: `width: ${(100 * used) / (all || 1)}%` })),
  );
}
