// Each key against a control in one window, as the service works it out: a difference and its interval on one axis.

import * as api from "./api.js";
import { fill, html, offer } from "./dom.js";
import * as format from "./format.js";
import { SEPARATOR, keyText } from "./keys.js";
import { numberAxis } from "./plot.js";
import { caveatWarnings, placeholder, quiet, remark } from "./readout.js";

const [MOST_OFFERED, MOST_IN_A_CARD, MOST_ROWS] = [100, 4, 50];
const USUAL_CONTROLS = ["control", "baseline"];

/** Each { field, control } that the release offers, the likeliest first. A user's variant is in an entry's field. */
function controlsOf(release) {
  const fields = Object.entries(release.keys).toSorted(([a], [b]) => b.startsWith("entry.") - a.startsWith("entry."));
  const all = fields.flatMap(([field, values]) => {
    const distinct = [...new Set(values)];
    return distinct.length > 1 ? distinct.slice(0, MOST_OFFERED).map((control) => ({ field, control })) : [];
  });
  const isUsual = ({ control }) => USUAL_CONTROLS.includes(control.toLowerCase());
  return [...all.filter(isUsual), ...all.filter((each) => !isUsual(each))];
}

/** How one row's numbers are written. A rate is in percent, and a difference of rates in points. */
function writers(row, isRate) {
  const margin = (name) =>
    row[`${name}_low`] === null ? Math.abs(row[name]) : (row[`${name}_high`] - row[`${name}_low`]) / 2;
  const scale = isRate ? 100 : 1;
  return {
    value: (number) => `${format.fixed(scale * number, scale * margin("difference"))}${isRate ? "%" : ""}`,
    difference: (number) => format.signed(scale * number, scale * margin("difference")),
    relative: (number) => `${format.signed(100 * number, 100 * margin("relative"))}%`,
  };
}

function verdict({ difference_low: low, difference_high: high }) {
  if (low === null) return html("span", { class: "tag caveat" }, "no interval");
  if (low <= 0 && high >= 0) return html("span", { class: "tag" }, "no clear difference");
  return html("span", { class: "tag clear" }, low > 0 ? "▲ higher" : "▼ lower");
}

function result(row, { fields, control, range }, place, ticks) {
  const isRate = range.join() === "0,1";
  const [write, { difference, difference_low: low, difference_high: high }] = [writers(row, isRate), row];
  const name = keyText(fields.map((field) => row.keys[field] ?? "all").join(SEPARATOR), fields);
  const limits = (kind) =>
    row[`${kind}_low`] !== null && ` (${write[kind](row[`${kind}_low`])} to ${write[kind](row[`${kind}_high`])})`;
  const group = (value, users) => `${write.value(value)} (${format.plural(Math.max(Math.round(users), 0), "user")})`;
  const mark = (kind, from, to) =>
    html("span", {
      class: kind,
      style: { left: `${place(from)}%`, width: to === undefined ? "" : `${place(to) - place(from)}%` },
    });
  return html(
    "li",
    { class: (low > 0 || high < 0) && "clear" },
    html(
      "p",
      { class: "title" },
      html(
        "span",
        { class: "name", title: name },
        html("bdi", {}, name),
        quiet([" against ", html("bdi", {}, control)]),
      ),
      verdict(row),
    ),
    html(
      "p",
      { class: "headline" },
      html("span", {}, html("strong", {}, write.difference(difference)), isRate && " points", limits("difference")),
      row.relative !== null && html("span", {}, html("b", {}, write.relative(row.relative)), limits("relative")),
    ),
    html(
      "div",
      { class: "lane", "aria-hidden": "true" },
      ticks.map(([value]) => mark(value === 0 ? "zero" : "tick", value)),
      low !== null && mark("interval", low, high),
      mark("estimate", difference),
    ),
    html(
      "div",
      { class: "axis", "aria-hidden": "true" },
      ticks.map(([value, text]) => html("span", { style: { left: `${place(value)}%` } }, text)),
    ),
    html("small", {}, `${group(row.value, row.users)} against ${group(row.control_value, row.control_users)}`),
    row.uneven_split &&
      html(
        "p",
        { class: "warning" },
        "The groups' sizes differ more than an even split would explain. Check how users are assigned.",
      ),
  );
}

