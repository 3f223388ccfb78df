// What all charts have in common: scales, axes, and drawing at the size of the page.

import { fill, html, svg } from "./dom.js";
import * as format from "./format.js";
import { clock, day, month } from "./zone.js";

const MARGIN = { left: 46, right: 14, top: 18, bottom: 24 };
const TITLE = 14;
const SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
const TIME_STEPS = [...SECONDS.map((each) => each * 1000), ...[1, 2, 7, 14].map((each) => each * format.DAY)];

function multiples(low, high, step) {
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step + 0);
}

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
}

/** An axis has a range, and gives about `count` ticks as [value, label]. It may be given a `title`. */
export function numberAxis(low, high, label = format.compact) {
  if (!(high > low)) [low, high] = [low, low + (Math.abs(low) || 1)];
  return {
    low,
    high,
    ticks: (count) => multiples(low, high, roundStep((high - low) / count)).map((v) => [v, label(v)]),
  };
}

/** Ticks fall on round times of the zone's clock and calendar. */
export function timeAxis(start, end, zone) {
  const [low, high] = [zone.wall(start), zone.wall(end)];
  function wallTicks(count) {
    const step = TIME_STEPS.find((each) => each >= (end - start) / count);
    const label = (wall) => (wall % format.DAY === 0 ? day(wall) : clock(wall, step < 60_000));
    if (step) return multiples(low, high, step).map((wall) => [wall, label(wall)]);
    const months = (wall) => new Date(wall).getUTCFullYear() * 12 + new Date(wall).getUTCMonth();
    const rough = (months(high) - months(low)) / count;
    const stride = [1, 2, 3, 6].find((each) => each >= rough) ?? 12 * Math.ceil(rough / 12);
    const starts = multiples(months(low), months(high), stride).map((n) => Date.UTC(Math.floor(n / 12), n % 12));
    return starts.filter((wall) => wall >= low).map((wall) => [wall, month(wall)]);
  }
  return {
    low: start,
    high: end,
    ticks: (count) => wallTicks(count).map(([wall, text]) => [zone.instant(wall), text]),
  };
}

/** The drawing area of a chart: `x` and `y` give pixels, and `axes` are its grid and labels. */
export function frame(width, height, across, up) {
  const [left, right] = [MARGIN.left + (up.title ? TITLE : 0), width - MARGIN.right];
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom - (across.title ? TITLE : 0)];
  const title = (text, place) => text && svg("text", { class: "axis-title", "text-anchor": "middle", ...place }, text);
  const part = (axis, value) => Math.min(Math.max((value - axis.low) / (axis.high - axis.low), 0), 1);
  const x = (value) => left + part(across, value) * (right - left);
  const y = (value) => bottom - part(up, value) * (bottom - top);
  const axes = [
    up
      .ticks(5)
      .map(([value, text]) => [
        svg("line", { class: value === 0 ? "baseline" : "gridline", x1: left, x2: right, y1: y(value), y2: y(value) }),
        svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, text),
      ]),
    across.ticks(Math.max((right - left) / 85, 2)).map(([value, text]) => {
      const anchor = x(value) > width - 30 ? "end" : "middle";
      return svg("text", { x: x(value), y: bottom + 18, "text-anchor": anchor }, text);
    }),
    title(across.title, { x: (left + right) / 2, y: height - 4 }),
    title(up.title, { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }),
  ];
  /** An upright line, labelled above the chart. */
  const marker = (value, kind, text) => {
    const anchor = x(value) > right - 24 ? "end" : "middle";
    const label = text && svg("text", { x: x(value), y: top - 6, "text-anchor": anchor }, text);
    return svg(
      "g",
      { class: `marker ${kind}` },
      svg("line", { x1: x(value), x2: x(value), y1: top, y2: bottom }),
      label,
    );
  };
  const column = (from, to, kind) =>
    svg("rect", { class: kind, x: x(from), width: Math.max(x(to) - x(from), 1), y: top, height: bottom - top });
  const points = (pairs) => pairs.map(([a, b]) => `${x(a).toFixed(1)},${y(b).toFixed(1)}`).join(" ");
  return { x, y, left, right, top, bottom, axes, marker, column, points };
}

export class Chart {
  #paint = null;

  constructor(attributes) {
    this.picture = svg("svg", { "aria-hidden": "true" });
    this.message = html("p", { class: "empty" });
    this.element = html("div", { class: "chart", role: "group", ...attributes }, this.picture, this.message);
    new ResizeObserver(() => this.#redraw()).observe(this.element);
  }

  /** `paint` takes a width and a height, and returns shapes. It is called again when those change. */
  draw(paint) {
    this.#paint = paint;
    fill(this.message);
    this.#redraw();
  }

  say(text) {
    this.#paint = null;
    fill(this.message, text);
    fill(this.picture);
  }

  #redraw() {
    const { clientWidth, clientHeight } = this.element;
    if (this.#paint && clientWidth) fill(this.picture, this.#paint(clientWidth, clientHeight));
  }
}
