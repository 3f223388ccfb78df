// The numbers of one window as text, and what a reader must know about them.

import { html } from "./dom.js";
import * as format from "./format.js";
import { keyText } from "./keys.js";

export const isQuantile = (stat) => stat === "median" || /^p\d/.test(stat);
export const quiet = (text) => html("span", { class: "quiet" }, text);
export const remark = (text) => html("p", { class: "quiet" }, text);

/** A long key is cut short by the style sheet, and whole in its tooltip. */
export function keyLabel(key, fields) {
  return html("bdi", { class: "key", title: keyText(key, fields) }, keyText(key, fields));
}

export function changeTag(change) {
  const title = `This window is well ${change > 0 ? "above" : "below"} what earlier ones predicted`;
  return change ? html("span", { class: "tag change", title }, change > 0 ? "▲ up" : "▼ down") : null;
}

export const numberText = (number, value = number.value) => format.measured(value, (number.high - number.low) / 2);
export const intervalText = (number) => `${numberText(number, number.low)} to ${numberText(number, number.high)}`;

export function valueCell(number) {
  const noise = number.mostlyNoise && html("span", { class: "tag noise" }, "mostly noise");
  return [changeTag(number.change) ?? noise, html("strong", {}, numberText(number))];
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

export function caveats(window, level, stat) {
  const { estimated, note, every } = window.release;
  const hidden = level.stats[stat]?.remainder?.reduce((a, b) => a + b, 0);
  const effect = estimated ? "Estimates put that back, but some keys lose more than others." : "So counts run low.";
  return [
    level.threshold !== null &&
      `A key is shown only where its noisy ${level.gate} reaches the threshold of ${format.number(level.threshold)}.`,
    hidden !== undefined && `About ${format.number(hidden)} of this is from keys that are hidden in the finest view.`,
    level.kept !== null &&
      `Bounding kept about ${format.percent(level.kept)} of events. ${level.kept < 0.995 ? effect : ""}`,
    every && `Windows overlap: one ends every ${every}.`,
    note && `Not smoothed: ${note}.`,
  ].map((text) => text && remark(text));
}
