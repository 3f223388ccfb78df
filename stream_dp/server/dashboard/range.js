// The range of dates of a metric's own view. `from` and `to` are in the address, as times in the stream's zone.

import * as address from "./address.js";
import { html } from "./dom.js";
import { DAY, milliseconds } from "./format.js";

const shifted = (date, days) => new Date(Date.parse(date) + days * DAY).toISOString().slice(0, 10);
const isDate = (text) => /^\d{4}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text));

export class RangePicker {
  #history = null;
  // The start that From showed when To got the focus. While a date is being typed, the range may have no windows.
  #held = null;

  /** Windows of a day or more get fields for dates, of which the second includes its day. */
  constructor(metric, zone, onChange) {
    this.zone = zone;
    this.inDays = milliseconds(metric.every ?? metric.window) >= DAY;
    const choose = (from, to) => {
      address.set({ from: from || null, to: to || null, window: null });
      onChange();
    };
    const field = (onchange) => html("input", { type: this.inDays ? "date" : "datetime-local", step: 1, onchange });
    const after = (text) => (isDate(text) ? shifted(text, 1) : text);
    const button = (text, onclick) => html("button", { type: "button", onclick }, text);
    this.from = field(() => choose(this.from.value, address.get("to")));
    this.to = field(() => {
      const [from, to] = [this.#held ?? this.start, after(this.to.value)];
      choose(address.get("from") ?? (to && from && this.#local(from) >= to ? null : from), to);
    });
    this.to.addEventListener("focus", () => (this.#held = this.start));
    this.to.addEventListener("blur", () => (this.#held = null));
    this.earlier = button("Earlier", () => choose(null, zone.exactText(this.#history.windows[0].from)));
    this.latest = button("Latest", () => choose(null, null));
    const fields = [html("label", {}, "From", this.from), html("label", {}, "To", this.to)];
    this.element = html("div", { class: "range" }, fields, this.earlier, this.latest);
  }

  /** A range that has a start is shown whole, up to the most that the route gives. */
  get range() {
    const [from, to] = [address.get("from"), address.get("to")];
    return { from, to, limit: from ? 1000 : 120 };
  }

  /** The start that From shows: the chosen one, or else that of the first window. */
  get start() {
    const first = this.#history?.windows[0];
    return address.get("from") ?? (first ? this.zone.exactText(first.from) : null);
  }

  /** A time that names its own offset, on the zone's clock. */
  #local(text) {
    return /T.*(Z|[+-]\d\d:\d\d)$/.test(text) && Date.parse(text) ? this.zone.text(Date.parse(text)) : text;
  }

  render(history) {
    this.#history = history;
    const { from, to } = this.range;
    // An end that is open shows how far the windows reach.
    const reach = history.windows.at(-1)?.end;
    const [first, end] = [this.start, to ?? (reach && this.zone.text(reach))].map((text) => this.#local(text));
    const written = (text) => (this.inDays ? text.slice(0, 10) : isDate(text) ? `${text}T00:00` : text);
    const last = this.inDays && isDate(end) ? shifted(end, -1) : end;
    for (const [field, text] of [
      [this.from, first],
      [this.to, last],
    ]) {
      if (field !== document.activeElement) field.value = written(text ?? "");
    }
    this.earlier.disabled = history.windows.length === 0 || !(history.earlier || from);
    this.latest.disabled = !from && !to;
  }
}
