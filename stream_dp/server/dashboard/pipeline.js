// One stream's exact figures: rows as they arrive, the shards, and the lease.

import { colour, fact, fill, html, svg, table } from "./dom.js";
import * as format from "./format.js";
import { Chart, frame, numberAxis, timeAxis } from "./plot.js";

const SAMPLES = 120;
// Senders send in batches, so a rate is taken over several looks.
const SMOOTHING = 5;
const CAUSES = {
  "accepted:": "Accepted",
  "accepted:partly_late": "Accepted, but late for some metric",
  "accepted:partly_overload": "Accepted, but lost to overload for some metric",
  "late:": "Late",
  "late:overload": "In time, but lost to overload",
  "skipped:no_user": "Skipped: no user",
  "skipped:no_time": "Skipped: no time",
  "skipped:out_of_range": "Skipped: outside the period",
  "rejected:unreadable": "Rejected: unreadable",
  "rejected:ahead": "Rejected: too far in the future",
};

const REASONS = {
  window: "late or outside its dates",
  where: "fail the filter",
  value: "have no value",
  key: "have no listed key",
};

function leftOut(counts, misses) {
  const reasons = Object.entries(counts).filter(([, count]) => count);
  if (!reasons.length) return html("span", { class: "quiet" }, "none");
  return reasons.map(([reason, count]) => {
    const miss = misses[reason];
    const text = `${format.whole(count)} ${REASONS[reason]}${miss ? ` (“${miss.seen}” for “${miss.listed}”)` : ""}`;
    return html("div", { class: miss && "warning" }, text);
  });
}

function used({ used: count, filter, matches_nothing: matchesNothing }) {
  if (!matchesNothing) return format.whole(count);
  return html("div", { class: "bad" }, filter ? `0: no row has passed ${filter}` : "0: no row passed the filter");
}

/** A line for each revision of each metric. */
function metricRows(figures) {
  return Object.entries(figures.revisions).flatMap(([name, revisions]) =>
    revisions.map((own) => [
      revisions.length > 1 ? `${name}, revision ${own.revision}` : name,
      used(own),
      leftOut(own.left_out, figures.metrics[name].near_misses),
    ]),
  );
}

function faultTables({ rejected, refused }) {
  const count = (number) => html("strong", { class: "warning" }, format.whole(number));
  const rows = rejected.map((each) => [each.field ?? "whole row", count(each.count), each.cause]);
  const requests = refused.map((each) => [
    `Status ${each.status}`,
    count(each.count),
    each.latest_cause ?? html("span", { class: "quiet" }, "none in the last hour"),
  ]);
  return [
    requests.length ? table(["Refused requests", "Count", "Latest cause"], requests) : [],
    rows.length ? table(["Rejected for", "Rows", "Cause"], rows) : [],
  ].flat();
}

function paintRate(rates, zone, width, height) {
  const [first, last] = [rates[0][0], rates.at(-1)[0]];
  const up = numberAxis(0, Math.max(...rates.map(([, rate]) => rate)) * 1.1);
  const plot = frame(width, height, timeAxis(Math.min(first, last - 30_000), last, zone), up);
  const area = svg("polygon", { class: "band", points: plot.points([[first, 0], ...rates, [last, 0]]) });
  return [
    plot.axes,
    svg("g", { class: colour(0) }, area, svg("polyline", { class: "line", points: plot.points(rates) })),
  ];
}

function facts(figures, rate) {
  const lag = figures.shards.map((shard) => shard.lag);
  const overdue = Math.max(0, ...Object.values(figures.overdue));
  const [holder, ...details] = figures.lease?.split(", ") ?? [
    html("span", { class: "bad" }, "nobody"),
    "no window can close",
  ];
  return [
    fact(
      "Ingest rate",
      rate === undefined ? "…" : `${format.number(rate)} rows/s`,
      `${format.bytes(figures.log_bytes)} in the log`,
    ),
    fact(
      "Shard lag",
      lag.length ? format.bytes(Math.max(...lag)) : "unknown",
      `worst of ${format.plural(lag.length, "shard")}`,
    ),
    fact(
      "Releases",
      overdue < 10 ? "on time" : html("span", { class: "warning" }, `${format.duration(overdue * 1000)} late`),
      "",
    ),
    fact("Lease", holder, details[0]),
  ];
}

export class PipelineCard {
  #looks = [];
  #rates = [];
  #summary = html("div");
  #rows = html("div");
  #details = html("div", { style: { gridColumn: "1 / -1", display: "grid", gap: "12px" } });
  #chart = new Chart({ "aria-label": "Rows received each second" });

  element = html(
    "article",
    { class: "card pipeline" },
    html("div", { class: "charted" }, this.#summary, this.#chart.element),
    this.#rows,
    this.#details,
  );

  refresh(figures, zone) {
    const total = figures.rows.reduce((sum, rows) => sum + rows.count, 0);
    const [earlier] = this.#looks;
    if (earlier && figures.time > earlier.time) {
      const rate = Math.max(total - earlier.total, 0) / (figures.time - earlier.time);
      this.#rates = [...this.#rates, [figures.time * 1000, rate]].slice(-SAMPLES);
    }
    this.#looks = [...this.#looks, { time: figures.time, total }].slice(-SMOOTHING);

    fill(
      this.#summary,
      html("h3", {}, figures.stream),
      html("dl", { class: "facts" }, facts(figures, this.#rates.at(-1)?.[1])),
    );
    const rows = figures.rows.map(({ fate, cause, count }) => [
      CAUSES[`${fate}:${cause}`] ?? `${fate}: ${cause}`,
      html(count ? "strong" : "span", { class: !count && "quiet" }, format.whole(count)),
      html("span", { class: "quiet" }, format.percent(count / (total || 1))),
    ]);
    const neverSeen = Object.entries(figures.fields_never_seen).map(([field, advice]) =>
      html("p", { class: "warning" }, `No row has had the field “${field}”${advice ? `: ${advice}` : "."}`),
    );
    fill(this.#rows, table(["Rows so far", "Count", "Of all"], rows));
    fill(this.#details, table(["Metric", "Used", "Left out"], metricRows(figures)), faultTables(figures), neverSeen);
    if (this.#rates.length > 1) this.#chart.draw((width, height) => paintRate(this.#rates, zone, width, height));
    else this.#chart.say("Measuring the rate");
  }
}
