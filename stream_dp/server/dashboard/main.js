// Asks the service for news every second. Short requests, unlike a subscription for each stream, cannot use up
// the six connections that a browser allows to one host, and they resume by themselves.

import * as api from "./api.js";
import { BudgetCard } from "./budget.js";
import { Cards } from "./dom.js";
import { MetricCard } from "./metric.js";
import { PipelineCard } from "./pipeline.js";
import { setUpTheme } from "./theme.js";

const PAUSE = 1000;
const byId = (id) => document.getElementById(id);
const [budgets, metrics, pipelines] = ["budgets", "metrics", "pipelines"].map((id) => new Cards(byId(id)));
let mayBeAdmin = true;

async function refreshBudgets(statuses) {
  budgets.keepOnly(statuses.map((status) => status.name));
  await Promise.all(statuses.map((status) => budgets.get(status.name, () => new BudgetCard()).refresh(status)));
}

async function refreshMetrics(streams, statuses) {
  const accounts = statuses.flatMap((status) => status.metrics);
  const served = streams.flatMap((stream) => stream.metrics.map((metric) => [stream, metric]));
  const nameOf = ([stream, metric]) => `${stream.name}/${metric.name}`;
  metrics.keepOnly(served.map(nameOf));
  const refreshes = served.map(([stream, metric]) => {
    const account = accounts.find((each) => each.stream === stream.name && each.metric === metric.name);
    return metrics.get(nameOf([stream, metric]), () => new MetricCard(stream.name, metric)).refresh(stream, account);
  });
  await Promise.all(refreshes);
}

async function refreshPipelines() {
  if (!mayBeAdmin) return;
  try {
    const figures = await api.get("v1/pipeline");
    byId("pipeline").hidden = false;
    pipelines.keepOnly(figures.map((each) => each.stream));
    for (const each of figures) pipelines.get(each.stream, () => new PipelineCard()).refresh(each);
  } catch (error) {
    if (error.status !== 403) throw error;
    mayBeAdmin = false;
  }
}

function showState(state, fault = "") {
  // Screen readers announce every write to these, even of the same text.
  if (byId("connection").textContent !== state) byId("connection").textContent = state;
  if (byId("fault").textContent !== fault) byId("fault").textContent = fault;
  byId("connection").dataset.state = state;
  byId("fault").hidden = !fault;
  byId("content").classList.toggle("stale", Boolean(fault));
}

function askForToken(error) {
  const reason =
    error.status === 403 ? "This token may not read. Use a read or admin token." : "This token is not valid.";
  byId("refusal").textContent = api.hasToken() ? reason : "";
  api.forgetToken();
  for (const cards of [budgets, metrics, pipelines]) cards.keepOnly([]);
  for (const id of ["content", "pipeline", "sign-out"]) byId(id).hidden = true;
  mayBeAdmin = true;
  showState("Signed out");
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function refresh() {
  const [streams, statuses] = await Promise.all([api.get("v1/streams"), api.get("v1/budgets")]);
  byId("content").hidden = false;
  byId("sign-out").hidden = !api.hasToken();
  await Promise.all([refreshBudgets(statuses), refreshMetrics(streams, statuses), refreshPipelines()]);
}

async function poll() {
  try {
    if (!document.hidden) {
      await refresh();
      showState("Live");
    }
  } catch (error) {
    if (error.status === 401 || (error.status === 403 && api.hasToken())) return askForToken(error);
    const cause = error instanceof api.Refusal ? `The service says: ${error.message}.` : "The service does not answer.";
    showState("Reconnecting", `${cause} Trying again; anything shown below may be out of date.`);
  }
  setTimeout(poll, PAUSE);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  byId("token").value = "";
  if (!/^[!-~]+$/.test(token)) {
    byId("refusal").textContent = "This has characters that no token has. Copy it again.";
    return;
  }
  api.keepToken(token);
  byId("sign-in").hidden = true;
  poll();
});
byId("sign-out").addEventListener("click", () => {
  api.forgetToken();
  location.reload();
});
setUpTheme(byId("theme"));
poll();
