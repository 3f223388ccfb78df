// An app that uses a vendor's Node client: app.js VENDOR HOST KEY. It prints what the client complains of.
import assert from "node:assert";
import { Analytics } from "@segment/analytics-node";
import { PostHog } from "posthog-node";

const [vendor, host, key] = process.argv.slice(2);
assert(host.startsWith("http://127.0.0.1:"));
const users = ["ann", "bob", "eve"];

if (vendor === "segment") {
  const client = new Analytics({ writeKey: key, host }).on("error", (error) => console.log(error.reason));
  client.identify({ userId: "ann", traits: { plan: "paid" } });
  for (const userId of users) client.track({ userId, event: "buy", properties: { region: "eu" } });
  await client.closeAndFlush({ timeout: 120_000 });
} else {
  const client = new PostHog(key, { host });
  client.on("error", console.log);
  assert.deepEqual(await client.getAllFlags("ann"), {});
  client.identify({ distinctId: "ann", properties: { plan: "paid" } });
  for (const distinctId of users) client.capture({ distinctId, event: "buy", properties: { region: "eu" } });
  await client.shutdown(120_000);
}
