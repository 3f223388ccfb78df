// The budget left over its period. Each metric's spend is a band that eats into it from the top.

import { colour, svg } from "./dom.js";
import { percent } from "./format.js";
import { isPrepaid } from "./modes.js";
import { frame, numberAxis, timeAxis } from "./plot.js";

/** A metric's spend as [time, fraction]: what was charged, then what its schedule will charge. */
function course(metric, charged, start) {
  const points = [[start, 0], ...charged.map(([time, fraction]) => [Date.parse(time), fraction])];
  const [last, spent] = points.at(-1);
  const end = Date.parse(metric.projected_end);
  if (isPrepaid(metric) && spent === 0 && metric.windows_left > 0) {
    points.push([last + (end - last) / metric.windows_left, metric.share]);
  } else if (!isPrepaid(metric) && metric.windows_left > 0 && end > last) {
    points.push([end, Math.min(metric.share, spent + metric.windows_left * metric.fraction_per_window)]);
  }
  return { points, last };
}

function valueAt(points, time) {
  const next = points.findIndex(([each]) => each >= time);
  if (next <= 0) return points.at(next)[1];
  const [[t0, v0], [t1, v1]] = [points[next - 1], points[next]];
  return v0 + ((v1 - v0) * (time - t0)) / (t1 - t0);
}

export function paintBurnDown(status, spending, now, zone, width, height) {
  const [start, end] = [status.period_start, status.period_end].map(Date.parse);
  const lines = spending.period_start === status.period_start ? spending.metrics : [];
  const courses = status.metrics.map((metric) => {
    const line = lines.find((each) => each.stream === metric.stream && each.metric === metric.metric);
    return course(metric, line?.spent ?? [], start);
  });
  const present = Math.min(Math.max(start, ...courses.map((each) => each.last)), end);
  const corners = courses.flatMap((each) => each.points.map(([time]) => Math.min(time, end)));
  const times = [...new Set([start, end, ...corners])].sort((a, b) => a - b);
  const plot = frame(width, height, timeAxis(start, end, zone), numberAxis(0, 1, percent));
  const past = (edge) => edge.filter(([time]) => time <= present);
  const future = (edge) => edge.filter(([time]) => time >= present);

  let edge = times.map((time) => [time, 1]);
  const bands = courses.map(({ points }, index) => {
    const above = edge;
    edge = above.map(([time, left]) => [time, left - valueAt(points, time)]);
    return Object.entries({ spent: past, projected: future }).map(([kind, cut]) =>
      svg("polygon", {
        class: `${kind} ${colour(index)}`,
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
