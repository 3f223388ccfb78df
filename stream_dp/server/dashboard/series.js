// A statistic over time: a line for each key, in the band of its interval.

import { colour, svg } from "./dom.js";
import { frame, numberAxis, timeAxis } from "./plot.js";

const middle = (window) => (window.start + window.end) / 2;

/** Stretches of windows that follow each other and pass the test. */
function runs(windows, test) {
  const found = [];
  for (const window of windows.filter(test)) {
    if (found.at(-1)?.at(-1).end === window.start) found.at(-1).push(window);
    else found.push([window]);
  }
  return found;
}

function line(plot, run, estimateOf, chosen) {
  const along = (column) => run.map((window) => [middle(window), estimateOf(window)[column]]);
  const dots = run.map((window) => {
    const { value, mostlyNoise } = estimateOf(window);
    if (!mostlyNoise && window !== chosen && run.length > 1) return null;
    const radius = window === chosen ? 3.5 : 2.5;
    return svg("circle", {
      class: mostlyNoise ? "dot hollow" : "dot",
      cx: plot.x(middle(window)),
      cy: plot.y(value),
      r: radius,
    });
  });
  return [
    svg("polygon", {
      class: run.length > 1 ? "band" : "band lone",
      points: plot.points([...along("high"), ...along("low").reverse()]),
    }),
    svg("polyline", { class: "line", points: plot.points(along("value")) }),
    dots,
  ];
}

/** An interval that is mostly noise may leave the chart, or it would flatten every other line. */
function valueAxis(estimates) {
  const anyClear = estimates.some((each) => !each.mostlyNoise);
  const ends = estimates.flatMap((each) => (each.mostlyNoise && anyClear ? [each.value] : [each.low, each.high]));
  return numberAxis(Math.min(0, ...ends) * 1.05, Math.max(0, ...ends) * 1.05);
}

/** `keys` maps each key to its colour. Also returns the way from a pixel to the nearest window. */
export function paintSeries(windows, stat, keys, chosen, width, height) {
  const estimates = [...keys.keys()].flatMap((key) => windows.map((window) => window.estimate(stat, key)));
  const plot = frame(
    width,
    height,
    timeAxis(windows[0].start, windows.at(-1).end),
    valueAxis(estimates.filter(Boolean)),
  );
  const withheld = runs(windows, (window) => window.withheld).map((run) => {
    const [from, to] = [run[0].start, run.at(-1).end];
    const x = Math.min(plot.x((from + to) / 2), width - 26);
    const label = svg("text", { class: "withheld-label", x, y: plot.top - 6, "text-anchor": "middle" }, "withheld");
    return [plot.column(from, to, "withheld"), label];
  });
  const lines = [...keys].map(([key, index]) => {
    const estimateOf = (window) => window.estimate(stat, key);
    return svg(
      "g",
      { class: colour(index) },
      runs(windows, estimateOf).map((run) => line(plot, run, estimateOf, chosen)),
    );
  });
  const distance = (window, pixel) => Math.abs(plot.x(middle(window)) - pixel);
  return {
    shapes: [plot.axes, withheld, plot.marker(middle(chosen), "cursor"), lines],
    windowAt: (pixel) => windows.reduce((a, b) => (distance(b, pixel) < distance(a, pixel) ? b : a)),
  };
}
