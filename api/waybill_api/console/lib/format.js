// Numbers, times and text, in the reader's locale and zone.

const NOTHING = "–";
const LONG_WORD = 12;
const LONGEST_PIECE = 22;

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];

/** @type {Intl.DateTimeFormatOptions} */
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };

// Making a format costs a hundred times as much as using one.
const NUMBER = new Intl.NumberFormat();
const TODAY = new Intl.DateTimeFormat(undefined, CLOCK);
const THIS_YEAR = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK });
const ANY_YEAR = new Intl.DateTimeFormat(undefined, {
  year: "numeric",
  month: "short",
  day: "numeric",
  ...CLOCK,
});
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export const ZONE = TODAY.resolvedOptions().timeZone;

/** @param {number | null | undefined} value */
export const count = (value) => (typeof value === "number" ? NUMBER.format(value) : NOTHING);

/**
 * @param {number} value
 * @param {string} one
 */
export const counted = (value, one, many = `${one}s`) =>
  `${count(value)} ${value === 1 ? one : many}`;

/** @param {number | null | undefined} value */
export const percent = (value) => (typeof value === "number" ? `${count(value)}%` : NOTHING);

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (typeof ms !== "number") return NOTHING;
  const [unit, size] = UNITS.find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${count(Math.round((10 * ms) / size) / 10)} ${unit}`;
}

/** @param {string | null} since */
export const age = (since) =>
  since ? duration(Math.max(1000, Math.round((Date.now() - Date.parse(since)) / 1000) * 1000)) : "";

/** @param {number} size */
export const bytes = (size) => (size < 1000 ? `${size} B` : `${count(Math.round(size / 1000))} kB`);

/** @param {string} text */
export function moment(text) {
  const [date, now] = [new Date(text), new Date()];
  if (date.toDateString() === now.toDateString()) return TODAY.format(date);
  return (date.getFullYear() === now.getFullYear() ? THIS_YEAR : ANY_YEAR).format(date);
}

/** @param {string} text */
export const day = (text) => DAY.format(new Date(`${text}T12:00`));

/**
 * Midnight in the reader's zone, some days after a date. What is no date is left to the API.
 * @param {string | null} date
 */
export function midnight(date, daysLater = 0) {
  if (!date) return null;
  const start = new Date(`${date}T00:00`);
  start.setDate(start.getDate() + daysLater);
  return start.toJSON() ?? date;
}

/** @param {string} text a list with commas */
export const words = (text) =>
  text
    .split(",")
    .map((word) => word.trim())
    .filter(Boolean);

/** @param {string} name such as "hard_bounce" */
export const spoken = (name) => name.replaceAll("_", " ");

/**
 * Cut text where a line may break within a long word: at its punctuation, if it has any.
 * @param {string} text
 */
export function breakPoints(text) {
  const part = new RegExp(`[^@./_=+:,]{1,${LONGEST_PIECE}}[@./_=+:,]?|.`, "gu");
  return text
    .split(new RegExp(`(\\S{${LONG_WORD + 1},})`, "u"))
    .flatMap((piece, index) => (index % 2 ? (piece.match(part) ?? []) : [piece]))
    .filter(Boolean);
}
