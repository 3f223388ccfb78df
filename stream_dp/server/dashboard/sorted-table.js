// A table that is sorted by a click on a heading, and shows its first rows until more are asked for.

import { html, refill } from "./dom.js";
import * as format from "./format.js";

const ROWS = 25;
const byText = new Intl.Collator("en", { numeric: true }).compare;

/** The order is kept in `choices` under `name`: a column's title, after a minus if the largest come first. */
export class SortedTable {
  #limit = ROWS;
  element = html("div", { class: "sorted" });

  constructor(choices, name) {
    Object.assign(this, { choices, name });
  }

  /** Each column has a `title`, and takes a row to its `cell` and to the number or text that it is sorted `by`. */
  show(columns, rows, noun = "keys") {
    const order = this.choices.get(this.name) ?? "";
    const [sorted, sign] = [columns.find((each) => each.title === order.replace(/^-/, "")), order[0] === "-" ? -1 : 1];
    const compare = ([a], [b]) =>
      a == null || b == null ? (a == null) - (b == null) : sign * (typeof a === "string" ? byText(a, b) : a - b);
    const ordered = sorted
      ? rows
          .map((row) => [sorted.by(row), row])
          .sort(compare)
          .map(([, row]) => row)
      : rows;

    const heading = (column, index) => {
      const falling = column === sorted ? sign > 0 : index > 0;
      const onclick = () => {
        this.choices.set({ [this.name]: `${falling ? "-" : ""}${column.title}` });
        this.show(columns, rows, noun);
      };
      const attributes = { scope: "col", "aria-sort": column === sorted && (sign > 0 ? "ascending" : "descending") };
      return html(
        "th",
        attributes,
        html("button", { type: "button", "data-name": `sort ${index}`, onclick }, column.title),
      );
    };
    const line = (row) =>
      html(
        "tr",
        {},
        columns.map((column, index) => html(index ? "td" : "th", { scope: !index && "row" }, column.cell(row))),
      );
    const more = () => {
      this.#limit *= 4;
      this.show(columns, rows, noun);
    };
    const head = html("thead", {}, html("tr", {}, columns.map(heading)));
    refill(
      this.element,
      html("table", {}, head, html("tbody", {}, ordered.slice(0, this.#limit).map(line))),
      rows.length > this.#limit &&
        html(
          "button",
          { type: "button", class: "more", "data-name": "more", onclick: more },
          `Show more of the ${format.whole(rows.length)} ${noun}`,
        ),
    );
  }
}
