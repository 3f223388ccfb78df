// One key in one window: a histogram with its quantiles, or the entries of a vector.
// Every bar is as wide as the others, whatever its bucket's width, so that its height is its count.

import { colour, svg } from "./dom.js";
import * as format from "./format.js";
import { frame, numberAxis } from "./plot.js";

export const MAX_BARS = 256;

/** Neighbouring buckets add up, and their independent noise grows with the root of their number. */
export function histogramBars(buckets) {
  const size = Math.ceil(buckets.length / MAX_BARS);
  return Array.from({ length: Math.ceil(buckets.length / size) }, (_, index) => {
    const group = buckets.slice(index * size, (index + 1) * size);
    const value = group.reduce((sum, bar) => sum + bar.value, 0);
    const margin = (end) => Math.hypot(...group.map((bar) => bar[end] - bar.value));
    const [from, to, low, high] = [group[0].from, group.at(-1).to, value - margin("low"), value + margin("high")];
    return { ...group[0], from, to, value, low, high, mostlyNoise: low <= 0 && group[0].caveats.length === 0 };
  });
}

export function vectorBars(entries, first) {
  const isNoise = (bar) => bar.low <= 0 && bar.high >= 0 && bar.caveats.length === 0;
  return entries.slice(first, first + MAX_BARS).map((bar) => ({ ...bar, mostlyNoise: isNoise(bar) }));
}

/** Counts bars from the left. It has ticks at the edges of buckets, or under the entries of a vector. */
function barAxis(bars, isHistogram, title) {
  const label = (index) =>
    isHistogram
      ? [index, format.compact(bars[index]?.from ?? bars.at(-1).to)]
      : [index + 0.5, format.whole(bars[index].from)];
  const last = bars.length - (isHistogram ? 0 : 1);
  const places = (count) => numberAxis(0, last).ticks(Math.min(count * 1.6, last || 1));
  const ticks = (count) => places(count).flatMap(([index]) => (index <= last ? [label(index)] : []));
  return { low: 0, high: bars.length, ticks, title };
}

/** Where a value lies on the axis of bars. */
function placeOf(bars, value) {
  const index = Math.max(
    bars.findLastIndex((bar) => bar.from <= value),
    0,
  );
  return index + (value - bars[index].from) / (bars[index].to - bars[index].from);
}

/** `quantiles` are [name, number] pairs, or null for a vector. Also returns the way from a pixel to a bar's index. */
export function paintDistribution({ bars, quantiles, chosen, titles, index }, width, height) {
  const ends = bars.flatMap((bar) => (bar.caveats.length > 0 ? [bar.value] : [bar.low, bar.high]));
  const [lowest, highest] = [Math.min(0, ...ends), Math.max(0, ...ends)];
  const up = { ...numberAxis(lowest, highest * 1.05), title: titles.up };
  const plot = frame(width, height, barAxis(bars, Boolean(quantiles), titles.across), up);
  const shapes = bars.map((bar, place) => {
    const [left, right, top, zero] = [plot.x(place), plot.x(place + 1), plot.y(bar.value), plot.y(0)];
    const [gap, centre] = [right - left > 4 ? 1 : 0, (left + right) / 2];
    const box = { x: left + gap / 2, width: right - left - gap, y: Math.min(top, zero), height: Math.abs(zero - top) };
    return [
      svg("rect", { class: bar.mostlyNoise ? "bar faint" : "bar", ...box }),
      gap > 0 && svg("line", { class: "whisker", x1: centre, x2: centre, y1: plot.y(bar.low), y2: plot.y(bar.high) }),
    ];
  });
  let labelled = -Infinity;
  const marks = (quantiles ?? [])
    .toSorted((a, b) => a[1].value - b[1].value)
    .map(([name, { value, low, high, mostlyNoise, caveats }]) => {
      const place = placeOf(bars, value);
      const hasRoom = plot.x(place) - labelled > 38;
      if (hasRoom) labelled = plot.x(place);
      return [
        !mostlyNoise && caveats.length === 0 && plot.column(placeOf(bars, low), placeOf(bars, high), "quantile-band"),
        plot.marker(place, "quantile", hasRoom ? name : null),
      ];
    });
  const at = (pixel) => Math.floor(((pixel - plot.left) / (plot.right - plot.left)) * bars.length);
  return {
    shapes: [plot.axes, plot.column(chosen, chosen + 1, "chosen"), svg("g", { class: colour(index) }, shapes), marks],
    at: (pixel) => Math.min(Math.max(at(pixel), 0), bars.length - 1),
  };
}
