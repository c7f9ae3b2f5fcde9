// Calls of the admin API. Their types are those of the Go package client.

import { refused, signing, unreachable } from "./session.js";
import { hex, sha256 } from "./sha256.js";
import { sign, target } from "./sigv4.js";

const cut = (signal) => (signal?.aborted ? signal.reason : unreachable());

async function open(method, name, input, signal) {
  const path = "/_tarn/v1/" + name;
  const body = input && JSON.stringify(input);
  const headers = sign(...signing(), { method, path, payload: hex(sha256(body ?? "")) });
  const reply = await fetch(target(path), { method, headers, body, signal }).catch(() => Promise.reject(cut(signal)));
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  throw refused(error?.code ?? "UnexpectedReply", error?.message ?? `The server answered with status ${reply.status}.`, reply.status);
}

export async function call(method, name, input, signal) {
  const text = await (await open(method, name, input, signal)).text();
  return text ? JSON.parse(text) : undefined;
}

export const get = (name, signal) => call("GET", name, undefined, signal);

// stream makes a call that answers line by line, and returns its result.
export async function stream(method, name, input, { signal, onItem, onProgress }) {
  const reply = await open(method, name, input, signal);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw cut(signal);
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const frame of lines.map((line) => JSON.parse(line))) {
      if (frame.error) throw refused(frame.error.code, frame.error.message);
      if ("result" in frame) return frame.result;
      if (frame.progress) onProgress?.(frame.progress);
      if (frame.item) onItem?.(frame.item);
    }
  }
}

// traffic returns this node's totals of bytes for S3 clients and the console's own transfers.
export async function traffic(signal) {
  const text = await (await fetch("/_tarn/metrics", { signal })).text();
  const total = (name) =>
    [...text.matchAll(new RegExp(`^${name}\\{.*api="(?:s3|console)".*\\} (\\S+)$`, "gm"))].reduce((sum, m) => sum + Number(m[1]), 0);
  return { received: total("tarn_http_received_bytes_total"), sent: total("tarn_http_sent_bytes_total") };
}
