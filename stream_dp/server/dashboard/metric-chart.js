// A metric's controls and chart, and the numbers of the chosen window. The overview and the metric's own view share it.

import { showsEstimates } from "./address.js";
import { barsOf, offerKeys, offerPages } from "./bars-view.js";
import { fill, html, offer, refill } from "./dom.js";
import { DrawnKeys, UNTICKED } from "./drawn-keys.js";
import { FIGURES } from "./figures.js";
import { History } from "./history.js";
import { legend } from "./legend.js";
import { Chart } from "./plot.js";
import { absence, isQuantile, remarks, warnings } from "./readout.js";
import { paintSeries } from "./series.js";

// A funnel's figure has these, so they get no tabs.
const IN_THE_FUNNEL = ["step_rate", "overall_rate"];

/**
 * `choices` holds stat, level, filter, window, bars, first, and those of `DrawnKeys` and of the figures. `onRender` is
 * told what is shown, or null.
 */
export class MetricChart {
  #latest = null;
  // What the mouse is over. A click, a touch, the slider or a key chooses a window for good.
  #pointed = { window: null, bar: null };
  #at = null;
  #tabs = html("div", { class: "tabs", role: "group", "aria-label": "Statistic" });
  #filter = this.#control("input", "Filter keys", (filter) => ({ filter: filter || null }), {
    type: "search",
    placeholder: "Filter keys",
  });
  #level = this.#control("select", "Level", (level) => ({ level: JSON.parse(level), bars: null, ...UNTICKED }));
  #key = this.#control("select", "Key", (bars) => ({ bars }));
  #first = this.#control("select", "Dimensions", (first) => ({ first }));
  #slider = this.#control("input", "Window", (index) => this.#windowChoice(Number(index)), { type: "range", min: 0 });
  #when = html("p", { class: "when" });
  #fault = html("p", { class: "bad", role: "alert" });
  #notice = html("p", { class: "note notice" });
  #readout = html("div", { class: "readout" });
  // The figure that stands in for the chart, if the chosen tab is one.
  #figure = null;

  constructor(stream, metric, zone, choices, onRender) {
    Object.assign(this, { stream, metric, zone, choices, onRender, drawn: new DrawnKeys(choices) });
    this.chart = new Chart({
      tabindex: 0,
      "aria-label": `Chart of ${metric.name}. Left and right move between windows, and up and down between bars.`,
      onkeydown: (event) => this.#step(event),
      onpointermove: (event) => this.#follow(event, event.buttons > 0),
      onpointerdown: (event) => this.#follow(event, true),
      onpointerleave: () => this.#point({ window: null }),
    });
    const controls = [this.#tabs, this.#level, this.#key, this.#first, this.#filter];
    const parts = [this.#fault, this.#notice, this.chart.element, this.#slider, this.#when, this.#readout];
    this.element = html("div", {}, html("div", { class: "controls" }, controls), parts);
  }

  #useFigure(Figure) {
    if (this.#figure?.constructor === Figure) return;
    this.#figure?.element.remove();
    this.#figure?.control.remove();
    this.#figure = Figure && new Figure(this);
    this.chart.element.hidden = Boolean(Figure);
    if (!Figure) return;
    this.chart.element.before(this.#figure.element);
    this.#filter.before(this.#figure.control);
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
      // A view that has been left must not write its choices to the address of the next.
      history.update(latest).then((changed) => changed && this.element.isConnected && this.render());
    }
  }

  choose(changes) {
    this.choices.set(changes);
    this.render();
  }

  get history() {
    return showsEstimates() ? this.estimated : this.released;
  }

  /** The end of the window that was chosen, if the windows that are loaded lack it. */
  get missing() {
    const chosen = this.choices.get("window");
    return this.history.loaded && chosen !== null && !this.history.at(Date.parse(chosen)) ? chosen : null;
  }

  get #window() {
    const chosen = this.history.at(Date.parse(this.choices.get("window")));
    return this.history.at(this.#pointed.window) ?? chosen ?? this.history.windows.at(-1);
  }

  /** The metric as it was defined for the window that is shown. */
  get definition() {
    return this.metric.earlier?.[this.#window?.revision - 1] ?? this.metric;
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

  /** Offers what any of the windows has, so that earlier revisions can be reached. Returns what is chosen. */
  #renderControls() {
    const { windows } = this.history;
    const named = [...this.metric.stats, ...windows.flatMap((window) => Object.keys(window.level(null).stats))];
    const figures = [...FIGURES.keys()].filter((each) => FIGURES.get(each).fits(this.metric, windows));
    const leading = figures.filter((each) => FIGURES.get(each).leads(this.metric));
    const tabs = new Set([...leading, ...named, ...(named.some(isQuantile) ? ["histogram"] : []), ...figures]);
    const stats = [...tabs].filter((each) => !IN_THE_FUNNEL.includes(each));
    const own = [...leading, ...this.definition.stats];
    const first = stats.find((each) => own.includes(each));
    const stat = stats.find((each) => each === this.choices.get("stat")) ?? first ?? stats[0];
    const levels = [...(this.#window?.levels.values() ?? [])];
    const changed = stats.filter((each) => levels.some((level) => level.changed(each).length > 0));
    const tab = (name) => {
      const onclick = () => this.choose({ stat: name });
      const mark = changed.includes(name) && { class: "flagged", title: "A key changed in this window" };
      const attributes = { type: "button", "aria-pressed": String(name === stat), "data-name": name, onclick };
      return html("button", { ...attributes, ...mark }, name);
    };
    if (this.#tabs.dataset.shown !== `${stats} ${stat} ${changed}`) refill(this.#tabs, stats.map(tab));
    this.#tabs.dataset.shown = `${stats} ${stat} ${changed}`;

    const names = [...new Set([null, ...windows.flatMap((window) => [...window.levels.keys()])])];
    const name = names.find((each) => each === this.choices.get("level")) ?? null;
    const cellFields = this.#window && !this.#window.withheld ? this.#window.level(null).fields : this.definition.by;
    const fieldsOf = (each) => (each === null ? cellFields : each.split(",").filter(Boolean));
    const mark = (each) => (each !== name && this.#window?.level(each).changed(stat).length > 0 ? " (changed)" : "");
    const label = (each) => (each === "" ? "total" : `by ${fieldsOf(each).join(", ")}`) + mark(each);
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
    this.#useFigure(this.#window && FIGURES.get(stat));
    const uses = this.#figure?.constructor.uses;
    for (const [control, use] of [
      [this.#level, "level"],
      [this.#filter, "filter"],
      [this.#slider, "window"],
    ]) {
      control.hidden ||= Boolean(uses && !uses[use]);
    }
    this.#when.hidden = Boolean(uses && !uses.window);
    Object.assign(this.#slider, { max: windows.length - 1, value: windows.indexOf(this.#window) });
    return { stat, name, fields: fieldsOf(name) };
  }

  #renderNotice() {
    const [missing, revisions] = [this.missing, (this.metric.earlier?.length ?? 0) + 1];
    const when = missing && (Date.parse(missing) ? this.zone.moment(Date.parse(missing)) : `“${missing}”`);
    const isOld = this.definition !== this.metric;
    fill(
      this.#notice,
      missing && `None of these windows ends at ${when}, so the last of them is shown. `,
      isOld && `This window is of revision ${this.#window.revision}. The metric is now at revision ${revisions}.`,
    );
  }

  render() {
    const [history, window, { stat, name, fields }] = [this.history, this.#window, this.#renderControls()];
    fill(this.#fault, history.fault && `These windows cannot be shown: ${history.fault}.`);
    [this.#at, this.#key.hidden, this.#first.hidden] = [null, true, true];
    if (!window) {
      const empty = history.query.from || history.query.to ? "No release lies in this range." : null;
      const text = empty ?? "No release yet. The first comes when its window closes.";
      this.chart.say(history.loaded ? text : history.fault ? "Nothing to show" : "Loading");
      [this.#notice, this.#when, this.#readout].forEach((element) => fill(element));
      return this.onRender(null);
    }
    this.#renderNotice();
    const known = history.matching(name, window);
    const matching =
      fields.length > 0 && this.#filter.value ? history.matching(name, window, this.#filter.value) : known;
    const { drawn, definition } = this;
    drawn.update(known, matching);
    const asBars = stat === "histogram" || (["sum", "mean"].includes(stat) && "dimensions" in window.release);
    const shown = { window, level: window.level(name), name, stat, fields, known, matching, asBars, drawn, definition };
    let numbers = null;
    shown.isFigure = Boolean(this.#figure);
    if (shown.isFigure) this.#figure.show(shown);
    else if (asBars && matching.length > 0) numbers = this.#drawBars(shown);
    else if (!asBars && known.length > 0 && (matching.length > 0 || drawn.areTicked)) numbers = this.#drawSeries(shown);
    else if (known.length > 0) this.chart.say("No key matches this filter.");
    else this.chart.say(window.withheld ? "These windows were withheld." : "No key has passed the threshold lately.");

    const span = this.zone.span(window.start, window.end);
    this.#slider.setAttribute("aria-valuetext", span);
    // The other figures go by the releases themselves, and explain themselves.
    const isOfLevel = !this.#figure || this.#figure.constructor.uses.level;
    const kind = isOfLevel && window.release.estimated && !window.release.note ? "estimated" : "as released";
    const revision = (window.revision > 1 || definition !== this.metric) && `revision ${window.revision}`;
    const tags = [!window.withheld && kind, revision, window.release.trial && "trial"].filter(Boolean);
    fill(
      this.#when,
      span,
      tags.map((text) => html("span", { class: `tag ${["estimated", "trial"].includes(text) ? text : ""}` }, text)),
    );
    const reason = window.withheld && html("p", { class: "bad" }, `Withheld: ${window.release.reason}.`);
    const notes = isOfLevel && [warnings(shown.level, [stat]), remarks(window, shown.level, stat)];
    refill(this.#readout, reason, numbers, notes);
    this.onRender(shown);
  }

  #draw(paint) {
    this.chart.draw((width, height) => {
      const { shapes, at } = paint(width, height);
      this.#at = at;
      return shapes;
    });
  }

  #drawSeries(shown) {
    const { window, name, stat, drawn } = shown;
    const behind = window.release.estimated ? this.released.windows : [];
    const series = { windows: this.history.windows, behind, level: name, stat, keys: drawn.colours, chosen: window };
    this.#draw((width, height) => paintSeries({ ...series, zone: this.zone }, width, height));
    return legend(shown, (changes) => this.choose(changes));
  }

  #drawBars(shown) {
    const { window, level, stat } = shown;
    shown.key = offerKeys(this.#key, this.choices.get("bars"), shown);
    const all = level.bars(stat, shown.key);
    if (!all) {
      this.chart.say(window.withheld ? "This window was withheld." : `This key is ${absence(window, level)}.`);
      return null;
    }
    const first = stat === "histogram" ? 0 : offerPages(this.#first, this.choices.get("first"), all.length);
    const { chosen, paint, numbers } = barsOf(shown, first, this.#pointed.bar);
    this.#pointed.bar = chosen;
    this.#draw(paint);
    return numbers;
  }
}
