// A metric's latest releases, and the way to one key's numbers in them.

const MAX_WINDOWS = 120;
const MAX_VALUES = 2_000_000;
// Keys are ranked on several windows, so that noise does not swap them at each release.
const RANKED_ON = 5;
const SEPARATOR = "\0";
// Half the width of a 95% interval, in standard deviations.
const REACH = { gaussian: 1.96, laplace: 2.12 };

export const keyText = (key) => (key === "" ? "total" : key.replaceAll(SEPARATOR, " · "));

class Window {
  constructor(release) {
    this.release = release;
    this.start = Date.parse(release.start);
    this.end = Date.parse(release.end);
    this.withheld = release.status === "withheld";
    const fields = Object.values(release.keys ?? {});
    const columns = Object.values({ ...release.parts, ...release.stats }).map((stat) => stat.value);
    const keys = (columns[0] ?? []).map((_, row) => fields.map((values) => values[row]).join(SEPARATOR));
    this.rows = new Map(keys.map((key, row) => [key, row]));
    this.size = columns.reduce((sum, rows) => sum + rows.length * (rows[0]?.length ?? 1), 0);
  }

  /** Value, low and high; null if this window has no such number. */
  estimate(stat, key) {
    const [row, columns] = [this.rows.get(key), this.release.stats?.[stat]];
    if (row === undefined || columns?.value[row] == null) return null;
    const [value, low, high] = [columns.value[row], columns.low[row], columns.high[row]];
    return { value, low, high, mostlyNoise: this.#isMostlyNoise(stat, low, high) };
  }

  /** A count or sum that cannot be told from zero, or another statistic whose interval covers half its range. */
  #isMostlyNoise(stat, low, high) {
    if ("stddev" in this.release.stats[stat]) return low <= 0 && high >= 0;
    const range = this.release.range[1] - this.release.range[0];
    return high - low >= (stat === "variance" ? range ** 2 / 4 : range) / 2;
  }

  /** The buckets of a histogram, also of one that only quantiles asked for, or the entries of a vector. */
  bars(stat, key) {
    const [row, columns] = [this.rows.get(key), this.release.stats?.[stat] ?? this.release.parts?.[stat]];
    if (row === undefined) return null;
    const margin = REACH[this.release.noise] * columns.stddev;
    return columns.value[row].map((value, i) => ({
      from: columns.edges?.[i] ?? i - 0.5,
      to: columns.edges?.[i + 1] ?? i + 0.5,
      value,
      low: columns.low?.[row][i] ?? value - margin,
      high: columns.high?.[row][i] ?? value + margin,
    }));
  }

  /** How large each row is, by the best measure that the release has. */
  weights() {
    const all = { ...this.release.parts, ...this.release.stats };
    const { value } = all.count ?? all.users ?? all.histogram ?? Object.values(all)[0];
    return value.map((each) => (Array.isArray(each) ? each.reduce((a, b) => a + b, 0) : each));
  }
}

export class History {
  windows = [];
  sequence = 0;
  #ranked = [];

  add(releases) {
    for (const release of releases) this.sequence = Math.max(this.sequence, release.sequence);
    const all = [...this.windows, ...releases.map((release) => new Window(release))].sort((a, b) => a.start - b.start);
    let size = all.reduce((sum, window) => sum + window.size, 0);
    while (all.length > MAX_WINDOWS || (all.length > 1 && size > MAX_VALUES)) size -= all.shift().size;
    this.windows = all;

    const totals = new Map();
    for (const window of all.filter((each) => !each.withheld).slice(-RANKED_ON)) {
      const weights = window.weights();
      for (const [key, row] of window.rows) totals.set(key, (totals.get(key) ?? 0) + weights[row]);
    }
    this.#ranked = [...totals].sort((a, b) => b[1] - a[1]).map(([key]) => [key, keyText(key).toLowerCase()]);
  }

  get keyCount() {
    return this.#ranked.length;
  }

  get isVector() {
    return this.windows.some((window) => "dimensions" in window.release);
  }

  /** The keys that hold the text, largest first, but after one that is exactly the text. */
  matching(text) {
    const wanted = text.trim().toLowerCase();
    const found = this.#ranked.filter(([, lower]) => lower.includes(wanted));
    return found.sort((a, b) => (b[1] === wanted) - (a[1] === wanted)).map(([key]) => key);
  }
}
