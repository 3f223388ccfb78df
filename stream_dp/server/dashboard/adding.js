// Which of a metric's windows add up, and which of their statistics.

import { isQuantile } from "./readout.js";

/** The stretch of published windows that count the same thing, around the chosen one: only those add up. */
export function stretch(windows, chosen) {
  const joins = (one, next) =>
    one && next && !one.withheld && !next.withheld && one.end === next.start && one.meaning === next.meaning;
  let first = windows.findLastIndex((window) => window.end <= chosen.end && !window.withheld);
  if (first < 0) first = windows.findIndex((window) => !window.withheld);
  let last = first;
  while (joins(windows[first - 1], windows[first])) first--;
  while (joins(windows[last], windows[last + 1])) last++;
  return first < 0 ? [] : windows.slice(first, last + 1);
}

/** What must be the same in all windows for a statistic to add up; undefined if the window lacks the statistic. */
function measure(level, stat) {
  const { columns, release } = level;
  if (stat === "histogram" || isQuantile(stat)) return columns.histogram?.edges.join();
  if (release.steps) return undefined;
  if (stat === "count") return columns.count && "count";
  const isThere = stat in columns || (stat === "sum" && "centred_sum" in columns);
  return isThere ? `${release.range} ${release.dimensions} ${"bounds" in release}` : undefined;
}

/** Of the statistic that is drawn as bars, or else of all that are single numbers: those that add up. */
export function addable(windows, { name, stat, asBars }) {
  const levels = windows.map((window) => window.level(name));
  const { per_user: perUser, dimensions } = windows[0].release;
  const isNumber = (each) => each !== "histogram" && !(dimensions && ["sum", "mean"].includes(each));
  const wanted = asBars ? [stat] : perUser ? ["sum"] : Object.keys(levels[0].stats).filter(isNumber);
  return wanted.filter((each) => {
    const measures = new Set(levels.map((level) => measure(level, each)));
    const countsUsers = each === "users" || (perUser && !(each === "sum" && ["sum", "count"].includes(perUser)));
    return !countsUsers && measures.size === 1 && !measures.has(undefined);
  });
}

/** Why there is no roll-up, if there is none. */
export function obstacle(windows, stats) {
  if (windows.length === 0) return "Withheld windows have nothing to add up.";
  if (windows[0].release.every) return "These windows overlap, so they do not add up.";
  if (windows[0].release.cumulative) return "Running totals hold the earlier windows already.";
  if (windows[0].release.steps) return "To add up a funnel over windows, use the command rollup.";
  if (stats.length > 0) return null;
  return windows[0].revision === windows.at(-1).revision
    ? "Only counts, sums and what is made from them add up over windows. A user may be in several."
    : "The revisions in this range do not measure this alike. Choose the windows of one revision.";
}
