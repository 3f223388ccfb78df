// Elements are built from text nodes and attributes only, so that a key can never become markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

/** Replaces the children. Lists are flattened, and false and null are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const COLOURS = 6;
export const colour = (index) => `colour-${index % COLOURS}`;
export const swatch = (index) => html("span", { class: `swatch ${colour(index)}` });

/** Each row's first cell is its heading. */
export function table(header, rows) {
  const line = ([first, ...rest]) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, first),
      rest.map((cell) => html("td", {}, cell)),
    );
  const head = html(
    "thead",
    {},
    html(
      "tr",
      {},
      header.map((name) => html("th", { scope: "col" }, name)),
    ),
  );
  return html("table", {}, head, html("tbody", {}, rows.map(line)));
}

export function fact(name, value, note) {
  return html("div", {}, html("dt", {}, name), html("dd", {}, html("strong", {}, value), html("small", {}, note)));
}

/** Keeps one card for each name, so that a card's focus and choices outlive each refresh. */
export class Cards {
  #cards = new Map();

  constructor(parent) {
    this.parent = parent;
  }

  get(name, make) {
    if (!this.#cards.has(name)) {
      this.#cards.set(name, make());
      this.parent.append(this.#cards.get(name).element);
    }
    return this.#cards.get(name);
  }

  keepOnly(names) {
    for (const [name, card] of this.#cards) {
      if (names.includes(name)) continue;
      card.element.remove();
      this.#cards.delete(name);
    }
  }
}
