// A metric's controls and chart, and the numbers of the chosen window. The overview and the metric's own view share it.

import { showsEstimates } from "./address.js";
import { MAX_BARS, histogramBars, paintDistribution, vectorBars } from "./distribution.js";
import { COLOURS, fill, html, offer, refill, swatch, table } from "./dom.js";
import * as format from "./format.js";
import { History } from "./history.js";
import { keyText } from "./keys.js";
import { Chart } from "./plot.js";
import { absence, caveats, cells, changeTag, isQuantile, keyLabel, remark } from "./readout.js";
import { paintSeries } from "./series.js";

/** `choices` holds stat, level, filter, key, window and first. `onRender` is told what is shown, or null. */
export class MetricChart {
  #latest = null;
  #colours = new Map();
  // What the mouse is over. A click, a touch, the slider or a key chooses a window for good.
  #pointed = { window: null, bar: null };
  #at = null;
  #tabs = html("div", { class: "tabs", role: "group", "aria-label": "Statistic" });
  #filter = this.#control("input", "Filter keys", (filter) => ({ filter: filter || null, key: null }), {
    type: "search",
    placeholder: "Filter keys",
  });
  #level = this.#control("select", "Level", (level) => ({ level: JSON.parse(level), key: null }));
  #key = this.#control("select", "Key", (key) => ({ key }));
  #first = this.#control("select", "Dimensions", (first) => ({ first }));
  #slider = this.#control("input", "Window", (index) => this.#windowChoice(Number(index)), { type: "range", min: 0 });
  #when = html("p", { class: "when" });
  #fault = html("p", { class: "bad", role: "alert" });
  #readout = html("div", { class: "readout" });

  constructor(stream, metric, zone, choices, onRender) {
    Object.assign(this, { stream, metric, zone, choices, onRender });
    this.chart = new Chart({
      tabindex: 0,
      "aria-label": `Chart of ${metric.name}. Left and right move between windows, and up and down between bars.`,
      onkeydown: (event) => this.#step(event),
      onpointermove: (event) => this.#follow(event, event.buttons > 0),
      onpointerdown: (event) => this.#follow(event, true),
      onpointerleave: () => this.#point({ window: null }),
    });
    const controls = [this.#tabs, this.#level, this.#key, this.#first, this.#filter];
    const parts = [this.#fault, this.chart.element, this.#slider, this.#when, this.#readout];
    this.element = html("div", {}, html("div", { class: "controls" }, controls), parts);
  }

  #control(tag, label, changes, attributes = {}) {
    const oninput = (event) => this.choose(changes(event.target.value));
    return html(tag, { "aria-label": label, hidden: true, oninput, ...attributes });
  }

  /** Starts afresh with these windows: `range` may have `from`, `to` and `limit`. */
  load(range = {}) {
    const query = { metric: this.metric.name, ...range };
    this.released = new History(this.stream, query);
    this.estimated = new History(this.stream, { ...query, estimates: true });
    this.render();
    this.update(this.#latest);
  }

  /** It does not wait, because a slow metric must not hold up the page. */
  update(latest) {
    this.#latest = latest;
    for (const history of latest === null ? [] : [this.released, ...(showsEstimates() ? [this.estimated] : [])]) {
      history.update(latest).then((changed) => changed && this.render());
    }
  }

  choose(changes) {
    this.choices.set(changes);
    this.render();
  }

  get history() {
    return showsEstimates() ? this.estimated : this.released;
  }

  get #window() {
    const chosen = this.history.at(Date.parse(this.choices.get("window")));
    return this.history.at(this.#pointed.window) ?? chosen ?? this.history.windows.at(-1);
  }

  /** To choose the last window is to follow the latest. */
  #windowChoice(index) {
    const { windows } = this.history;
    this.#pointed.window = null;
    return { window: index < windows.length - 1 ? windows[Math.max(index, 0)].release.end : null };
  }

  #point(changes) {
    if (Object.entries(changes).every(([name, value]) => this.#pointed[name] === value)) return;
    Object.assign(this.#pointed, changes);
    this.render();
  }

  #follow(event, forGood) {
    const found = this.#at?.(event.clientX - this.chart.element.getBoundingClientRect().left);
    if (typeof found === "number") this.#point({ bar: found });
    else if (found && forGood) this.choose(this.#windowChoice(this.history.windows.indexOf(found)));
    else if (found) this.#point({ window: found.end });
  }

  #step(event) {
    const at = this.history.windows.indexOf(this.#window);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    const bars = this.#pointed.bar !== null && { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (at < 0 || (to === undefined && !bars)) return;
    event.preventDefault();
    if (bars) this.#point({ bar: Math.max(this.#pointed.bar + bars, 0) });
    else this.choose(this.#windowChoice(Math.min(Math.max(to, 0), this.history.windows.length - 1)));
  }

  /** A key keeps its colour for as long as it is shown. */
  #colour(keys) {
    const kept = new Map([...this.#colours].filter(([key]) => keys.includes(key)));
    const free = [...keys.keys()].filter((index) => ![...kept.values()].includes(index));
    this.#colours = new Map(keys.map((key) => [key, kept.get(key) ?? free.shift()]));
  }

  /** Offers what any of the windows has, so that earlier revisions can be reached. Returns what is chosen. */
  #renderControls() {
    const { windows } = this.history;
    const named = [...this.metric.stats, ...windows.flatMap((window) => Object.keys(window.level(null).stats))];
    const stats = [...new Set([...named, ...(named.some(isQuantile) ? ["histogram"] : [])])];
    const stat = stats.find((each) => each === this.choices.get("stat")) ?? stats[0];
    const tab = (name) => {
      const onclick = () => this.choose({ stat: name });
      return html(
        "button",
        { type: "button", "aria-pressed": String(name === stat), "data-name": name, onclick },
        name,
      );
    };
    if (this.#tabs.dataset.shown !== `${stats} ${stat}`) refill(this.#tabs, stats.map(tab));
    this.#tabs.dataset.shown = `${stats} ${stat}`;

    const names = [...new Set([null, ...windows.flatMap((window) => [...window.levels.keys()])])];
    const name = names.find((each) => each === this.choices.get("level")) ?? null;
    const cellFields = this.#window && !this.#window.withheld ? this.#window.level(null).fields : this.metric.by;
    const fieldsOf = (each) => (each === null ? cellFields : each.split(",").filter(Boolean));
    const label = (each) => (each === "" ? "total" : `by ${fieldsOf(each).join(", ")}`);
    offer(
      this.#level,
      names.map((each) => [JSON.stringify(each), label(each)]),
      JSON.stringify(name),
    );
    this.#level.hidden = names.length < 2;
    this.#filter.hidden = fieldsOf(name).length === 0;
    if (this.#filter.value !== (this.choices.get("filter") ?? ""))
      this.#filter.value = this.choices.get("filter") ?? "";
    this.#slider.hidden = windows.length < 2;
    Object.assign(this.#slider, { max: windows.length - 1, value: windows.indexOf(this.#window) });
    return { stat, name, fields: fieldsOf(name) };
  }

  render() {
    const [history, window, { stat, name, fields }] = [this.history, this.#window, this.#renderControls()];
    this.#fault.textContent = history.fault && `These windows cannot be shown: ${history.fault}.`;
    [this.#at, this.#key.hidden, this.#first.hidden] = [null, true, true];
    if (!window) {
      const empty = history.query.from || history.query.to ? "No release lies in this range." : null;
      const text = empty ?? "No release yet. The first comes when its window closes.";
      this.chart.say(history.loaded ? text : history.fault ? "Nothing to show" : "Loading");
      [this.#when, this.#readout].forEach((element) => fill(element));
      return this.onRender(null);
    }
    const matching = history.matching(name, fields.length > 0 ? this.#filter.value : "");
    const picked = this.choices.all("key").filter((key) => matching.includes(key));
    this.#colour(picked.length > 0 ? picked : matching.slice(0, COLOURS));
    const asBars = stat === "histogram" || (["sum", "mean"].includes(stat) && "dimensions" in window.release);
    const shown = { window, level: window.level(name), name, stat, fields, matching, asBars, colours: this.#colours };
    let numbers = null;
    if (matching.length > 0) numbers = asBars ? this.#drawBars(shown) : this.#drawSeries(shown);
    else if (history.matching(name).length > 0) this.chart.say("No key matches this filter.");
    else this.chart.say(window.withheld ? "These windows were withheld." : "No key has passed the threshold lately.");

    const span = this.zone.span(window.start, window.end);
    this.#slider.setAttribute("aria-valuetext", span);
    const kind = window.release.estimated && !window.release.note ? "estimated" : "as released";
    const tags = [!window.withheld && kind, window.revision > 1 && `revision ${window.revision}`].filter(Boolean);
    fill(
      this.#when,
      span,
      tags.map((text) => html("span", { class: `tag ${text === "estimated" ? text : ""}` }, text)),
    );
    const reason = window.withheld && html("p", { class: "bad" }, `Withheld: ${window.release.reason}.`);
    fill(this.#readout, reason, numbers, caveats(window, shown.level, stat));
    this.onRender(shown);
  }

  #drawSeries({ window, level, name, stat, fields, matching }) {
    const behind = window.release.estimated ? this.released.windows : [];
    const series = { windows: this.history.windows, behind, level: name, stat, keys: this.#colours, chosen: window };
    this.#draw((width, height) => paintSeries({ ...series, zone: this.zone }, width, height));
    const row = ([key, index]) => [
      [swatch(index), keyLabel(key, fields)],
      ...cells(level.number(stat, key), window, level),
    ];
    const changed = matching.filter((key) => !this.#colours.has(key) && level.change(stat, key)).length;
    const more = `Showing ${this.#colours.size} of ${format.whole(matching.length)} keys.`;
    return html(
      "div",
      { class: "legend" },
      table([fields.join(" · "), stat, "95% interval"], [...this.#colours].map(row)),
      matching.length > this.#colours.size &&
        remark([
          more,
          changed > 0 && html("strong", { class: "warning" }, ` ${format.whole(changed)} of the others changed.`),
        ]),
    );
  }

  #draw(paint) {
    this.chart.draw((width, height) => {
      const { shapes, at } = paint(width, height);
      this.#at = at;
      return shapes;
    });
  }

  #drawBars({ window, level, stat, fields, matching }) {
    const [key] = this.#colours.keys();
    const offered = [...new Set([key, ...matching.slice(0, 100)])];
    offer(
      this.#key,
      offered.map((each) => [each, keyText(each, fields).slice(0, 80)]),
      key,
    );
    this.#key.hidden = fields.length === 0;
    const all = level.bars(stat, key);
    if (!all) {
      this.chart.say(window.withheld ? "This window was withheld." : `This key is ${absence(window, level)}.`);
      return null;
    }
    const isHistogram = stat === "histogram";
    const bars = isHistogram ? histogramBars(all) : vectorBars(all, this.#firstDimension(all.length));
    const tallest = bars.reduce((best, bar, at) => (Math.abs(bar.value) > Math.abs(bars[best].value) ? at : best), 0);
    const chosen = (this.#pointed.bar = Math.min(this.#pointed.bar ?? tallest, bars.length - 1));
    const names = isHistogram ? Object.keys(level.stats).filter(isQuantile) : [];
    const quantiles = isHistogram ? names.map((name) => [name, level.number(name, key)]) : null;
    const titles = isHistogram
      ? { across: this.metric.value, up: "count in bucket" }
      : { across: "dimension", up: stat };
    const index = this.#colours.get(key);
    this.#draw((width, height) => paintDistribution({ bars, quantiles, chosen, titles, index }, width, height));

    const bar = bars[chosen];
    const what = isHistogram
      ? `count, ${format.precise(bar.from)} to ${format.precise(bar.to)}`
      : `dimension ${format.whole(bar.from)}`;
    const rows = [[what, bar], ...(quantiles ?? [])].map(([name, number]) => [name, ...cells(number, window, level)]);
    const heading = [fields.length > 0 && keyLabel(key, fields), changeTag(level.change(stat, key))];
    return [
      table([heading, "value", "95% interval"], rows),
      remark("Point at a bar to read it. Pale bars are mostly noise."),
    ];
  }

  /** A long vector is drawn a page at a time. */
  #firstDimension(dimensions) {
    const firsts = Array.from({ length: Math.ceil(dimensions / MAX_BARS) }, (_, page) => page * MAX_BARS);
    const first = firsts.find((each) => String(each) === this.choices.get("first")) ?? 0;
    const label = (each) => `${format.whole(each)} to ${format.whole(Math.min(each + MAX_BARS, dimensions) - 1)}`;
    offer(
      this.#first,
      firsts.map((each) => [String(each), label(each)]),
      String(first),
    );
    this.#first.hidden = firsts.length < 2;
    return first;
  }
}
