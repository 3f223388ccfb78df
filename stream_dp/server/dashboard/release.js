// A release or its estimate, and the way to one key's numbers in it.

import { milliseconds } from "./format.js";
import { SEPARATOR } from "./keys.js";

// Half the width of a 95% interval, in standard deviations.
const REACH = { gaussian: 1.96, laplace: 2.12 };
const SIZES = ["count", "users", "histogram", "furthest", "funnel"];

/** A funnel's rate from its first step to its last, as a statistic with one number for each key. */
function conversion({ overall_rate: rates }) {
  if (!rates) return {};
  const [value, low, high] = [rates.value, rates.low, rates.high].map((rows) => rows.map((row) => row.at(-1)));
  return { conversion: { value, low, high, caveats: rates.caveats } };
}

/** The cells of a release, or one level of its totals. */
class Level {
  constructor(release, level) {
    this.release = release;
    this.fields = Object.keys(level.keys ?? {});
    this.stats = { ...level.stats, ...conversion(level.stats ?? {}) };
    this.columns = { ...level.parts, ...this.stats };
    this.threshold = level.threshold ?? null;
    // The part that the threshold applies to.
    this.gate = "users" in this.columns ? "users" : "count";
    const [fields, columns] = [Object.values(level.keys ?? {}), Object.values(this.columns).map((each) => each.value)];
    const keys = (columns[0] ?? []).map((_, row) => fields.map((values) => values[row]).join(SEPARATOR));
    this.rows = new Map(keys.map((key, row) => [key, row]));
    this.flagged = new Map();
    this.size = columns.reduce((sum, rows) => sum + rows.length * (rows[0]?.length ?? 1), 0);
  }

  /** The fraction of events that bounding kept, if the release says. */
  get kept() {
    return Object.values(this.columns).find((column) => column.kept != null)?.kept ?? null;
  }

  /** Why a statistic may be further from the truth than its noise. */
  caveats(stat) {
    return this.columns[stat]?.caveats ?? [];
  }

  /** Value, low and high; null if there is no such number. An end that is unknown is infinite. */
  number(stat, key) {
    const [row, column] = [this.rows.get(key), this.stats[stat]];
    if (row === undefined || typeof column?.value[row] !== "number") return null;
    const [value, low, high] = [column.value[row], column.low[row] ?? -Infinity, column.high[row] ?? Infinity];
    const [caveats, stddev, remainder] = [this.caveats(stat), column.stddev, column.remainder?.[row]];
    const mostlyNoise = caveats.length === 0 && this.#isMostlyNoise(stat, low, high);
    const least = this.#isNeverNegative(stat) ? 0 : -Infinity;
    return { value, low, high, least, stddev, caveats, mostlyNoise, change: this.change(stat, key), remainder };
  }

  #isNeverNegative(stat) {
    return SIZES.includes(stat) || this.release.range?.[0] >= 0;
  }

  /** The keys whose statistic is flagged, largest first. */
  changed(stat) {
    if (!this.flagged.has(stat)) {
      const flags = this.stats[stat]?.change ?? [];
      const rows = flags.some(Boolean) ? [...this.rows].filter(([, row]) => flags[row]) : [];
      const weights = rows.length > 1 ? this.weights() : [];
      rows.sort((a, b) => weights[b[1]] - weights[a[1]]);
      this.flagged.set(
        stat,
        rows.map(([key]) => key),
      );
    }
    return this.flagged.get(stat);
  }

  change(stat, key) {
    return this.stats[stat]?.change?.[this.rows.get(key)] ?? 0;
  }

  /**
   * A count or sum whose interval reaches zero, or a sign that it cannot have. Any other statistic, if its interval
   * covers half of its range.
   */
  #isMostlyNoise(stat, low, high) {
    const [least, most] = SIZES.includes(stat) ? [0, Infinity] : (this.release.range ?? [0, 1]);
    if ("stddev" in this.columns[stat]) return !((low > 0 && most > 0) || (high < 0 && least < 0));
    return high - low >= (stat === "variance" ? (most - least) ** 2 / 4 : most - least) / 2;
  }

  /** The buckets of a histogram, also of one that only quantiles asked for, or the entries of a vector. */
  bars(stat, key) {
    const [row, column] = [this.rows.get(key), this.columns[stat]];
    if (!Array.isArray(column?.value[row])) return null;
    const [margin, caveats] = [REACH[this.release.noise] * column.stddev, this.caveats(stat)];
    // A part that no statistic shows has no interval of its own. Under a caveat, its estimate is no limit.
    const [below, above] =
      caveats.length > 0 ? [this.release.estimated ? Infinity : margin, Infinity] : [margin, margin];
    return column.value[row].map((value, i) => ({
      from: column.edges?.[i] ?? i,
      to: column.edges?.[i + 1] ?? i,
      value,
      low: column.low ? (column.low[row][i] ?? -Infinity) : value - below,
      high: column.high ? (column.high[row][i] ?? Infinity) : value + above,
      least: this.#isNeverNegative(stat) ? 0 : -Infinity,
      stddev: column.stddev,
      caveats,
    }));
  }

  /** How large each row is, by the best measure that the release has. */
  weights() {
    const column = this.columns[SIZES.find((name) => name in this.columns)] ?? Object.values(this.columns)[0];
    return (column?.value ?? []).map((each) => (Array.isArray(each) ? each.reduce((a, b) => a + b, 0) : each));
  }
}

export class Window {
  constructor(release) {
    this.release = release;
    this.start = Date.parse(release.start);
    this.end = Date.parse(release.end);
    // Rolling windows overlap, so each is drawn over its last step.
    this.from = release.every ? Math.max(this.start, this.end - milliseconds(release.every)) : this.start;
    this.withheld = release.status === "withheld";
    this.revision = release.revision ?? 1;
    this.meaning = release.comparable_since ?? 1;
    // Each level is named by its fields. That of the cells is null.
    const totals = (release.totals ?? []).map((level) => [level.by.join(","), new Level(release, level)]);
    this.levels = new Map([[null, new Level(release, release)], ...totals]);
    this.size = [...this.levels.values()].reduce((sum, level) => sum + level.size, 0);
  }

  level(name) {
    return this.levels.get(name) ?? new Level(this.release, {});
  }
}
