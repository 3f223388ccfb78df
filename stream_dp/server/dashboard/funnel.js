// One key's funnel in one window: a bar for each step, and the rates between them.

import { offerKeys } from "./bars-view.js";
import { colour, fill, html } from "./dom.js";
import * as format from "./format.js";
import { absence, changeTag, intervalText, numberText, placeholder, remark } from "./readout.js";

/** A test of one field for one value is named by that value. */
const stepName = (sql) => /^[\w.]+ = '([^']+)'$/.exec(sql)?.[1] ?? sql;

function rateText(rate, words) {
  const margin = (rate.high - rate.low) / 2;
  const [value, low, high] = [rate.value, rate.low, rate.high].map((each) => format.rate(each, margin));
  // A rate that is mostly noise gets no figure of its own.
  if (margin >= 0.25) return html("span", {}, `${low} to ${high} ${words}`);
  return html("span", {}, html("strong", {}, value), ` ${words} (${low} to ${high})`);
}

export class Funnel {
  static uses = { level: true, filter: true, window: true };
  static fits = (metric) => metric.stats.includes("funnel");
  static leads = () => true;

  element = html("div", { class: "figure funnel" });

  constructor(chart) {
    const oninput = (event) => chart.choose({ bars: event.target.value });
    this.chart = chart;
    this.control = html("select", { "aria-label": "Key", oninput });
  }

  show(shown) {
    const { window, level, matching, drawn } = shown;
    this.control.hidden = true;
    if (window.withheld) return fill(this.element, placeholder("This window was withheld."));
    if (matching.length === 0) return fill(this.element, placeholder("There is no key to show."));
    const key = offerKeys(this.control, this.chart.choices.get("bars"), shown);
    const [users, onward, overall] = ["funnel", "step_rate", "overall_rate"].map((stat) => level.bars(stat, key));
    if (!users) return fill(this.element, placeholder(`This key is ${absence(window, level)}.`));

    const longest = Math.max(...users.map((each) => (each.high < Infinity ? each.high : each.value)), 1);
    const at = (number) => 100 * Math.min(Math.max(number / longest, 0), 1);
    const span = (kind, from, to) =>
      html("span", { class: kind, style: { left: `${at(from)}%`, width: `${Math.max(at(to) - at(from), 0)}%` } });
    const step = (number, index) => {
      const sql = window.release.steps[index];
      return html(
        "li",
        {},
        html("bdi", { class: "name", title: sql }, html("span", { class: "quiet" }, index + 1), " ", stepName(sql)),
        html("span", {}, html("strong", {}, numberText(number)), " ", html("small", {}, intervalText(number))),
        html(
          "div",
          { class: "lane", "aria-hidden": "true" },
          index > 0 && span("lost", 0, users[index - 1].value),
          span(number.low > 0 ? "reached" : "reached faint", 0, number.value),
          number.high < Infinity && span("limits", number.low, number.high),
        ),
        index > 0 && html("small", { class: "onward" }, rateText(onward[index - 1], "of the step before")),
      );
    };
    const within = window.release.within && ` within ${window.release.within}`;
    fill(
      this.element,
      html(
        "p",
        { class: "headline" },
        rateText(overall.at(-1), `finished${within ?? ""}`),
        changeTag(level.change("funnel", key)),
      ),
      html("ol", { class: colour(drawn.colours.get(key) ?? 0), "aria-label": "Steps" }, users.map(step)),
      remark("Users at each step. The 95% intervals cover noise."),
    );
  }
}
