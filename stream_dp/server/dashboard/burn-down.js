// The budget left over its period. Each metric's spend is a band that eats into it from the top.

import { colour, svg } from "./dom.js";
import { milliseconds, percent } from "./format.js";
import { isPrepaid } from "./modes.js";
import { frame, numberAxis, timeAxis } from "./plot.js";

// The service adds up the charges in this many slices of a period.
const SLICES = 240;

/**
 * What each metric has spent, and last the streams that the token does not reach. Together they make the headline's
 * figure, also where one metric's spend is mostly ε and another's mostly δ.
 */
export function portions(status) {
  const total = 1 - status.fraction_left;
  const listed = status.metrics.reduce((sum, metric) => sum + metric.fraction_spent, 0);
  const scale = listed > total ? total / listed : 1;
  const own = status.metrics.map((metric, index) => ({
    metric,
    colour: colour(index),
    spent: metric.fraction_spent * scale,
  }));
  return total - listed > 1e-6 ? [...own, { metric: null, colour: "colour-others", spent: total - listed }] : own;
}

/** What was charged, as [time, fraction], up to `spent`. Each rise takes one window, so a gap stays flat. */
function spendSoFar(charged, spent, start, step) {
  const points = [[start, 0]];
  for (const [text, fraction] of charged) {
    const [time, [before, level]] = [Date.parse(text), points.at(-1)];
    if (time - 1.5 * step > before) points.push([time - step, level]);
    points.push([time, (fraction * spent) / (charged.at(-1)[1] || 1)]);
  }
  return points;
}

/** What a metric's schedule will charge, from what is spent and its next window on. The past pace says nothing. */
function projection(metric, spent, present) {
  if (!metric || metric.windows_left === 0 || (isPrepaid(metric) && metric.fraction_spent > 0)) return [];
  const [start, end] = [metric.projected_start, metric.projected_end].map((time) =>
    Math.max(Date.parse(time), present),
  );
  const room = metric.share - metric.fraction_spent;
  const [length, more] = isPrepaid(metric)
    ? [(end - start) / metric.windows_left, room]
    : [end - start, Math.min(room, metric.windows_left * metric.fraction_per_window)];
  return [
    [start, spent],
    [start + Math.max(length, 1), spent + more],
  ];
}

function valueAt(points, time) {
  const next = points.findIndex(([each]) => each >= time);
  if (next <= 0) return points.at(next)[1];
  const [[t0, v0], [t1, v1]] = [points[next - 1], points[next]];
  return v0 + ((v1 - v0) * (time - t0)) / (t1 - t0);
}

export function paintBurnDown(status, spending, now, zone, width, height) {
  const [start, end] = [status.period_start, status.period_end].map(Date.parse);
  const isCurrent = spending.period_start === status.period_start;
  const lineOf = (metric) =>
    spending.metrics.find((each) => each.stream === metric.stream && each.metric === metric.metric);
  const slice = (end - start) / SLICES;
  const pasts = portions(status).map((portion) => {
    const { metric, spent } = portion;
    const charged = isCurrent && (metric ? lineOf(metric)?.spent : spending.others);
    const step = Math.max(slice, metric?.window ? milliseconds(metric.window) : 0);
    return { ...portion, points: spendSoFar(charged || [], spent, start, step) };
  });
  const nextWindows = status.metrics
    .filter((metric) => !metric.has_ended && !(metric.start && metric.releases === 0))
    .map((metric) => Date.parse(metric.projected_start))
    .filter(Boolean);
  const charges = pasts.map((each) => each.points.at(-1)[0]);
  const present = Math.min(Math.max(start, ...charges, nextWindows.length > 0 ? Math.min(...nextWindows) : 0), end);
  const courses = pasts.map((each) => ({
    ...each,
    points: [...each.points, ...projection(each.metric, each.spent, present)],
  }));
  const corners = courses.flatMap((each) => each.points.map(([time]) => Math.min(time, end)));
  const times = [...new Set([start, present, end, ...corners])].sort((a, b) => a - b);
  const plot = frame(width, height, timeAxis(start, end, zone), numberAxis(0, 1, percent));
  const past = (edge) => edge.filter(([time]) => time <= present);
  const future = (edge) => edge.filter(([time]) => time >= present);

  let edge = times.map((time) => [time, 1]);
  const bands = courses.map(({ points, colour }) => {
    const above = edge;
    edge = above.map(([time, left]) => [time, left - valueAt(points, time)]);
    return Object.entries({ spent: past, projected: future }).map(([kind, cut]) =>
      svg("polygon", {
        class: `${kind} ${colour}`,
        points: plot.points([...cut(above), ...cut(edge).reverse()]),
      }),
    );
  });
  const runsOut = Date.parse(status.projected_end);
  const crowded = status.ends_early && Math.abs(plot.x(runsOut) - plot.x(now)) < 64;
  return [
    plot.axes,
    bands,
    svg("polyline", { class: "left", points: plot.points(past(edge)) }),
    svg("polyline", { class: "left ahead", points: plot.points(future(edge)) }),
    now > start && now < end && plot.marker(now, "now", crowded ? null : "now"),
    status.ends_early && plot.marker(runsOut, "runs-out", "runs out"),
    svg("circle", { class: "present", cx: plot.x(present), cy: plot.y(past(edge).at(-1)[1]), r: 4 }),
  ];
}
