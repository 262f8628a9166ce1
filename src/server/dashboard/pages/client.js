// Calls the agent's API.

import { signOut, token } from "./session.js";
import { repeat } from "./timing.js";

/** @typedef {Record<string, string | number | boolean | undefined>} Query */

const RECONNECT_PAUSE = 1500;

/** Whether the pages are about the whole fleet, whose routes have the same names under `fleet/`. */
export const scope = { isFleet: false };

/**
 * @param {string} route
 * @param {Query} query
 * @param {RequestInit} options
 */
async function send(route, query, options) {
  const fields = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, `${value}`]]));
  const url = `api/v1/${scope.isFleet ? "fleet/" : ""}${route}?${new URLSearchParams(fields)}`;
  const response = await fetch(url, { ...options, headers: { authorization: `Bearer ${token()}` } }).catch(() => {
    throw new Error("the agent does not answer");
  });
  if (response.ok) return response;
  /** @type {Pick<Api.ApiError, "message">} */
  const { message } = await response.json().catch(() => ({ message: `the answer is ${response.status}` }));
  if (response.status === 401) signOut(message);
  throw new Error(message);
}

/**
 * @template T
 * @param {string} route
 * @param {Query} query
 * @returns {Promise<T>}
 */
export async function get(route, query = {}) {
  return (await send(route, query, {})).json();
}

/**
 * @template T
 * @param {string} route
 * @param {unknown} body
 * @returns {Promise<T>}
 */
export async function post(route, body = {}) {
  return (await send(route, {}, { method: "POST", body: JSON.stringify(body) })).json();
}

/** @param {unknown} error */
export function reasonOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * @template T
 * @typedef {object} Reader
 * @property {() => void} opened A connection has opened, and its lines start from the beginning again.
 * @property {(lines: T[]) => void} received
 * @property {(reason: string | null) => void} ended The reason is null if the agent has sent all that there is.
 * @property {number} [silence] After so many milliseconds without a line, the connection counts as lost.
 */

/**
 * Reads a stream of JSON lines, and reads it again whenever it breaks.
 * @template T
 * @param {string} route
 * @param {Query} query
 * @param {AbortSignal} signal
 * @param {Reader<T>} reader
 */
export function follow(route, query, signal, reader) {
  repeat(RECONNECT_PAUSE, signal, async (visible) => {
    const silent = new AbortController();
    const watchdog = () => (reader.silence ? setTimeout(() => silent.abort(), reader.silence) : undefined);
    let timer = watchdog();
    try {
      const response = await send(route, query, { signal: AbortSignal.any([visible, silent.signal]) });
      reader.opened();
      for await (const lines of linesOf(response)) {
        clearTimeout(timer);
        timer = watchdog();
        reader.received(lines.map((line) => JSON.parse(line)));
      }
      reader.ended(null);
    } catch (error) {
      if (!visible.aborted) reader.ended(reasonOf(error));
    } finally {
      clearTimeout(timer);
      silent.abort();
    }
  });
}

/**
 * Yields the whole lines of each chunk that arrives.
 * @param {Response} response
 */
async function* linesOf(response) {
  const chunks = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (chunks) {
    const { done, value } = await chunks.read().catch(() => {
      throw new Error("the connection to the agent has broken");
    });
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    if (lines.length) yield lines;
  }
}
