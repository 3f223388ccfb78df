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
// A token that is refused the pipeline is tried again after this long, in case it has become an admin's.
const ADMIN_PAUSE = 30_000;
let refusedAt = -Infinity;
// Each change of token begins a round of polling, and ends the one before.
let round = 0;

async function refreshBudgets(streams, statuses) {
  budgets.keepOnly(statuses.map((status) => status.name));
  const zoneOf = (status) => new Zone(streams.find((stream) => stream.budget === status.name)?.timezone);
  await Promise.all(statuses.map((each) => budgets.get(each.name, () => new BudgetCard()).refresh(each, zoneOf(each))));
}

async function refreshPipelines(streams) {
  if (performance.now() - refusedAt < ADMIN_PAUSE) return;
  try {
    const figures = await api.get("v1/pipeline");
    byId("pipeline").hidden = false;
    pipelines.keepOnly(figures.map((each) => each.stream));
    for (const each of figures) {
      const zone = new Zone(streams.find((stream) => stream.name === each.stream)?.timezone);
      pipelines.get(each.stream, () => new PipelineCard()).refresh(each, zone);
    }
  } catch (error) {
    if (![401, 403].includes(error.status)) throw error;
    refusedAt = performance.now();
    byId("pipeline").hidden = true;
    pipelines.keepOnly([]);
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

/** Takes all that the earlier token showed off the page, without waiting for the service. */
function changeToken(token) {
  round++;
  api.useToken(token);
  for (const cards of [budgets, pipelines]) cards.keepOnly([]);
  forgetMetrics();
  for (const id of ["content", "pipeline"]) byId(id).hidden = true;
  refusedAt = -Infinity;
  byId("sign-out").hidden = token === null;
  byId("sign-in").hidden = token !== null;
  showState(token === null ? "Signed out" : "Connecting");
}

function askForToken(reason = "") {
  changeToken(null);
  byId("refusal").textContent = reason;
  byId("token").focus();
}

function signIn(token) {
  if (!api.mayBeToken(token)) return askForToken("This has characters that no token has. Copy it again.");
  changeToken(token);
  poll(round);
}

async function refresh() {
  const [streams, statuses] = await Promise.all([api.get("v1/streams"), api.get("v1/budgets")]);
  byId("content").hidden = false;
  showMetrics(streams, statuses);
  await Promise.all([refreshBudgets(streams, statuses), refreshPipelines(streams)]);
}

const showOutage = (cause) =>
  showState("Reconnecting", `${cause} Trying again; anything shown below may be out of date.`);

async function poll(own) {
  if (own !== round) return;
  const watchdog = setTimeout(() => own === round && showOutage("The service does not answer."), SLOW);
  try {
    if (!document.hidden) {
      await refresh();
      if (own === round) showState("Live");
    }
  } catch (error) {
    if (own !== round) return;
    if (error.status === 401) return askForToken(api.hasToken() ? "This token is not valid." : "");
    if (error.status === 403 && api.hasToken())
      return askForToken("This token may not read. Use a read or admin token.");
    showOutage(error instanceof api.Refusal ? `The service says: ${error.message}.` : "The service does not answer.");
  } finally {
    clearTimeout(watchdog);
  }
  setTimeout(poll, PAUSE, own);
}

/** A service without read tokens has something to show to a visitor who has signed out. */
async function signOut() {
  askForToken();
  const own = round;
  const streams = await api.get("v1/streams").catch(() => null);
  if (!streams || own !== round) return;
  byId("sign-in").hidden = true;
  poll(round);
}

function signInByAddress() {
  const token = address.takeToken();
  if (token !== null) signIn(token);
  return token !== null;
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("token").value.trim());
  byId("token").value = "";
});
byId("sign-out").addEventListener("click", signOut);
byId("sign-out").hidden = !api.hasToken();
addEventListener("hashchange", signInByAddress);
setUpTheme(byId("theme"));
if (!signInByAddress()) poll(round);
setUpViews();
