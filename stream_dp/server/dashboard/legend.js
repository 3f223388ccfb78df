// Under a chart of lines: the numbers of the drawn keys, and the way to those that changed but are not drawn.

import { html, swatch, table } from "./dom.js";
import { UNTICKED } from "./drawn-keys.js";
import * as format from "./format.js";
import { cells, changeTag, keyLabel, remark } from "./readout.js";

const MOST_OFFERED = 6;

export function legend({ window, level, stat, fields, known, matching, drawn }, choose) {
  const row = ([key, index]) => [
    [swatch(index), keyLabel(key, fields)],
    ...cells(level.number(stat, key), window, level),
  ];
  const button = (name, changes, ...content) =>
    html("button", { type: "button", "data-name": name, onclick: () => choose(changes) }, content);
  const changed = level.changed(stat).filter((key) => !drawn.colours.has(key));
  const isMatch = new Set(changed.length > MOST_OFFERED ? matching : changed);
  const offers = changed
    .filter((key) => isMatch.has(key))
    .slice(0, MOST_OFFERED)
    .map((key) =>
      button(`draw ${key}`, drawn.ticking(key, true), keyLabel(key, fields), changeTag(level.change(stat, key))),
    );
  const total = drawn.areTicked ? known.length : matching.length;
  return html(
    "div",
    { class: "legend" },
    table([fields.join(" · "), stat, "95% interval"], [...drawn.colours].map(row)),
    (drawn.areTicked || total > drawn.colours.size) &&
      remark([
        `Showing ${drawn.colours.size} of ${format.plural(total, "key")}. `,
        drawn.areTicked && button("largest", UNTICKED, "Draw the largest"),
      ]),
    changed.length > 0 &&
      html(
        "p",
        { class: "changed" },
        html("strong", { class: "warning" }, `${format.whole(changed.length)} of the others changed. Draw:`),
        offers,
      ),
  );
}
