// A metric's card in the overview, and the parts that its own view has too.

import * as address from "./address.js";
import * as api from "./api.js";
import { fill, html } from "./dom.js";
import { milliseconds } from "./format.js";
import { MetricChart } from "./metric-chart.js";
import { explainMode } from "./modes.js";

function ownDates(metric, zone) {
  const [start, end] = [metric.start, metric.end].map(Date.parse);
  if (metric.start && metric.end) return zone.span(start, end);
  return metric.start ? `from ${zone.moment(start)}` : metric.end && `until ${zone.moment(end)}`;
}

/** What goes in a heading. `metric` is the definition of the window that is shown. */
export function heading(stream, metric, name, zone) {
  const value = metric.per_user ? `each user's ${metric.per_user} ${metric.value ?? ""}` : metric.value;
  const windows = metric.every ? `the last ${metric.window}, every ${metric.every}` : `every ${metric.window}`;
  const isOnce = Date.parse(metric.end) - Date.parse(metric.start) < 1.5 * milliseconds(metric.every ?? metric.window);
  const by = metric.by.length > 0 && `by ${metric.by.join(", ")}`;
  const parts = [value, by, !isOnce && windows, ownDates(metric, zone)];
  const about = parts.filter(Boolean).join(" · ");
  return [html("span", { class: "quiet" }, `${stream}/`), name, " ", html("small", {}, about)];
}

/** It saves the values that are chosen, estimated or as released, from the time that `start` gives, or else all. */
export function downloadButton(chart, fault, start = () => null) {
  function save() {
    const [{ metric, to, estimates }, from] = [chart.history.query, start()];
    const name = `${chart.stream}-${metric}${estimates ? "-estimates" : ""}.csv`;
    fault.textContent = "";
    api.download(api.route(chart.stream, "releases.csv", { metric, from, to, estimates }), name).catch((error) => {
      fault.textContent = `The download failed: ${error.message}`;
    });
  }
  return html("button", { type: "button", "aria-label": `Download ${chart.metric.name} as CSV`, onclick: save }, "CSV");
}

export class MetricCard {
  #heading = html("h3");
  #note = html("p", { class: "note" });
  #fault = html("p", { class: "bad", role: "alert" });

  constructor(stream, metric, zone) {
    const [name, choices] = [`${stream}/${metric.name}`, new address.Choices()];
    const explore = html("a", { class: "button", "aria-label": `Explore ${metric.name}` }, "Explore");
    this.chart = new MetricChart(stream, metric, zone, choices, () => {
      fill(this.#heading, heading(stream, this.chart.definition, metric.name, zone));
      explore.href = address.link({ metric: name, ...choices.values });
    });
    this.element = html(
      "article",
      { class: "card metric", "aria-label": name },
      html("header", {}, this.#heading, explore, downloadButton(this.chart, this.#fault)),
      this.#fault,
      this.chart.element,
      this.#note,
    );
    this.chart.load();
  }

  refresh(stream, account) {
    fill(this.#note, explainMode(account));
    this.chart.update(stream.latest);
  }

  /** The address has changed. */
  render() {
    this.chart.render();
  }
}
