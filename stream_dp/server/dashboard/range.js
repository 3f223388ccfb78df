// The range of dates of a metric's own view. `from` and `to` are in the address, as times in the stream's zone.

import * as address from "./address.js";
import { html } from "./dom.js";
import { DAY, milliseconds } from "./format.js";

const shifted = (date, days) => new Date(Date.parse(date) + days * DAY).toISOString().slice(0, 10);
const isDate = (text) => /^\d{4}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text));

export class RangePicker {
  #history = null;

  /** Windows of a day or more get fields for dates, of which the second includes its day. */
  constructor(metric, zone, onChange) {
    this.inDays = milliseconds(metric.every ?? metric.window) >= DAY;
    const choose = (from, to) => {
      address.set({ from: from || null, to: to || null, window: null });
      onChange();
    };
    const onchange = () => choose(this.from.value, isDate(this.to.value) ? shifted(this.to.value, 1) : this.to.value);
    const field = () => html("input", { type: this.inDays ? "date" : "datetime-local", step: 1, onchange });
    const button = (text, onclick) => html("button", { type: "button", onclick }, text);
    [this.from, this.to] = [field(), field()];
    this.earlier = button("Earlier", () => choose(null, zone.text(this.#history.windows[0].from)));
    this.latest = button("Latest", () => choose(null, null));
    const fields = [html("label", {}, "From", this.from), html("label", {}, "To", this.to)];
    this.element = html("div", { class: "range" }, fields, this.earlier, this.latest);
  }

  /** A range that has both ends is shown whole, up to the most that the route gives. */
  get range() {
    const [from, to] = [address.get("from"), address.get("to")];
    return { from, to, limit: from ? 1000 : 120 };
  }

  render(history) {
    this.#history = history;
    const { from, to } = this.range;
    const written = (text) => (this.inDays ? text.slice(0, 10) : isDate(text) ? `${text}T00:00` : text);
    const last = this.inDays && isDate(to) ? shifted(to, -1) : to;
    for (const [field, text] of [
      [this.from, from],
      [this.to, last],
    ]) {
      if (field !== document.activeElement) field.value = written(text ?? "");
    }
    this.earlier.disabled = history.windows.length === 0 || !(history.earlier || from);
    this.latest.disabled = !from && !to;
  }
}
