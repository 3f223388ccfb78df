// Requests to the service. The token travels in a header, and is kept only for the life of the tab.

const TOKEN = "stream-dp-token";
const PATIENCE = 60_000;
const READERS = 3;
const waiting = [];
let reading = 0;
let skew = 0;
let session = new AbortController();

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Whether a request that failed so is worth making again. */
export const mayPass = (error) => !(error.status < 500) || [408, 429].includes(error.status);

export const mayBeToken = (text) => /^[!-~]+$/.test(text);
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** Null forgets the token. Requests that were made with the earlier one are given up. */
export function useToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
  session.abort();
  session = new AbortController();
}

/** The service's time, which a viewer's clock may be far from. */
export const now = () => Date.now() + skew;

async function request(path, ...signals) {
  const signal = AbortSignal.any([session.signal, ...signals]);
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const reply = await fetch(path, { headers, signal, cache: "no-store" });
  if (!reply.ok) {
    const body = await reply.json().catch(() => ({}));
    throw new Refusal(reply.status, body.error ?? `the service answered with status ${reply.status}`);
  }
  // The header is only good to a second or two.
  const difference = Date.parse(reply.headers.get("Date")) - Date.now();
  skew = Math.abs(difference) > 5000 ? difference : 0;
  return reply;
}

export async function get(path) {
  return (await request(path, AbortSignal.timeout(PATIENCE))).json();
}

/** A browser opens six connections to a host. Slow reads take turns on half, so that the rest still show liveness. */
export async function getInTurn(path) {
  if (reading >= READERS) await new Promise((resolve) => waiting.push(resolve));
  else reading++;
  try {
    return await get(path);
  } finally {
    if (waiting.length > 0) waiting.shift()();
    else reading--;
  }
}

/** One of a stream's routes. A list gives a parameter several values, and null leaves it out. */
export function route(stream, name, query) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value ?? []].flat().map((each) => [key, each]));
  return `v1/streams/${stream}/${name}?${new URLSearchParams(pairs)}`;
}

/** A link cannot carry the token, so the file is fetched first. */
export async function download(path, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await request(path)).blob());
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), PATIENCE);
}
