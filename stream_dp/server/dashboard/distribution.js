// One key in one window: a histogram with its quantiles, or the entries of a vector.

import { colour, svg } from "./dom.js";
import { frame, numberAxis } from "./plot.js";

export const MAX_BARS = 512;

/** Neighbouring buckets add up, and their independent noise grows with the root of their number. */
function merged(bars) {
  const size = Math.ceil(bars.length / MAX_BARS);
  return Array.from({ length: Math.ceil(bars.length / size) }, (_, index) => {
    const group = bars.slice(index * size, (index + 1) * size);
    const value = group.reduce((sum, bar) => sum + bar.value, 0);
    const margin = Math.hypot(...group.map((bar) => bar.high - bar.value));
    return { from: group[0].from, to: group.at(-1).to, value, low: value - margin, high: value + margin };
  });
}

/** Heights are counts for a bucket of the usual width, so that area stands for events where widths differ. */
function densities(bars) {
  const usual = bars.map((bar) => bar.to - bar.from).sort((a, b) => a - b)[bars.length >> 1];
  return bars.map(({ from, to, value, low, high }) => {
    const scale = usual / (to - from);
    return { from, to, value: value * scale, low: low * scale, high: high * scale };
  });
}

/** `quantiles` are [name, estimate] pairs, or null for a vector. */
export function paintDistribution(all, quantiles, index, width, height) {
  const bars = quantiles ? densities(merged(all)) : all.slice(0, MAX_BARS);
  const isNoise = (bar) => bar.low <= 0 && bar.high >= 0;
  // The noise of a very narrow bucket is scaled up with it, so a bucket may claim only thrice what it surely holds.
  const clear = quantiles ? bars.filter((bar) => bar.low > 0) : [];
  const tops = clear.length > 0 ? clear.map((bar) => Math.min(bar.high, 3 * bar.low)) : bars.map((bar) => bar.high);
  const highest = Math.max(0, ...tops);
  const lowest = Math.max(Math.min(0, ...bars.map((bar) => bar.low)), quantiles ? -highest / 4 : -Infinity);
  const plot = frame(width, height, numberAxis(bars[0].from, bars.at(-1).to), numberAxis(lowest, highest * 1.05));
  const shapes = bars.map((bar) => {
    const [left, right, top, zero] = [plot.x(bar.from), plot.x(bar.to), plot.y(bar.value), plot.y(0)];
    const [gap, centre] = [right - left > 4 ? 1 : 0, (left + right) / 2];
    const box = { x: left + gap / 2, width: right - left - gap, y: Math.min(top, zero), height: Math.abs(zero - top) };
    return [
      svg("rect", { class: isNoise(bar) ? "bar faint" : "bar", ...box }),
      gap > 0 && svg("line", { class: "whisker", x1: centre, x2: centre, y1: plot.y(bar.low), y2: plot.y(bar.high) }),
    ];
  });
  let labelled = -Infinity;
  const marks = (quantiles ?? [])
    .toSorted((a, b) => a[1].value - b[1].value)
    .map(([name, { value, low, high, mostlyNoise }]) => {
      const hasRoom = plot.x(value) - labelled > 38;
      if (hasRoom) labelled = plot.x(value);
      return [
        !mostlyNoise && plot.column(low, high, "quantile-band"),
        plot.marker(value, "quantile", hasRoom ? name : null),
      ];
    });
  return [plot.axes, svg("g", { class: colour(index) }, shapes), marks];
}
