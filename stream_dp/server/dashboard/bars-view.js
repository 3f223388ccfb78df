// A histogram or vector in place of the lines: the lists that choose its key and dimensions, and its numbers.

import { MAX_BARS, histogramBars, paintDistribution, vectorBars } from "./distribution.js";
import { offer, table } from "./dom.js";
import * as format from "./format.js";
import { keyText } from "./keys.js";
import { cells, changeTag, isQuantile, keyLabel, remark } from "./readout.js";

const MOST_OFFERED = 100;

export const barName = (bar, stat) =>
  stat === "histogram"
    ? `${format.precise(bar.from)} to ${format.precise(bar.to)}`
    : `dimension ${format.whole(bar.from)}`;

/** Offers the keys that changed and then the largest. Returns the chosen one. */
export function offerKeys(select, wanted, { level, stat, fields, matching, drawn }) {
  const matches = new Set(matching);
  const key = [wanted, ...drawn.colours.keys()].find((each) => matches.has(each)) ?? matching[0];
  const changed = level.changed(stat).filter((each) => matches.has(each));
  const offered = new Set([key, ...changed.slice(0, MOST_OFFERED), ...matching.slice(0, MOST_OFFERED)]);
  const mark = (each) => ({ 1: "▲ ", "-1": "▼ " })[level.change(stat, each)] ?? "";
  offer(
    select,
    [...offered].map((each) => [each, mark(each) + keyText(each, fields).slice(0, 80)]),
    key,
  );
  select.hidden = fields.length === 0;
  return key;
}

/** A long vector is drawn a page at a time. Returns the first dimension of the chosen page. */
export function offerPages(select, wanted, dimensions) {
  const firsts = Array.from({ length: Math.ceil(dimensions / MAX_BARS) }, (_, page) => page * MAX_BARS);
  const first = firsts.find((each) => String(each) === wanted) ?? 0;
  const label = (each) => `${format.whole(each)} to ${format.whole(Math.min(each + MAX_BARS, dimensions) - 1)}`;
  offer(
    select,
    firsts.map((each) => [String(each), label(each)]),
    String(first),
  );
  select.hidden = firsts.length < 2;
  return first;
}

/** `pointed` is the bar to read, or null for the tallest. Returns that bar's index, what paints all, and the numbers. */
export function barsOf({ window, level, stat, fields, drawn, key, definition }, first, pointed) {
  const [all, isHistogram] = [level.bars(stat, key), stat === "histogram"];
  const bars = isHistogram ? histogramBars(all) : vectorBars(all, first);
  const tallest = bars.reduce((best, bar, at) => (Math.abs(bar.value) > Math.abs(bars[best].value) ? at : best), 0);
  const chosen = Math.min(pointed ?? tallest, bars.length - 1);
  const names = Object.keys(level.stats).filter(isQuantile);
  const quantiles = isHistogram ? names.map((name) => [name, level.number(name, key)]) : null;
  const titles = isHistogram ? { across: definition.value, up: "count in bucket" } : { across: "dimension", up: stat };
  const index = drawn.colours.get(key) ?? 0;

  const read = [`${isHistogram ? "count, " : ""}${barName(bars[chosen], stat)}`, bars[chosen]];
  const rows = [read, ...(quantiles ?? [])].map(([name, number]) => [name, ...cells(number, window, level)]);
  const heading = [fields.length > 0 && keyLabel(key, fields), changeTag(level.change(stat, key))];
  const changed = level.changed(stat).filter((each) => each !== key).length;
  return {
    chosen,
    paint: (width, height) => paintDistribution({ bars, quantiles, chosen, titles, index }, width, height),
    numbers: [
      table([heading, "value", "95% interval"], rows),
      remark("Point at a bar to read it. Pale bars are mostly noise."),
      changed > 0 && remark(`${format.plural(changed, "other key")} changed. The list of keys marks them.`),
    ],
  };
}
