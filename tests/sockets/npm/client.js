// Uses Cloudflare's own client against the server at argv[2], and prints what it saw.

import { AgentClient } from "agents/client";
import WebSocket from "ws";

function open(agent, name) {
  const seen = { states: [], errors: [], opened: 0 };
  const client = new AgentClient({
    host: process.argv[2],
    agent,
    name,
    WebSocket,
    connectionTimeout: 30_000,
    onIdentity: (...identity) => (seen.identity = identity),
    onStateUpdate: (state, source) => seen.states.push([state, source]),
    onStateUpdateError: (error) => seen.errors.push(error),
    onConnectionError: (error) => (seen.refusal = error.code),
  });
  client.addEventListener("open", () => seen.opened++);
  return { client, seen };
}

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 10));
}

const writer = open("LiveRoom", "berlin");
const other = open("LiveRoom", "berlin");
const locked = open("LiveRoom", "locked");
const refused = open("LiveClosed", "default");
await Promise.all([writer, other, locked].map(({ client }) => client.ready));

writer.client.setState({ count: 1 });
const sum = await writer.client.call("aadd", [2, 3]);
await until(() => other.seen.states.length === 3);

locked.client.setState({ count: 9 });
await until(() => locked.seen.states.length === 3);

const chunks = [];
const length = await writer.client.call("letters", ["abc"], { onChunk: (c) => chunks.push(c) });
const error = await writer.client.call("fail", ["politely"]).catch((error) => error.message);

await until(() => refused.seen.refusal);
refused.seen.retries = refused.client.shouldReconnect;

const seen = { writer: writer.seen, other: other.seen, locked: locked.seen, refused: refused.seen };
console.log(JSON.stringify({ ...seen, sum, chunks, length, error }));
// The refused client is left alone: if it were still retrying, this process would never end.
for (const { client } of [writer, other, locked]) client.close();
