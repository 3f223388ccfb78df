// Some windows of a metric, as released or as estimated, kept up to date.

import * as api from "./api.js";
import { folded, matching } from "./keys.js";
import { Window } from "./release.js";

const MAX_VALUES = 2_000_000;
// Keys are ranked on several windows, so that noise does not swap them at each release.
const RANKED_ON = 5;

export class History {
  windows = [];
  // Whether there are older windows in the range than these.
  earlier = false;
  loaded = false;
  fault = "";
  #sequence = 0;
  #latest = -1;
  #loading = false;
  #ranked = new Map();

  /** `query` has the metric, and may have `from`, `to`, `limit` and `estimates`. */
  constructor(stream, query) {
    this.stream = stream;
    this.query = { limit: 120, ...query };
  }

  /** Fetches what is new, given the stream's latest sequence number. Returns whether anything changed. */
  async update(latest) {
    if (this.#loading || latest === this.#latest) return false;
    this.#loading = true;
    try {
      // Numbers only fall when another ledger is behind the same address, as when the demo is started again.
      let fresh = latest < this.#latest ? null : await this.#fetch(this.#sequence);
      // A window that was filled in late changes the estimates after it.
      if (!fresh || fresh[0]?.end < this.windows.at(-1)?.end) {
        fresh = await this.#fetch(0);
        [this.windows, this.#sequence] = [[], 0];
      }
      this.#add(fresh);
      [this.#latest, this.loaded, this.fault] = [latest, true, ""];
    } catch (error) {
      this.fault = error instanceof api.Refusal ? error.message : "the service did not answer";
      // A request that is wrong stays wrong.
      if (error.status === 422) this.#latest = latest;
    } finally {
      this.#loading = false;
    }
    return true;
  }

  async #fetch(after) {
    const reply = await api.getInTurn(api.route(this.stream, "recent", { ...this.query, after }));
    this.earlier = reply.earlier || (after > 0 && this.earlier);
    return reply.releases.map((release) => new Window(release));
  }

  #add(fresh) {
    for (const window of fresh) this.#sequence = Math.max(this.#sequence, window.release.sequence);
    const all = [...this.windows, ...fresh];
    let size = all.reduce((sum, window) => sum + window.size, 0);
    while (all.length > this.query.limit || (all.length > 1 && size > MAX_VALUES)) {
      size -= all.shift().size;
      this.earlier = true;
    }
    this.windows = all;
    if (fresh.length > 0) this.#ranked.clear();
  }

  at(end) {
    return this.windows.find((window) => window.end === end);
  }

  /**
   * A level's keys that match the text: every key that any window shows which counts the same as `like`. Those that
   * were large lately come first.
   */
  matching(name, like, text = "") {
    const which = JSON.stringify([name, like.meaning]);
    if (!this.#ranked.has(which)) {
      const sizes = new Map();
      const alike = this.windows.filter((each) => !each.withheld && each.meaning === like.meaning);
      alike.reverse().forEach((window, age) => {
        const weights = window.level(name).weights();
        for (const [key, row] of window.level(name).rows) {
          if (age < RANKED_ON) sizes.set(key, (sizes.get(key) ?? 0) + weights[row]);
          else if (!sizes.has(key)) sizes.set(key, -Number.MAX_VALUE);
        }
      });
      const keys = [...sizes].sort((a, b) => b[1] - a[1]);
      this.#ranked.set(
        which,
        keys.map(([key]) => [key, folded(key)]),
      );
    }
    return matching(this.#ranked.get(which), text);
  }
}
