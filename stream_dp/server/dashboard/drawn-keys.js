// Which keys a chart draws, and in which colours. Both are choices, so that a shared address shows the same picture.

import { COLOURS } from "./dom.js";

/** `key` lists the ticked keys, `keys=none` says that none is, and each `colour` is a number, a colon and a key. */
export class DrawnKeys {
  // From each drawn key to its colour.
  colours = new Map();
  // Whether the keys were chosen, and are not just the largest.
  areTicked = false;

  constructor(choices) {
    this.choices = choices;
  }

  /** Ticked keys are drawn whatever the filter. Without any, the largest that match are. Each keeps its colour. */
  update(known, matching) {
    const ticked = [...new Set(this.choices.all("key"))].filter((key) => known.includes(key));
    this.areTicked = ticked.length > 0 || this.choices.get("keys") === "none";
    const keys = this.areTicked ? ticked : matching.slice(0, COLOURS);
    const kept = new Map();
    for (const text of this.choices.all("colour")) {
      const [, number, key] = /^(\d{1,3}):(.*)$/s.exec(text) ?? [];
      if (keys.includes(key) && ![...kept.values()].includes(Number(number))) kept.set(key, Number(number));
    }
    const free = [...keys.keys()].filter((index) => ![...kept.values()].includes(index));
    this.colours = new Map(keys.map((key) => [key, kept.get(key) ?? free.shift()]));
    this.choices.set({ colour: known.length > 1 ? [...this.colours].map(([key, index]) => `${index}:${key}`) : null });
  }

  /** The choices that draw this key too, or no longer. */
  ticking(key, isTicked) {
    const others = (this.areTicked ? this.choices.all("key") : [...this.colours.keys()]).filter((each) => each !== key);
    const keys = isTicked ? [...others, key] : others;
    return { key: keys, keys: keys.length > 0 ? null : "none" };
  }
}

/** The choices that draw the largest keys again. */
export const UNTICKED = { key: null, keys: null };
