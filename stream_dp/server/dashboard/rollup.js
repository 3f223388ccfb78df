// The windows of a metric's own view, added up by the service.

import * as address from "./address.js";
import * as api from "./api.js";
import { fill, html } from "./dom.js";
import * as format from "./format.js";
import { SEPARATOR, keyText } from "./keys.js";
import { intervalText, keyLabel, quiet, remark, valueCell } from "./readout.js";
import { Window } from "./release.js";
import { SortedTable } from "./sorted-table.js";

/** The stretch of published windows that count the same thing, around the chosen one: only those add up. */
function stretch(windows, chosen) {
  const joins = (one, next) =>
    one && next && !one.withheld && !next.withheld && one.end === next.start && one.meaning === next.meaning;
  let first = windows.findLastIndex((window) => window.end <= chosen.end && !window.withheld);
  if (first < 0) first = windows.findIndex((window) => !window.withheld);
  let last = first;
  while (joins(windows[first - 1], windows[first])) first--;
  while (joins(windows[last], windows[last + 1])) last++;
  return first < 0 ? [] : windows.slice(first, last + 1);
}

function obstacle(windows, stats) {
  if (windows.length === 0) return "Withheld windows have nothing to add up.";
  if (windows[0].release.every) return "These windows overlap, so they do not add up.";
  if (windows[0].release.cumulative) return "Running totals hold the earlier windows already.";
  return (
    stats.length === 0 && "Only counts, sums and what is made from them add up over windows. A user may be in several."
  );
}

export class RollUp {
  #wanted = [];
  #asking = false;
  #answered = "";
  #answers = null;
  #render = null;
  #about = html("div");
  #table = new SortedTable(address, "rollup-sort");
  element = html(
    "section",
    { "aria-label": "Roll-up" },
    html("h3", {}, "The range, added up"),
    this.#about,
    this.#table.element,
  );

  constructor(chart) {
    this.chart = chart;
  }

  show({ window, name, fields, matching, colours }) {
    const { history, stream, metric, zone } = this.chart;
    const windows = stretch(history.windows, window);
    const level = windows[0]?.level(name);
    const isNumber = (stat) => stat !== "users" && stat !== "histogram" && !Array.isArray(level.stats[stat].value[0]);
    const stats = Object.keys(level?.stats ?? {}).filter(isNumber);
    const reason = obstacle(windows, stats);
    this.#table.element.hidden = true;
    if (reason) {
      this.#render = null;
      return fill(this.#about, remark(reason));
    }
    // A range of more windows than the chart can hold is still added up whole.
    const isCut = history.earlier && history.query.from && windows[0] === history.windows[0];
    const range = { from: isCut ? history.query.from : windows[0].release.start, to: windows.at(-1).release.end };
    const query = { metric: metric.name, ...range, stats, by: fields.join(",") };
    // Hidden keys are unknown, not zero. So discovered keys are asked for one by one, if every window shows them.
    const always = [...colours.keys()].filter((key) => windows.every((each) => each.level(name).rows.has(key)));
    const where = (key) => key.split(SEPARATOR).map((value, index) => `${fields[index]}=${value}`);
    const queries = level.threshold === null ? [query] : always.map((key) => ({ ...query, where: where(key) }));
    const notes = [
      windows.length < history.windows.length && "It stops at a gap, a withheld window or an amendment.",
      level.threshold !== null && "It has those of the drawn keys that every window shows.",
    ];
    this.#render = () => this.#fill(stats, fields, matching, notes, zone);
    this.#ask(queries.map((each) => api.route(stream, "rollup", each)));
    this.#render();
  }

  /** One request at a time. While only the range moves on, the last answer stays until the next one is there. */
  async #ask(routes) {
    const withoutRange = (list) => list.join(" ").replace(/(from|to)=[^& ]*/g, "");
    if (withoutRange(routes) !== withoutRange(this.#wanted)) this.#answers = null;
    this.#wanted = routes;
    if (this.#asking || (this.#answers && routes.join(" ") === this.#answered)) return;
    this.#asking = true;
    const answers = await Promise.all(routes.map(api.getInTurn)).then(
      (releases) => releases.map((release) => new Window(release)),
      (error) => error,
    );
    this.#asking = false;
    if (withoutRange(routes) === withoutRange(this.#wanted)) {
      [this.#answers, this.#answered] = [answers, routes.join(" ")];
      this.#render?.();
    }
    this.#ask(this.#wanted);
  }

  #fill(stats, fields, matching, notes, zone) {
    const answers = this.#answers;
    this.#table.element.hidden = !answers?.length;
    if (!answers) return fill(this.#about, remark("Adding up"));
    if (answers instanceof Error)
      return fill(this.#about, remark(`This range cannot be added up: ${answers.message}.`));
    if (answers.length === 0)
      return fill(this.#about, remark("No drawn key is shown in every window, and a hidden value is unknown."));
    const [{ start, end, release }] = answers;
    const text = `${zone.span(start, end)}: ${format.plural(release.windows, "window")}, added as released.`;
    fill(this.#about, remark([text, ...notes].filter(Boolean).join(" ")));
    const levelOf = (key) => answers.map((answer) => answer.level(null)).find((level) => level.rows.has(key));
    const column = (stat) => ({
      title: stat,
      by: (key) => levelOf(key).number(stat, key)?.value,
      cell: (key) => {
        const number = levelOf(key).number(stat, key);
        return number && [valueCell(number), html("small", {}, quiet(intervalText(number)))];
      },
    });
    const names = {
      title: fields.join(" · ") || "key",
      by: (key) => keyText(key, fields),
      cell: (key) => keyLabel(key, fields),
    };
    this.#table.show([names, ...stats.map(column)], matching.filter(levelOf));
  }
}
