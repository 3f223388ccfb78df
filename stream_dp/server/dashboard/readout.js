// The numbers of one window as text, and what a reader must know about them.

import { html } from "./dom.js";
import * as format from "./format.js";
import { keyText } from "./keys.js";

const CAVEATS = {
  unprofiled: "There were too few users to learn how much they send, so bounding may have taken any part of it.",
  cut: "Bounding took far more than was planned, and it was too late to widen the bounds.",
  interrupted: "The service was away for much of the time, so events may be missing.",
};
// A fraction kept that is under this is a warning.
const LITTLE_KEPT = 0.9;

export const isQuantile = (stat) => stat === "median" || /^p\d/.test(stat);
export const quiet = (text) => html("span", { class: "quiet" }, text);
export const remark = (text) => html("p", { class: "quiet" }, text);

/** Stands where a figure would be. */
export const placeholder = (text) => html("p", { class: "empty" }, text);

/** A long key is cut short by the style sheet, and whole in its tooltip. */
export function keyLabel(key, fields) {
  return html("bdi", { class: "key", title: keyText(key, fields) }, keyText(key, fields));
}

export function changeTag(change) {
  const title = `This window is well ${change > 0 ? "above" : "below"} what earlier ones predicted`;
  return change ? html("span", { class: "tag change", title }, change > 0 ? "▲ up" : "▼ down") : null;
}

const margin = ({ low, high, stddev }) => (Number.isFinite(high - low) ? (high - low) / 2 : 2 * stddev);

export const numberText = (number, value = number.value) => format.measured(value, margin(number));

export function intervalText(number) {
  if (number.low === -Infinity) return "unknown";
  if (number.high === Infinity) return `at least ${format.atLeast(Math.max(number.low, number.least), margin(number))}`;
  return `${numberText(number, number.low)} to ${numberText(number, number.high)}`;
}

export function valueCell(number) {
  const noise = number.mostlyNoise && html("span", { class: "tag noise" }, "mostly noise");
  const caveat = number.caveats.length > 0 && html("span", { class: "tag caveat" }, number.caveats.join(", "));
  return [changeTag(number.change) ?? (caveat || noise), html("strong", {}, numberText(number))];
}

/** Why a window has no number for a key. */
export function absence(window, level) {
  if (window.withheld) return "withheld";
  return level.threshold === null ? "not in this release" : "under the threshold";
}

/** A value and its interval. */
export function cells(number, window, level) {
  return number ? [valueCell(number), intervalText(number)] : [quiet(absence(window, level)), ""];
}

export const caveatWarnings = (caveats) =>
  [...new Set(caveats)].map((name) => html("p", { class: "warning" }, html("strong", {}, `${name}: `), CAVEATS[name]));

/** Why these statistics may be further from the truth than their noise. */
export function warnings(level, stats) {
  const caveats = stats.flatMap((stat) => level.caveats(stat));
  const kept = level.kept !== null && `Bounding kept about ${format.percent(level.kept)} of events.`;
  const effect = level.release.estimated
    ? "Estimates put that back, but some keys lose more than others."
    : "So counts run low.";
  return [
    caveatWarnings(caveats),
    kept &&
      html(
        "p",
        { class: level.kept < LITTLE_KEPT ? "warning" : "quiet" },
        `${kept} ${level.kept < 0.995 && caveats.length === 0 ? effect : ""}`,
      ),
  ];
}

export function remarks(window, level, stat) {
  const { note, every, trial } = window.release;
  const hidden = level.stats[stat]?.remainder?.reduce((a, b) => a + b, 0);
  return [
    level.threshold !== null &&
      `A key is shown only where its noisy ${level.gate} reaches the threshold of ${format.number(level.threshold)}.`,
    hidden !== undefined && `About ${format.number(hidden)} of this is from keys that are hidden in the finest view.`,
    every && `Windows overlap: one ends every ${every}.`,
    note && `Not smoothed: ${note}.`,
    trial && "A trial: no lasting ledger was charged for it, so it is not for publishing.",
  ].map((text) => text && remark(text));
}
