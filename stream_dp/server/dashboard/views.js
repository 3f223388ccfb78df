// The releases part of the page: a card for each metric, or the one metric that the address names.

import * as address from "./address.js";
import { Cards, byId, fill, html } from "./dom.js";
import { MetricView } from "./metric-view.js";
import { MetricCard } from "./metric.js";
import { Zone } from "./zone.js";

const EXPLANATIONS = {
  estimated: "Lines are estimates of the true values, from each key's releases so far. Faint dots are the releases.",
  released: "The noisy values exactly as they were published, with 95% intervals for the noise.",
};
const cards = new Cards(byId("metrics"));
let known = null;

/** A card is made anew when its metric's definition changes. */
export function showMetrics(streams, statuses) {
  known = { streams, statuses };
  const [wanted, accounts] = [address.get("metric"), statuses.flatMap((status) => status.metrics)];
  const all = streams.flatMap((stream) =>
    [...stream.metrics, ...stream.removed].map((metric) => ({
      stream,
      metric,
      name: `${stream.name}/${metric.name}`,
      isRemoved: stream.removed.includes(metric),
    })),
  );
  const shown = all.filter(({ name, isRemoved }) => (wanted === null ? !isRemoved : name === wanted));
  const identity = ({ name, metric, stream, isRemoved }) =>
    JSON.stringify([wanted, name, metric, stream.timezone, isRemoved]);
  cards.keepOnly(shown.map(identity));
  for (const each of shown) {
    const { stream, metric, isRemoved } = each;
    const make = () =>
      new (wanted === null ? MetricCard : MetricView)(stream.name, metric, new Zone(stream.timezone), isRemoved);
    const account = accounts.find((one) => one.stream === stream.name && one.metric === metric.name);
    cards.get(identity(each), make).refresh(stream, account);
  }
  cards.arrange(shown.map(identity));

  const removed = all.filter((each) => each.isRemoved && wanted === null).map(({ name }) => name);
  const links = removed.map((name) => html("a", { href: address.link({ metric: name }) }, name));
  const missing = wanted !== null && shown.length === 0 && `No metric ${wanted} is served here.`;
  fill(
    byId("others"),
    html("p", {}, missing, removed.length > 0 && ["Removed metrics, whose releases are kept: ", links]),
  );
}

export function forgetMetrics() {
  known = null;
  cards.keepOnly([]);
}

function follow() {
  const values = address.showsEstimates() ? "estimated" : "released";
  document.body.classList.toggle("one-metric", address.get("metric") !== null);
  document.title = [address.get("metric"), "stream-dp"].filter(Boolean).join(" · ");
  byId("back").href = address.link({});
  byId("explanation").textContent = EXPLANATIONS[values];
  for (const button of byId("values").children) button.setAttribute("aria-pressed", button.value === values);
  if (known) showMetrics(known.streams, known.statuses);
  for (const card of cards.all) card.render();
}

export function setUpViews() {
  for (const button of byId("values").children) {
    button.addEventListener("click", () => {
      address.set({ values: button.value === "released" ? "released" : null });
      follow();
    });
  }
  addEventListener("hashchange", () => {
    follow();
    scrollTo(0, 0);
  });
  follow();
}
