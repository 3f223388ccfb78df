// Elements are built from text nodes and attributes only, so that a key can never become markup.

// Elements that have listeners. These close over what was shown, so such an element is replaced and never patched.
const listening = new WeakSet();
const nodesOf = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child !== false && child != null && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
      listening.add(element);
    } else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(children));
  return element;
}

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || listening.has(old) || listening.has(fresh)) return old.replaceWith(fresh);
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The security policy refuses a style attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  fill(old, [...fresh.childNodes]);
}

/**
 * Gives the element these children. Lists are flattened, and false and null are left out. What is there already is
 * patched to match, so that selected text stays selected; a caller must not keep hold of the children.
 */
export function fill(element, ...children) {
  const [old, fresh] = [[...element.childNodes], nodesOf(children)];
  fresh.forEach((node, index) => (old[index] ? patch(old[index], node) : element.append(node)));
  for (const node of old.slice(fresh.length)) node.remove();
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const byId = (id) => document.getElementById(id);

/** As `fill`, but the focus moves to the new element that has the same `data-name`. */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.name;
  fill(element, ...children);
  const named = [...element.querySelectorAll("[data-name]")];
  named.find((each) => each.dataset.name === focused)?.focus({ preventScroll: true });
}

/** Gives a list these [value, text] options. Refilling it needlessly would close it under someone who is choosing. */
export function offer(select, options, chosen) {
  const offered = new Map([...select.options].map((option) => [option.value, option.textContent]));
  if (options.length !== offered.size || options.some(([value, text]) => offered.get(value) !== text)) {
    fill(
      select,
      options.map(([value, text]) => html("option", { value }, text)),
    );
  }
  if (select.value !== chosen) select.value = chosen;
}

// The style sheet has this many colours. Further ones are made as they are needed, each far from those before.
export const COLOURS = 6;
const furtherColours = new CSSStyleSheet();
document.adoptedStyleSheets = [furtherColours];

export function colour(index) {
  for (let next = COLOURS + furtherColours.cssRules.length; next <= index; next++) {
    const [hue, dark] = [(25 + 137.5 * (next - COLOURS)) % 360, 0.48 + 0.13 * (Math.floor((next - COLOURS) / 3) % 3)];
    const shades = [dark, dark + 0.14].map((lightness) => `oklch(${lightness} 0.14 ${hue})`);
    furtherColours.insertRule(`.colour-${next} { --colour: light-dark(${shades}); }`);
  }
  return `colour-${index}`;
}

/** Without an index it is blank, and only takes up the room. */
export const swatch = (index) => html("span", { class: `swatch ${index === undefined ? "" : colour(index)}` });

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

  get all() {
    return [...this.#cards.values()];
  }

  /** Puts the cards in this order. One that is in its place is not touched, which would take its focus. */
  arrange(names) {
    names.forEach((name, index) => {
      const [{ element }, there] = [this.#cards.get(name), this.parent.children[index]];
      if (element !== there) there.before(element);
    });
  }

  keepOnly(names) {
    for (const [name, card] of this.#cards) {
      if (names.includes(name)) continue;
      card.element.remove();
      this.#cards.delete(name);
    }
  }
}
