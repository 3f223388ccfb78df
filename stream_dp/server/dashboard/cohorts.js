// Retention: a row for the users who entered in each window, and the part of them who were there at each later age.
//
// It goes by the releases themselves. An estimate of one age draws on other windows, and so on other cohorts.

import { fill, html, offer } from "./dom.js";
import * as format from "./format.js";
import { SEPARATOR, keyText } from "./keys.js";
import { caveatWarnings, intervalText, numberText, placeholder, remark, remarks, warnings } from "./readout.js";
import { clock, date, day } from "./zone.js";

const AGE = "entry.age";
const MOST_OFFERED = 100;
const [MOST_IN_A_CARD, MOST_COHORTS, MOST_AGES] = [7, 60, 60];
// A rate is mostly noise if the noise of its users is more than this part of the cohort.
const TOO_NOISY = 0.1;
const UNITS = { "1h": "Hours", "1d": "Days", "1w": "Weeks", "1mo": "Months", "1y": "Years" };

const countsUsers = (metric) => (metric.stats.includes("users") ? "users" : metric.per_user && "count");

/** The keys of the other fields, at each level that has ages and does not split them by status. Totals come first. */
function segmentsOf(windows) {
  const found = new Map();
  for (const [name, level] of windows.flatMap((window) => [...window.levels].reverse())) {
    const place = level.fields.indexOf(AGE);
    if (place < 0 || level.fields.includes("entry.status")) continue;
    for (const key of level.rows.keys()) {
      const others = key.split(SEPARATOR).toSpliced(place, 1);
      const id = JSON.stringify([name, ...others]);
      if (found.has(id) || found.size >= MOST_OFFERED) continue;
      const text = others.length > 0 ? keyText(others.join(SEPARATOR), others) : "everyone";
      found.set(id, { name, text, keyAt: (age) => others.toSpliced(place, 0, age).join(SEPARATOR) });
    }
  }
  return found;
}

/** Each cohort's users at each age. An age is left out from the first gap or change of meaning on. */
function cohortsOf(windows, { name, keyAt }, stat, ages) {
  return windows.map((first, index) => {
    const own = windows.slice(index, index + ages);
    const gap = own.findIndex(
      (each, age) => age > 0 && (each.start !== own[age - 1].end || each.meaning !== first.meaning),
    );
    const users = (gap < 0 ? own : own.slice(0, gap)).map((each, age) => each.level(name).number(stat, keyAt(age)));
    return { first, size: users[0], later: users.slice(1) };
  });
}

const isKnown = (users, size) => users && size?.low > 0 && users.caveats.length + size.caveats.length === 0;
const rateOf = (users, size) => Math.max(users.value, 0) / size.value;

function cell(users, size, highest) {
  if (!users) return html("td", { class: "unknown", title: "Withheld, or under the threshold" }, "–");
  const title = `${numberText(users)} users (${intervalText(users)})`;
  if (!isKnown(users, size)) return html("td", { class: "unknown", title }, "?");
  const [rate, margin] = [rateOf(users, size), (users.high - users.low) / 2 / size.value];
  if (margin > TOO_NOISY) return html("td", { class: "unknown", title }, `≈${format.rate(rate, 1)}`);
  return shaded(rate, highest, title);
}

function shaded(rate, highest, title) {
  const backgroundColor = `color-mix(in oklab, var(--accent) ${Math.round(4 + (44 * Math.min(rate, highest)) / highest)}%, transparent)`;
  return html("td", { title, style: { backgroundColor } }, format.rate(rate, highest / 2));
}

export class Cohorts {
  static uses = {};
  static fits = (metric) => metric.by.includes(AGE) && metric.stats.includes(countsUsers(metric));
  static leads = () => true;

  element = html("div", { class: "figure cohorts" });

  constructor(chart) {
    const oninput = (event) => chart.choose({ segment: event.target.value });
    this.chart = chart;
    this.control = html("select", { "aria-label": "Segment", oninput });
  }

  show() {
    const { released, metric, choices, zone } = this.chart;
    const { windows } = released;
    const segments = segmentsOf(windows.toReversed());
    const chosen = segments.has(choices.get("segment")) ? choices.get("segment") : segments.keys().next().value;
    offer(
      this.control,
      [...segments].map(([id, { text }]) => [id, text.slice(0, 80)]),
      chosen,
    );
    this.control.hidden = segments.size < 2;
    if (segments.size === 0)
      return fill(this.element, placeholder(released.loaded ? "No cohort is shown yet." : "Loading"));

    const ages = Math.min(windows.findLast((each) => each.release.entry).release.entry.ages, MOST_AGES);
    const [isWhole, segment] = [Boolean(this.element.closest(".whole")), segments.get(chosen)];
    const cohorts = cohortsOf(
      windows.slice(isWhole ? -MOST_COHORTS : -MOST_IN_A_CARD),
      segment,
      countsUsers(metric),
      ages,
    );
    const columns = Array.from({ length: Math.max(...cohorts.map((each) => each.later.length)) }, (_, age) => age);
    // Each age's rate over all the cohorts that have it.
    const overall = columns.map((age) => {
      const known = cohorts.filter(({ later, size }) => isKnown(later[age], size));
      const total = (pick) => ({ value: known.reduce((sum, each) => sum + pick(each).value, 0) });
      return known.length > 0
        ? rateOf(
            total((each) => each.later[age]),
            total((each) => each.size),
          )
        : null;
    });
    const highest = 1.15 * Math.max(...overall, 0.01);
    const name = ({ start, end }) => {
      const wall = zone.wall(start);
      if (end - start < 0.9 * format.DAY) return `${day(wall)}, ${clock(wall)}`;
      return isWhole || end - start > 20 * format.DAY ? date(wall) : day(wall);
    };
    const row = ({ first, size, later }) =>
      html(
        "tr",
        {},
        html("th", { scope: "row", title: zone.span(first.start, first.end) }, name(first)),
        html("td", { class: "size", title: size && intervalText(size) }, size ? numberText(size) : "–"),
        later.map((users) => cell(users, size, highest)),
      );
    const [unit, latest] = [UNITS[metric.window] ?? `Windows of ${metric.window}`, windows.at(-1)];
    const heading = (text) => html("th", { scope: "col" }, text);
    const footer = overall.map((rate) => (rate === null ? html("td") : shaded(rate, highest)));
    const numbers = cohorts.flatMap(({ size, later }) => [size, ...later]);
    fill(
      this.element,
      html(
        "div",
        { class: "scrolls", tabindex: 0, role: "region", "aria-label": `Cohorts of ${metric.name}` },
        html(
          "table",
          {},
          html(
            "thead",
            {},
            columns.length > 0 &&
              html(
                "tr",
                {},
                html("td", { colspan: 2 }),
                html("th", { colspan: columns.length, class: "unit" }, `${unit} later`),
              ),
            html("tr", {}, ["Entered", "Users", ...columns.map((age) => age + 1)].map(heading)),
          ),
          html("tbody", {}, cohorts.map(row)),
          columns.length > 0 &&
            html("tfoot", {}, html("tr", {}, html("th", { scope: "row" }, "Together"), html("td"), footer)),
        ),
      ),
      caveatWarnings(numbers.flatMap((each) => each?.caveats ?? [])),
      warnings(latest.level(segment.name), []),
      remark("The part of each cohort that came back, as released. Point at a cell for its users and their interval."),
      remarks(latest, latest.level(segment.name), null),
    );
  }
}
