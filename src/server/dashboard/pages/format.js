// Writes numbers, times and users' text for people.

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${number(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value >= 100 ? 0 : value >= 1 ? 1 : 2 });
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/**
 * The time of day, with the date unless that is today.
 * @param {string} timestamp
 */
export function time(timestamp) {
  const date = new Date(timestamp);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? TIME.format(date) : `${DAY.format(date)} ${TIME.format(date)}`;
}

/** @type {Record<string, number>} */
const UNITS = { year: 31_557_600, month: 2_630_016, day: 86_400, h: 3600, m: 60, s: 1, ms: 0.001 };

/**
 * Reads a duration of the API, such as `1m 30s`.
 * @param {string} text
 */
export function seconds(text) {
  const parts = [...text.matchAll(/(\d+)(year|month|day|ms|h|m|s)/g)];
  return parts.reduce((sum, [, count, unit]) => sum + Number(count) * UNITS[unit], 0);
}

/** @param {number} total */
export function duration(total) {
  const whole = Math.round(total);
  const parts = { h: Math.floor(whole / 3600), m: Math.floor(whole / 60) % 60, s: whole % 60 };
  const written = Object.entries(parts).flatMap(([unit, count]) => (count ? [`${count}${unit}`] : []));
  return written.join(" ") || "0s";
}

/** @param {string} text */
export function sentence(text) {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}${/[.?!]$/.test(text) ? "" : "."}`;
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: these are the codes that a terminal would act on
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;
const INVISIBLE = /(?![\t\n])[\p{Cc}\p{Bidi_Control}]/gu;

/**
 * Drops a terminal's colours, and spells out each character that would hide or reorder the text around it.
 * @param {string} text
 */
export function plain(text) {
  const spell = (/** @type {string} */ character) => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  return text
    .replace(/\r?\n$/, "")
    .replace(TERMINAL_CODES, "")
    .replace(INVISIBLE, spell);
}
