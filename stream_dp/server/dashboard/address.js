// What is shown is kept after the # of the page's address, so that a view can be shared.

const read = () => new URLSearchParams(location.hash.slice(1));

export const get = (name) => read().get(name);
export const all = (name) => read().getAll(name);

/** A list gives a name several values, and null removes it. */
function written(parameters, changes) {
  for (const [name, value] of Object.entries(changes)) {
    const values = [value ?? []].flat();
    if (JSON.stringify(values) === JSON.stringify(parameters.getAll(name))) continue;
    parameters.delete(name);
    for (const each of values) parameters.append(name, each);
  }
  return `#${parameters.toString().replaceAll("%2F", "/").replaceAll("%3A", ":")}`;
}

/** Changes the view in place, so that Back leaves the view and does not undo each keystroke. */
export function set(changes) {
  const changed = written(read(), changes);
  if (changed !== written(read(), {})) history.replaceState(null, "", changed);
}

/** A link may bring a token, which leaves the address at once, so that it is neither shared nor kept in the history. */
export function takeToken() {
  // A token may hold a plus sign, which is no space here.
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (token !== null) set({ token: null });
  return token;
}

export const showsEstimates = () => get("values") !== "released";

/** The address of another view, with the same kind of values. */
export const link = (choices) => written(new URLSearchParams(), { ...choices, values: get("values") });

/** The same interface for a card of the overview, whose choices are not in the address. */
export class Choices {
  values = {};
  get = (name) => this.values[name] ?? null;
  all = (name) => [this.values[name] ?? []].flat();
  set = (changes) => Object.assign(this.values, changes);
}
