// Numbers and times, in the reader's locale and zone.

const NOTHING = "–";

export const count = (value) => value.toLocaleString();

export const percent = (value) => (value == null ? NOTHING : `${value.toLocaleString()}%`);

export function duration(ms) {
  if (ms == null) return NOTHING;
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [unit, size] = units.find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${(ms / size).toLocaleString(undefined, { maximumFractionDigits: 1 })} ${unit}`;
}

export const bytes = (size) => (size < 1000 ? `${size} B` : `${count(Math.round(size / 1000))} kB`);

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };

export function moment(text) {
  const date = new Date(text);
  const today = date.toDateString() === new Date().toDateString();
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, today ? CLOCK : { year, month: "short", day: "numeric", ...CLOCK });
}

export const day = (text) =>
  new Date(`${text}T12:00`).toLocaleDateString(undefined, { month: "short", day: "numeric" });

export const words = (text) => text.split(",").map((word) => word.trim()).filter(Boolean);
