// One metric by itself: any range of dates, every key in a table, and a roll-up. All its choices are in the address.

import * as address from "./address.js";
import { fill, html, swatch } from "./dom.js";
import * as format from "./format.js";
import { keyText } from "./keys.js";
import { MetricChart } from "./metric-chart.js";
import { downloadButton, heading } from "./metric.js";
import { explainMode } from "./modes.js";
import { RangePicker } from "./range.js";
import { absence, changeTag, intervalText, keyLabel, numberText, quiet, valueCell } from "./readout.js";
import { RollUp } from "./rollup.js";
import { SortedTable } from "./sorted-table.js";

export class MetricView {
  #loaded = "";
  #heading = html("h3");
  #note = html("p", { class: "note" });
  #cut = html("p", { class: "note" });
  #fault = html("p", { class: "bad", role: "alert" });
  #table = new SortedTable(address, "sort");
  #keys = html(
    "section",
    { "aria-label": "Keys" },
    html("h3", {}, "The chosen window"),
    html("p", { class: "quiet" }, "Tick the keys to draw. Click the chart to choose another window."),
    this.#table.element,
  );

  constructor(stream, metric, zone, isRemoved) {
    this.chart = new MetricChart(stream, metric, zone, address, (shown) => {
      const name = [metric.name, isRemoved && html("span", { class: "tag" }, "removed")];
      fill(this.#heading, heading(stream, this.chart.definition, name, zone));
      this.#show(shown);
    });
    this.picker = new RangePicker(metric, zone, () => this.render());
    this.rollUp = new RollUp(this.chart);
    const download = downloadButton(this.chart, this.#fault, () => this.picker.start);
    this.element = html(
      "article",
      { class: "card metric whole", "aria-label": `${stream}/${metric.name}` },
      html("header", {}, this.#heading, this.picker.element, download),
      this.#fault,
      this.#cut,
      this.chart.element,
      this.#note,
      html("div", { class: "tables" }, this.#keys, this.rollUp.element),
    );
    this.render();
  }

  refresh(stream, account) {
    fill(this.#note, explainMode(account));
    this.chart.update(stream.latest);
    this.rollUp.retry();
  }

  /** The address has changed. */
  render() {
    const { range } = this.picker;
    if (JSON.stringify(range) === this.#loaded) return this.chart.render();
    this.#loaded = JSON.stringify(range);
    this.chart.load(range);
  }

  #show(shown) {
    const { history, missing, zone } = this.chart;
    // A chosen window that is older than those in the chart brings the range to itself.
    if (shown && missing && history.earlier && Date.parse(missing) < history.windows[0].end) {
      address.set({ from: null, to: zone.exactText(Date.parse(missing)) });
      return this.render();
    }
    this.picker.render(history);
    const cut = `Only the range's last ${format.plural(history.windows.length, "window")} fit in the chart.`;
    fill(this.#cut, history.earlier && history.query.from && cut);
    const isCharted = shown && !shown.isFigure;
    this.rollUp.element.hidden = !isCharted;
    this.#keys.hidden = !isCharted || shown.asBars || shown.matching.length === 0;
    if (isCharted) this.rollUp.show(shown);
    if (!this.#keys.hidden) this.#table.show(this.#columns(shown), shown.matching);
  }

  #columns({ window, level, name, stat, fields, drawn }) {
    const tick = (key) => {
      const onchange = (event) => this.chart.choose(drawn.ticking(key, event.target.checked));
      const checked = drawn.colours.has(key);
      const box = html("input", { type: "checkbox", checked, "data-name": `key ${key}`, onchange });
      return html("label", {}, box, swatch(drawn.colours.get(key)), keyLabel(key, fields));
    };
    const column = (title, source, by, cell, otherwise = "") => ({
      title,
      by: (key) => (source?.number(stat, key) ? by(source.number(stat, key)) : null),
      cell: (key) => (source?.number(stat, key) ? cell(source.number(stat, key)) : quiet(otherwise)),
    });
    const value = (number) => number.value;
    const released = this.chart.released.at(window.end)?.level(name);
    const estimated = [
      column("as released", released, value, (number) => quiet(numberText(number))),
      column(
        "change",
        level,
        (number) => Math.abs(number.change),
        (number) => changeTag(number.change),
      ),
    ];
    return [
      { title: fields.join(" · ") || "key", by: (key) => keyText(key, fields), cell: tick },
      column(stat, level, value, (number) => valueCell({ ...number, change: 0 }), absence(window, level)),
      column(
        "95% interval",
        level,
        (number) => Math.min(number.high - number.low, Number.MAX_VALUE),
        (number) => quiet(intervalText(number)),
      ),
      ...(window.release.estimated ? estimated : []),
    ];
  }
}
