// The windows of a metric's own view, added up by the service.

import { addable, obstacle, stretch } from "./adding.js";
import * as address from "./address.js";
import * as api from "./api.js";
import { barName } from "./bars-view.js";
import { fill, html } from "./dom.js";
import * as format from "./format.js";
import { SEPARATOR, keyText } from "./keys.js";
import { intervalText, keyLabel, quiet, remark, valueCell, warnings } from "./readout.js";
import { Window } from "./release.js";
import { SortedTable } from "./sorted-table.js";

const KEYS_NAMED = 3;
const numberCell = (number) => number && [valueCell(number), html("small", {}, quiet(intervalText(number)))];

/** Each of the ranges is tried in turn, until the service adds one up. */
async function added(stream, queries, [range, ...others]) {
  try {
    const releases = await Promise.all(
      queries.map((query) => api.getInTurn(api.route(stream, "rollup", { ...query, ...range }))),
    );
    return releases.map((release) => new Window(release));
  } catch (error) {
    return error.status === 409 && others.length > 0 ? added(stream, queries, others) : error;
  }
}

function leftOutNote(keys, fields) {
  const named = keys.slice(0, KEYS_NAMED).map((key) => keyText(key, fields));
  const more = keys.length > KEYS_NAMED ? ` and ${format.whole(keys.length - KEYS_NAMED)} more` : "";
  return keys.length > 0 && `Left out, as not every window counts them alike: ${named.join(", ")}${more}.`;
}

export class RollUp {
  // Each is { queries, ranges }, as JSON.
  #wanted = null;
  #answered = null;
  #asking = false;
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

  show(shown) {
    const [{ history, metric }, { window, name, fields, drawn, asBars, key }] = [this.chart, shown];
    const windows = stretch(history.windows, window);
    const stats = windows.length > 0 ? addable(windows, shown) : [];
    const reason = obstacle(windows, stats) ?? (asBars && key === undefined && "No key is chosen.");
    if (reason) {
      [this.#render, this.#wanted, this.#table.element.hidden] = [null, null, true];
      return fill(this.#about, remark(reason));
    }
    // A range of more windows than the chart can hold is still added up whole, if it can be.
    const isCut = history.earlier && history.query.from && windows[0] === history.windows[0];
    const range = { from: windows[0].release.start, to: windows.at(-1).release.end };
    const ranges = isCut ? [{ ...range, from: history.query.from, trim: true }, range] : [range];
    // Hidden keys are unknown, not zero. So discovered keys are asked for one by one, if every window shows them.
    const oneByOne = asBars ? [key] : windows[0].level(name).threshold !== null && [...drawn.colours.keys()];
    const isInAll = (each) => windows.every((one) => one.level(name).rows.has(each));
    const where = (each) => fields.map((field, index) => `${field}=${each.split(SEPARATOR)[index]}`);
    const query = { metric: metric.name, stats, by: fields.join(",") };
    const queries = oneByOne ? oneByOne.filter(isInAll).map((each) => ({ ...query, where: where(each) })) : [query];

    const notes = (answers) => {
      const isAdded = (each) => answers.some((answer) => answer.level(null).rows.has(each));
      const isShort = windows.length < history.windows.length;
      return [
        isShort && "It stops at a gap, a withheld window or an amendment.",
        isCut && answers[0].start === windows[0].start && "Earlier windows of the range do not add up with these.",
        oneByOne && !asBars && "It has those of the drawn keys that every window shows.",
        leftOutNote(
          (oneByOne || shown.matching).filter((each) => !isAdded(each)),
          fields,
        ),
      ];
    };
    this.#render = () => this.#fill(shown, stats, notes);
    // While only the range moves on, the last answer stays until the next one is there.
    if (JSON.stringify(queries) !== this.#wanted?.queries) this.#answers = null;
    this.#wanted = { queries: JSON.stringify(queries), ranges: JSON.stringify(ranges) };
    this.#ask();
    this.#render();
  }

  /** Asks again, if the last request failed for a reason that may pass. */
  retry() {
    if (!(this.#answers instanceof Error && api.mayPass(this.#answers))) return;
    this.#answered = null;
    this.#ask();
  }

  /** One request at a time. */
  async #ask() {
    const wanted = this.#wanted;
    if (!wanted || this.#asking || (this.#answers && wanted.ranges === this.#answered?.ranges)) return;
    this.#asking = true;
    const answers = await added(this.chart.stream, JSON.parse(wanted.queries), JSON.parse(wanted.ranges));
    this.#asking = false;
    if (wanted.queries === this.#wanted?.queries) {
      [this.#answers, this.#answered] = [answers, wanted];
      this.#render();
    }
    this.#ask();
  }

  #fill({ fields, matching, asBars, key }, stats, notes) {
    const answers = this.#answers;
    this.#table.element.hidden = !answers?.length;
    if (!answers) return fill(this.#about, remark("Adding up"));
    if (answers instanceof Error) {
      const cause = answers instanceof api.Refusal ? answers.message : "the service did not answer";
      const text = api.mayPass(answers)
        ? `Not added up yet: ${cause}. Trying again.`
        : `This range cannot be added up: ${cause}.`;
      return fill(this.#about, remark(text));
    }
    if (answers.length === 0)
      return fill(this.#about, remark("No drawn key is shown in every window, and a hidden value is unknown."));
    const [{ start, end, release }] = answers;
    const text = `${this.chart.zone.span(start, end)}: ${format.plural(release.windows, "window")}, added as released.`;
    const first = answers[0].level(null);
    fill(this.#about, remark([text, ...notes(answers)].filter(Boolean).join(" ")), warnings(first, stats));
    if (asBars) {
      const [stat] = stats;
      const title = fields.length > 0 ? keyText(key, fields) : stat;
      const names = { title, by: (bar) => bar.from, cell: (bar) => barName(bar, stat) };
      const numbers = { title: stat === "histogram" ? "count" : "value", by: (bar) => bar.value, cell: numberCell };
      return this.#table.show([names, numbers], first.bars(stat, key) ?? [], "rows");
    }
    const levelOf = (each) => answers.map((answer) => answer.level(null)).find((level) => level.rows.has(each));
    const column = (stat) => ({
      title: stat,
      by: (each) => levelOf(each).number(stat, each)?.value,
      cell: (each) => numberCell(levelOf(each).number(stat, each)),
    });
    const names = {
      title: fields.join(" · ") || "key",
      by: (each) => keyText(each, fields),
      cell: (each) => keyLabel(each, fields),
    };
    this.#table.show([names, ...stats.map(column)], matching.filter(levelOf));
  }
}
