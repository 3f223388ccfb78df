// Some metrics have a figure of their own in place of the chart. Each is a tab beside the statistics.
//
// A figure has an `element`, a `control` for the row of controls, and `show`, which is given what the chart would draw.
// Its class says which metrics it `fits`, whether it `leads` their tabs, and which of the shared controls it `uses`.

import { Cohorts } from "./cohorts.js";
import { Comparison } from "./comparison.js";
import { Funnel } from "./funnel.js";

export const FIGURES = new Map([
  ["cohorts", Cohorts],
  ["compare", Comparison],
  ["funnel", Funnel],
]);
