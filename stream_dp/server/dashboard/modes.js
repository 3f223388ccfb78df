// What a reader must know about a metric that pays for its whole period at once.

import { plural } from "./format.js";

const UP_FRONT = "Its whole share is charged up front, with the period's first release, and later ones cost nothing.";
const RUNS_LOW = "late windows can run low as regular users use up their allowance.";

export const isPrepaid = (metric) => ["cumulative", "allowance"].includes(metric.mode);

export function explainMode(metric) {
  if (metric?.mode === "cumulative") {
    return `Values are running totals since the period began. ${UP_FRONT} Each user's events are limited over the period, so ${RUNS_LOW}`;
  }
  if (metric?.mode === "allowance") {
    return `${UP_FRONT} Each user counts in full for ${plural(metric.max_windows, "window")}, so ${RUNS_LOW}`;
  }
  return "";
}
