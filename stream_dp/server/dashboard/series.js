// A statistic over time: a line for each key, in the band of its interval.

import { colour, svg } from "./dom.js";
import { frame, numberAxis, timeAxis } from "./plot.js";

// With more points than this, the released values are not drawn behind their estimates.
const MOST_SPECKS = 2000;
const middle = (window) => (window.from + window.end) / 2;

/** Stretches of windows of one revision that follow each other and pass the test. */
function runs(windows, test) {
  const found = [];
  for (const window of windows.filter(test)) {
    const last = found.at(-1)?.at(-1);
    const follows = last?.revision === window.revision && window.from - last.end < (window.end - window.from) / 2;
    if (follows) found.at(-1).push(window);
    else found.push([window]);
  }
  return found;
}

function line(plot, run, numberOf, chosen) {
  const along = (windows, column) => windows.map((window) => [middle(window), numberOf(window)[column]]);
  const hasCaveat = (window) => numberOf(window).caveats.length > 0;
  const marks = run.map((window) => {
    const { value, mostlyNoise, change } = numberOf(window);
    const [x, y] = [plot.x(middle(window)), plot.y(value)];
    if (change) return svg("path", { class: "flag", d: `M${x},${y - 6 * change}l5.5,${10 * change}h-11z` });
    if (hasCaveat(window))
      return svg("circle", { class: "dot hollow", cx: x, cy: y, r: window === chosen ? 3.5 : 2.5 });
    const marksNoise = mostlyNoise && (!window.release.estimated || run.length < 30);
    if (!marksNoise && window !== chosen && run.length > 1) return null;
    return svg("circle", { class: mostlyNoise ? "dot hollow" : "dot", cx: x, cy: y, r: window === chosen ? 3.5 : 2.5 });
  });
  // Under a caveat the interval may have no end. The chart shades such a window instead.
  const bands = runs(run, (window) => !hasCaveat(window)).map((part) =>
    svg("polygon", {
      class: part.length > 1 ? "band" : "band lone",
      points: plot.points([...along(part, "high"), ...along(part, "low").reverse()]),
    }),
  );
  return [bands, svg("polyline", { class: "line", points: plot.points(along(run, "value")) }), marks];
}

/** A shade over each stretch of windows, with a label where there is room. */
function shades(plot, stretches, kind, labelOf) {
  let labelled = -Infinity;
  return stretches.map((run) => {
    const [from, to, text] = [run[0].from, run.at(-1).end, labelOf(run[0])];
    const x = Math.max(Math.min(plot.x((from + to) / 2), plot.right + 12 - 3 * text.length), 3 * text.length);
    const hasRoom = x - labelled > 7 * text.length;
    if (hasRoom) labelled = x;
    const label = svg("text", { class: `${kind}-label`, x, y: plot.top - 6, "text-anchor": "middle" }, text);
    return [plot.column(from, to, kind), hasRoom && label];
  });
}

/** An interval that is mostly noise, or has a caveat, may leave the chart, or it would flatten every other line. */
function valueAxis(numbers, others) {
  const anyClear = numbers.some((each) => !each.mostlyNoise);
  const isWide = (each) => (each.mostlyNoise && anyClear) || each.caveats.length > 0;
  const ends = numbers.flatMap((each) => (isWide(each) ? [each.value] : [each.low, each.high]));
  const all = [0, ...ends, ...others];
  return numberAxis(Math.min(...all) * 1.05, Math.max(...all) * 1.05);
}

/** In the units that are drawn: an estimate has put back what bounding cut off. */
function thresholdOf(window, name, stat) {
  const level = window.level(name);
  if (level.threshold === null || stat !== level.gate) return null;
  return level.threshold / ((window.release.estimated && level.kept) || 1);
}

function thresholdLine(plot, points) {
  const label = { class: "threshold-label", x: plot.left + 4, y: plot.y(points[0][1]) - 4 };
  return [svg("polyline", { class: "threshold", points: plot.points(points) }), svg("text", label, "threshold")];
}

/**
 * `keys` maps each key to its colour, and `behind` are the released windows of which `windows` are the estimates.
 * Also returns the way from a pixel to the nearest window.
 */
export function paintSeries({ windows, behind, level, stat, keys, chosen, zone }, width, height) {
  // Windows that count something else than the chosen one do not belong on its axis.
  const isAlike = (window) => window.meaning === chosen.meaning;
  const numberOf = (key) => (window) => isAlike(window) && window.level(level).number(stat, key);
  const shown = behind.length * keys.size > MOST_SPECKS ? [] : behind;
  const released = shown.filter((window) => window.end >= windows[0].end && window.end <= windows.at(-1).end);
  const speckOf = (key) => released.filter(numberOf(key)).map((each) => [middle(each), numberOf(key)(each).value]);
  const specks = new Map([...keys.keys()].map((key) => [key, speckOf(key)]));
  const thresholds = windows.flatMap((window) => {
    const threshold = isAlike(window) ? thresholdOf(window, level, stat) : null;
    return threshold === null ? [] : [window.from, window.end].map((time) => [time, threshold]);
  });
  const numbers = [...keys.keys()].flatMap((key) => windows.map(numberOf(key))).filter(Boolean);
  const others = [...thresholds, ...[...specks.values()].flat()].map(([, value]) => value);
  const plot = frame(width, height, timeAxis(windows[0].from, windows.at(-1).end, zone), valueAxis(numbers, others));

  const caveatsOf = (window) => (isAlike(window) ? window.level(level).caveats(stat).join(", ") : "");
  const shaded = [
    ["withheld", (window) => (window.withheld ? "withheld" : "")],
    ["caveat", caveatsOf],
    ["unlike", (window) => (isAlike(window) || window.withheld ? "" : "another definition")],
  ].map(([kind, labelOf]) => shades(plot, runs(windows, labelOf), kind, labelOf));
  const changedOthers = (window) =>
    window
      .level(level)
      .changed(stat)
      .some((key) => !keys.has(key));
  const unseen = windows
    .filter((window) => isAlike(window) && changedOthers(window))
    .map((window) => svg("path", { class: "unseen", d: `M${plot.x(middle(window))},${plot.bottom - 7}l4,7h-8z` }));
  const amendments = windows
    .filter((window, index) => index > 0 && window.revision !== windows[index - 1].revision)
    .map((window) => plot.marker(window.from, "revision", windows.every(isAlike) && `revision ${window.revision}`));
  const lines = [...keys].map(([key, index]) =>
    svg(
      "g",
      { class: colour(index) },
      specks
        .get(key)
        .map(([time, value]) => svg("circle", { class: "speck", cx: plot.x(time), cy: plot.y(value), r: 1.8 })),
      runs(windows, numberOf(key)).map((run) => line(plot, run, numberOf(key), chosen)),
    ),
  );
  const distance = (window, pixel) => Math.abs(plot.x(middle(window)) - pixel);
  const threshold = thresholds.length > 0 && thresholdLine(plot, thresholds);
  return {
    shapes: [plot.axes, shaded, unseen, amendments, threshold, plot.marker(middle(chosen), "cursor"), lines],
    at: (pixel) => windows.reduce((a, b) => (distance(b, pixel) < distance(a, pixel) ? b : a)),
  };
}
