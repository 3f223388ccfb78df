// Numbers and lengths of time as text.

const digits = (options) => new Intl.NumberFormat("en", options).format;
const three = digits({ maximumSignificantDigits: 3 });
const short = digits({ notation: "compact", maximumSignificantDigits: 4 });
export const precise = digits({ maximumSignificantDigits: 6 });
export const whole = digits({ maximumFractionDigits: 0 });

const isExtreme = (value) => value !== 0 && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e15);
const scientific = (value) => Number(value.toPrecision(3)).toExponential();
export const number = (value) => (isExtreme(value) ? scientific(value) : three(value));
export const compact = (value) => (isExtreme(value) ? scientific(value) : short(value));
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

const decimalsFor = (margin) => (margin > 0 ? Math.min(Math.max(1 - Math.floor(Math.log10(margin)), 0), 9) : 3);

/** With as many decimals as the margin leaves meaningful. */
export function measured(value, margin, roundingMode = "halfExpand") {
  if (Math.abs(value) >= 1e15) return scientific(value);
  return digits({ maximumFractionDigits: decimalsFor(margin), signDisplay: "negative", roundingMode })(value);
}

/** As `measured`, but it keeps trailing zeros, so that numbers with one margin look alike. */
export function fixed(value, margin, signDisplay = "negative") {
  const decimals = decimalsFor(margin);
  return digits({ minimumFractionDigits: decimals, maximumFractionDigits: decimals, signDisplay })(value).replace(
    "-",
    "−",
  );
}

export const signed = (value, margin) => fixed(value, margin, "exceptZero");

/** In percent, with one decimal if the margin is under ten points. */
export const rate = (value, margin) => `${fixed(100 * value, Math.max(100 * margin, 1))}%`;

/** A lower limit is rounded down, so that it still holds. */
export const atLeast = (value, margin) => measured(value, margin, "floor");

/** A little never shows as nothing, nor nearly all as all. Less than a millionth is rounding. */
export function percent(fraction) {
  if (fraction > 1e-6 && fraction < 0.001) return "<0.1%";
  if (fraction > 0.999 && fraction < 1 - 1e-6) return ">99.9%";
  return `${Number((fraction * 100).toFixed(1))}%`;
}

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 3);
  return `${three(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export const DAY = 86_400_000;
const UNITS = [
  [DAY, "day"],
  [3_600_000, "hour"],
  [60_000, "minute"],
  [1000, "second"],
];

export function duration(milliseconds) {
  const [size, name] = UNITS.find(([each]) => milliseconds >= 2 * each) ?? UNITS.at(-1);
  return plural(Math.round(milliseconds / size), name);
}

export const relative = (time, now) => (time > now ? `in ${duration(time - now)}` : `${duration(now - time)} ago`);

const LENGTHS = { s: 1000, m: 60_000, h: 3_600_000, d: DAY, w: 7 * DAY, mo: 30 * DAY, y: 365 * DAY, ms: 1 };

/** The usual length of a spec's span of time, such as 7d. */
export function milliseconds(span) {
  const parts = [...span.matchAll(/([\d.]+)([a-z]+)/g)];
  return parts.reduce((sum, [, count, unit]) => sum + count * (LENGTHS[unit] ?? 0), 0);
}
