// One metric: a chart of a statistic, and the numbers of the window that is pointed at.

import * as api from "./api.js";
import { MAX_BARS, paintDistribution } from "./distribution.js";
import { COLOURS, fill, html, swatch, table } from "./dom.js";
import * as format from "./format.js";
import { History, keyText } from "./history.js";
import { explainMode } from "./modes.js";
import { Chart } from "./plot.js";
import { paintSeries } from "./series.js";

const isQuantile = (stat) => stat === "median" || /^p\d/.test(stat);
const keyLabel = (key) => html("bdi", {}, keyText(key));

function cells(estimate, window) {
  if (!estimate) return [html("span", { class: "quiet" }, window.withheld ? "withheld" : "not shown"), ""];
  const text = (value) => format.measured(value, (estimate.high - estimate.low) / 2);
  return [
    [
      estimate.mostlyNoise && html("span", { class: "tag noise" }, "mostly noise"),
      html("strong", {}, text(estimate.value)),
    ],
    `${text(estimate.low)} to ${text(estimate.high)}`,
  ];
}

export class MetricCard {
  #history = new History();
  #latest = -1;
  #colours = new Map();
  // The start of the window that is pointed at, or null to follow the latest.
  #pointed = null;
  #windowAt = null;
  #filter = html("input", {
    type: "search",
    placeholder: "Filter keys",
    "aria-label": "Filter keys",
    oninput: () => this.#render(),
  });
  #key = html("select", { "aria-label": "Key", hidden: true, onchange: () => this.#render() });
  #note = html("p", { class: "note" });
  #fault = html("p", { class: "bad", role: "alert" });
  #readout = html("div", { class: "readout" });

  constructor(stream, metric) {
    this.metric = metric;
    this.route = (name) => `v1/streams/${stream}/${name}?metric=${metric.name}`;
    const stats = [...new Set([...metric.stats, ...(metric.stats.some(isQuantile) ? ["histogram"] : [])])];
    this.stat = stats[0];
    this.tabs = stats.map((stat) => html("button", { type: "button", onclick: () => this.#choose(stat) }, stat));
    this.chart = new Chart({
      tabindex: 0,
      "aria-label": `Chart of ${metric.name}. The arrow keys move between windows.`,
      onkeydown: (event) => this.#step(event),
      onpointermove: (event) => this.#follow(event),
      onpointerdown: (event) => this.#follow(event),
      onpointerleave: (event) => event.pointerType === "mouse" && this.#point(null),
      onblur: () => this.#point(null),
    });
    this.#filter.hidden = metric.by.length === 0;
    const about = [metric.value, metric.by.length > 0 && `by ${metric.by.join(", ")}`, `every ${metric.window}`];
    const save = () => this.#download(`${stream}-${metric.name}.csv`);
    this.element = html(
      "article",
      { class: "card metric", "aria-label": `${stream}/${metric.name}` },
      html(
        "header",
        {},
        html(
          "h3",
          {},
          html("span", { class: "quiet" }, `${stream}/`),
          metric.name,
          " ",
          html("small", {}, about.filter(Boolean).join(" · ")),
        ),
        html("button", { type: "button", "aria-label": `Download ${metric.name} as CSV`, onclick: save }, "CSV"),
      ),
      html(
        "div",
        { class: "controls" },
        html("div", { class: "tabs", role: "group", "aria-label": "Statistic" }, this.tabs),
        this.#key,
        this.#filter,
      ),
      this.#fault,
      this.chart.element,
      this.#readout,
      this.#note,
    );
    this.#choose(this.stat);
  }

  async refresh(stream, account) {
    this.#note.textContent = explainMode(account);
    if (stream.latest === this.#latest) return;
    // Numbers only fall when another ledger is behind the same address, as when the demo is started again.
    if (stream.latest < this.#latest) this.#history = new History();
    const history = this.#history;
    const { releases } = await api.get(`${this.route("recent")}&after=${history.sequence}`);
    history.add(releases.filter((release) => release.sequence > history.sequence));
    this.#latest = stream.latest;
    this.#render();
  }

  async #download(name) {
    this.#fault.textContent = "";
    await api.download(this.route("releases.csv"), name).catch((error) => {
      this.#fault.textContent = `The download failed: ${error.message}`;
    });
  }

  #choose(stat) {
    this.stat = stat;
    for (const tab of this.tabs) tab.setAttribute("aria-pressed", tab.textContent === stat);
    this.#render();
  }

  get #window() {
    const { windows } = this.#history;
    return windows.find((window) => window.start === this.#pointed) ?? windows.at(-1);
  }

  #point(window) {
    if ((window?.start ?? null) === this.#pointed) return;
    this.#pointed = window?.start ?? null;
    this.#render();
  }

  #follow(event) {
    if (this.#windowAt) this.#point(this.#windowAt(event.clientX - this.chart.element.getBoundingClientRect().left));
  }

  #step(event) {
    const { windows } = this.#history;
    const at = windows.indexOf(this.#window);
    const to = { ArrowLeft: Math.max(at - 1, 0), ArrowRight: at + 1, Home: 0, End: windows.length }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    this.#point(windows[to]);
  }

  /** A key keeps its colour for as long as it is shown. */
  #colour(keys) {
    const kept = new Map([...this.#colours].filter(([key]) => keys.includes(key)));
    const free = [...Array(COLOURS).keys()].filter((index) => ![...kept.values()].includes(index));
    this.#colours = new Map(keys.map((key) => [key, kept.get(key) ?? free.shift()]));
  }

  #render() {
    const [history, window] = [this.#history, this.#window];
    const matching = history.matching(this.#filter.value);
    const asBars = this.stat === "histogram" || (history.isVector && ["sum", "mean"].includes(this.stat));
    this.#colour(matching.slice(0, COLOURS));
    this.#key.hidden = !asBars || matching.length < 2;
    this.#windowAt = null;
    if (!window) {
      this.chart.say(this.#latest < 0 ? "Loading" : "No release yet. The first comes when its window closes.");
      return fill(this.#readout);
    }
    let numbers = null;
    if (matching.length > 0) numbers = asBars ? this.#drawBars(window) : this.#drawSeries(window);
    else if (history.keyCount > 0) this.chart.say("No key matches this filter.");
    else this.chart.say(window.withheld ? "These windows were withheld." : "No key has passed the threshold lately.");
    const more = `Showing the largest ${COLOURS} of ${format.whole(matching.length)} keys. Filter to see others.`;
    fill(
      this.#readout,
      html("p", { class: "quiet" }, `Window ending ${format.moment(window.end)}`),
      window.withheld && html("p", { class: "bad" }, `Withheld: ${window.release.reason}.`),
      numbers,
      matching.length > COLOURS && html("p", { class: "quiet" }, more),
    );
  }

  #drawSeries(window) {
    this.chart.draw((width, height) => {
      const { shapes, windowAt } = paintSeries(this.#history.windows, this.stat, this.#colours, window, width, height);
      this.#windowAt = windowAt;
      return shapes;
    });
    const row = ([key, index]) => [[swatch(index), keyLabel(key)], ...cells(window.estimate(this.stat, key), window)];
    return table([this.metric.by.join(" · "), this.stat, "95% interval"], [...this.#colours].map(row));
  }

  #drawBars(window) {
    const keys = [...this.#colours.keys()];
    const offered = [...this.#key.options].map((option) => option.value);
    // Refilling the list would close it under someone who is choosing.
    if (keys.length !== offered.length || !keys.every((key) => offered.includes(key))) {
      const chosen = this.#key.value;
      fill(
        this.#key,
        keys.map((key) => html("option", { value: key, selected: key === chosen }, keyText(key))),
      );
    }
    const key = this.#key.value;
    const bars = window.bars(this.stat, key);
    if (!bars) {
      this.chart.say(
        window.withheld ? "This window was withheld." : "This key did not pass the threshold in this window.",
      );
      return null;
    }
    const names = this.metric.stats.filter(isQuantile);
    const quantiles = this.stat === "histogram" ? names.map((name) => [name, window.estimate(name, key)]) : null;
    this.chart.draw((width, height) => paintDistribution(bars, quantiles, this.#colours.get(key), width, height));
    const cut = !quantiles && bars.length > MAX_BARS ? ` The first ${MAX_BARS} dimensions are drawn.` : "";
    const rows = (quantiles ?? []).map(([name, estimate]) => [name, ...cells(estimate, window)]);
    return [
      rows.length > 0 && table(["quantile", this.metric.value, "95% interval"], rows),
      html("p", { class: "quiet" }, `Pale bars are mostly noise.${cut}`),
    ];
  }
}