function results(found, most) {
  const rows = found.rows.slice(0, most);
  const ends = rows.flatMap((row) => [row.difference, row.difference_low ?? 0, row.difference_high ?? 0, 0]);
  const [least, largest, scale] = [Math.min(...ends), Math.max(...ends), found.range.join() === "0,1" ? 100 : 1];
  const room = 0.15 * (largest - least) || 1;
  const axis = numberAxis(least - room, largest + room, (value) =>
    `${value > 0 ? "+" : ""}${format.compact(scale * value)}`.replace("-", "−"),
  );
  const place = (value) => (100 * (value - axis.low)) / (axis.high - axis.low);
  const ticks = axis.ticks(7).filter(([value]) => value === 0 || Math.abs(place(value) - 50) < 47);
  const what = found.step ? `The part of users who reached step ${found.step}. ` : "";
  return [
    html(
      "ul",
      { "aria-label": "Differences" },
      rows.map((row) => result(row, found, place, ticks)),
    ),
    found.rows.length > most && remark(`These are the first ${most} of ${format.whole(found.rows.length)} keys.`),
    caveatWarnings(rows.flatMap((row) => row.caveats)),
    remark([`${what}The 95% intervals cover sampling and noise.`, ...found.notes].join(" ")),
  ];
}

export class Comparison {
  static uses = { window: true };
  static fits = (metric, windows) =>
    windows.some(
      ({ release }) =>
        Object.keys(release.keys ?? {}).length > 0 &&
        !release.cumulative &&
        !release.max_windows &&
        (release.steps || ((release.per_user || release.by_user) && "mean" in release.stats)),
    );
  // A metric with an end is most likely an experiment.
  static leads = (metric) => "end" in metric;

  element = html("div", { class: "figure comparison" });
  // Routes. Once `#answer` is there, it is that of `#answered`: a comparison or an error.
  #wanted = null;
  #answered = null;
  #answer = null;
  #asking = false;

  constructor(chart) {
    const oninput = (event) => chart.choose({ control: event.target.value });
    this.chart = chart;
    this.control = html("select", { "aria-label": "Control", oninput });
  }

  show({ window }) {
    const { stream, metric, choices } = this.chart;
    const controls = window.withheld ? [] : controlsOf(window.release);
    const id = ({ field, control }) => `${field}=${control}`;
    const chosen = controls.find((each) => id(each) === choices.get("control")) ?? controls[0];
    [this.control.hidden, this.#wanted] = [!chosen, null];
    if (!chosen)
      return fill(
        this.element,
        placeholder(window.withheld ? "This window was withheld." : "It takes two keys to compare."),
      );
    const hasFields = controls.some((each) => each.field !== chosen.field);
    offer(
      this.control,
      controls.map((each) => [id(each), `against ${hasFields ? `${each.field} ` : ""}${each.control}`.slice(0, 80)]),
      id(chosen),
    );
    this.#wanted = api.route(stream, "compare", { metric: metric.name, ...chosen, to: window.release.end });
    this.#render();
    this.#ask();
  }

  /** One request at a time. One that failed for a reason that may pass is made again. */
  async #ask() {
    const wanted = this.#wanted;
    if (!wanted || this.#asking || wanted === this.#answered) return;
    this.#asking = true;
    this.#answer = await api.getInTurn(wanted).catch((error) => error);
    [this.#answered, this.#asking] = [wanted, false];
    this.#render();
    if (this.#answer instanceof Error && api.mayPass(this.#answer)) setTimeout(() => this.#retry(wanted), 2000);
    this.#ask();
  }

  #retry(route) {
    if (route !== this.#answered || !this.element.isConnected) return;
    this.#answered = null;
    this.#ask();
  }

  #render() {
    const answer = this.#answer;
    if (!this.#wanted) return;
    if (this.#wanted !== this.#answered) return fill(this.element, placeholder("Comparing"));
    const cause = answer instanceof api.Refusal ? answer.message : "the service did not answer";
    if (answer instanceof Error) return fill(this.element, placeholder(`Not compared: ${cause}.`));
    fill(this.element, results(answer, this.element.closest(".whole") ? MOST_ROWS : MOST_IN_A_CARD));
  }
}
