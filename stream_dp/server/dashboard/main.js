// Asks the service for news every second. Short requests, unlike a subscription for each stream, cannot use up
// the six connections that a browser allows to one host, and they resume by themselves.

import * as address from "./address.js";
import * as api from "./api.js";
import { BudgetCard } from "./budget.js";
import { Cards, byId } from "./dom.js";
import { PipelineCard } from "./pipeline.js";
import { setUpTheme } from "./theme.js";
import { forgetMetrics, setUpViews, showMetrics } from "./views.js";
import { Zone } from "./zone.js";

const PAUSE = 1000;
// After this long without an answer the page says so, though it goes on waiting.
const SLOW = 4000;
const [budgets, pipelines] = ["budgets", "pipelines"].map((id) => new Cards(byId(id)));
let mayBeAdmin = true;

async function refreshBudgets(streams, statuses) {
  budgets.keepOnly(statuses.map((status) => status.name));
  const zoneOf = (status) => new Zone(streams.find((stream) => stream.budget === status.name)?.timezone);
  await Promise.all(statuses.map((each) => budgets.get(each.name, () => new BudgetCard()).refresh(each, zoneOf(each))));
}

async function refreshPipelines(streams) {
  if (!mayBeAdmin) return;
  try {
    const figures = await api.get("v1/pipeline");
    byId("pipeline").hidden = false;
    pipelines.keepOnly(figures.map((each) => each.stream));
    for (const each of figures) {
      const zone = new Zone(streams.find((stream) => stream.name === each.stream)?.timezone);
      pipelines.get(each.stream, () => new PipelineCard()).refresh(each, zone);
    }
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
  for (const cards of [budgets, pipelines]) cards.keepOnly([]);
  forgetMetrics();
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
  showMetrics(streams, statuses);
  await Promise.all([refreshBudgets(streams, statuses), refreshPipelines(streams)]);
}

const showOutage = (cause) =>
  showState("Reconnecting", `${cause} Trying again; anything shown below may be out of date.`);

async function poll() {
  const watchdog = setTimeout(() => showOutage("The service does not answer."), SLOW);
  try {
    if (!document.hidden) {
      await refresh();
      showState("Live");
    }
  } catch (error) {
    if (error.status === 401 || (error.status === 403 && api.hasToken())) return askForToken(error);
    showOutage(error instanceof api.Refusal ? `The service says: ${error.message}.` : "The service does not answer.");
  } finally {
    clearTimeout(watchdog);
  }
  setTimeout(poll, PAUSE);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  byId("token").value = "";
  if (!api.mayBeToken(token)) {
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
function signInByAddress() {
  const token = address.takeToken();
  if (api.mayBeToken(token ?? "")) api.keepToken(token);
  return token !== null;
}

addEventListener("hashchange", () => signInByAddress() && location.reload());
signInByAddress();
setUpTheme(byId("theme"));
setUpViews();
poll();
