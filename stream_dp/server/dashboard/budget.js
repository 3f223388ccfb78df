// One budget: how much is left, what spent it, and when it runs out.

import * as api from "./api.js";
import { paintBurnDown, portions } from "./burn-down.js";
import { fact, fill, html, swatch, table } from "./dom.js";
import * as format from "./format.js";
import { explainMode, isPrepaid } from "./modes.js";
import { Chart } from "./plot.js";

const RULES = { basic: "Basic", advanced: "Advanced", zcdp: "zCDP", gaussian: "Gaussian" };

/** A metric's stream is named only where several share the budget. */
function nameOf(metric, status) {
  const shared = status.metrics.some((other) => other.stream !== metric.stream);
  return shared ? `${metric.stream}/${metric.metric}` : metric.metric;
}

/** Every metric whose share ends early, as [time, names], earliest first. */
function shortfalls(status) {
  const names = new Map();
  for (const metric of status.metrics.filter((each) => each.ends_early)) {
    const time = Date.parse(metric.projected_end);
    names.set(time, [...(names.get(time) ?? []), nameOf(metric, status)]);
  }
  return [...names].sort((a, b) => a[0] - b[0]);
}

/** Judged by the projection alone: a share that is paid up front leaves little, and yet lasts. */
function verdict(status, now, zone) {
  const end = Date.parse(status.period_end);
  if (end <= now && !status.renew) return ["over", "The period is over", `It ended ${format.relative(end, now)}.`];
  if (!status.ends_early)
    return ["good", "Lasts the whole period", `Every window is paid for until ${zone.moment(end)}.`];
  const [[runsOut, first], ...later] = shortfalls(status);
  const when = `${format.relative(runsOut, now)}${first.length < status.metrics.length ? ` for ${first.join(", ")}` : ""}`;
  const others = later.map(([time, names]) => ` So are those of ${names.join(", ")}, from ${zone.moment(time)}.`);
  const detail = `Windows are withheld from ${zone.moment(runsOut)}, ${format.duration(end - runsOut)} early.${others.join("")}`;
  return runsOut > now ? ["warning", `Runs out ${when}`, detail] : ["bad", `Ran out ${when}`, detail];
}

function headline(status, now, zone) {
  const [tone, title, detail] = verdict(status, now, zone);
  const prepaid = status.metrics.reduce((sum, metric) => sum + (isPrepaid(metric) ? metric.fraction_spent : 0), 0);
  const segments = portions(status).map((each) =>
    html("span", { class: each.colour, style: { width: `${each.spent * 100}%` } }),
  );
  return [
    html("h2", {}, html("small", {}, "Privacy budget"), " ", status.name),
    html(
      "p",
      { class: "left-over" },
      html("strong", {}, format.percent(status.fraction_left)),
      " left",
      prepaid > 0 && html("small", {}, `, after ${format.percent(prepaid)} paid up front`),
    ),
    html("div", { class: "meter", "aria-hidden": "true" }, segments),
    html("p", { class: `verdict ${tone}` }, html("strong", {}, title), " ", html("span", {}, detail)),
  ];
}

function facts(status, now, zone) {
  const { lifetime } = status;
  const end = Date.parse(status.period_end);
  const ending = status.renew ? "Renews" : end > now ? "Period ends" : "Period ended";
  return [
    fact(
      "ε spent",
      `${format.number(status.epsilon_spent)} of ${format.number(status.epsilon)}`,
      `δ = ${format.number(status.delta)}`,
    ),
    fact(ending, status.renew && end <= now ? "next release" : format.relative(end, now), zone.moment(end)),
    fact(
      "Lifetime loss",
      `ε ${format.number(lifetime.epsilon)}`,
      `δ = ${format.number(lifetime.delta)}, ${format.plural(lifetime.periods, "period")}`,
    ),
  ];
}

function spenders(status, zone) {
  const until = (metric) => {
    if (metric.projected_end === null) return "removed";
    const [start, end, periodEnd] = [metric.start, metric.end, status.period_end].map(Date.parse);
    if (metric.ends_early) return html("span", { class: "warning" }, zone.moment(Date.parse(metric.projected_end)));
    if (metric.has_ended) return `ended ${zone.moment(end)}`;
    if (start >= periodEnd) return `starts ${zone.moment(start)}`;
    return end < periodEnd ? `its end, ${zone.moment(end)}` : "period's end";
  };
  const rows = status.metrics.map((metric, index) => [
    [swatch(index), nameOf(metric, status), isPrepaid(metric) && html("span", { class: "tag" }, "up front")],
    html("strong", {}, format.percent(metric.fraction_spent)),
    format.percent(metric.share),
    format.whole(metric.windows_left),
    until(metric),
  ]);
  const others = portions(status).find((each) => !each.metric);
  if (others) {
    const name = [html("span", { class: `swatch ${others.colour}` }), "other streams"];
    rows.push([name, html("strong", {}, format.percent(others.spent)), "", "", ""]);
  }
  const notes = status.metrics
    .filter(isPrepaid)
    .map((metric) =>
      html("p", { class: "note" }, html("strong", {}, nameOf(metric, status)), ": ", explainMode(metric)),
    );
  return [
    html("h3", {}, "What spent it"),
    table(["Metric", "Spent", "Share", "Windows left", "Paid until"], rows),
    notes,
  ];
}

function comparison(status, costs) {
  const most = Math.max(...Object.values(costs));
  const rows = Object.entries(costs).map(([rule, epsilon]) =>
    html(
      "li",
      { class: rule === status.composition && "own" },
      html("span", {}, RULES[rule] ?? rule, rule === status.composition && html("span", { class: "tag" }, "in use")),
      html("span", { class: "track" }, html("span", { style: { width: `${(100 * epsilon) / most}%` } })),
      html("span", {}, `ε ${format.number(epsilon)}`),
    ),
  );
  return [
    html("h3", {}, "The same releases under each composition rule"),
    rows.length
      ? html("ul", { class: "rules" }, rows)
      : html("p", { class: "quiet" }, "Nothing is spent in this period yet."),
  ];
}

export class BudgetCard {
  #seen = "";
  #spending = null;
  #headline = html("div");
  #hint = html("small");
  #facts = html("dl", { class: "facts" });
  #spenders = html("div", { class: "spenders" });
  #comparison = html("div");
  #chart = new Chart({ "aria-label": "Budget left over the period, by metric, with its projection" });

  element = html(
    "article",
    { class: "card budget" },
    html("div", {}, this.#headline, this.#facts),
    html("div", { class: "charted" }, html("h3", {}, "Budget left ", this.#hint), this.#chart.element),
    this.#spenders,
    this.#comparison,
  );

  async refresh(status, zone) {
    const state = JSON.stringify(status);
    const now = api.now();
    fill(this.#headline, headline(status, now, zone));
    fill(this.#facts, facts(status, now, zone));
    const isShared = portions(status).some((each) => !each.metric);
    fill(this.#hint, `dashed: projected${isShared ? ", without what other streams will spend" : ""}`);
    if (state !== this.#seen) {
      fill(this.#spenders, spenders(status, zone));
      this.#spending = await api.get(`v1/budgets/${status.name}/spending`);
      fill(this.#comparison, comparison(status, this.#spending.epsilon_by_rule));
      this.#seen = state;
    }
    this.#chart.draw((width, height) => paintBurnDown(status, this.#spending, now, zone, width, height));
  }
}
