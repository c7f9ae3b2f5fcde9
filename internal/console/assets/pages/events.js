// Events as they are committed.

import { stream } from "../api/admin.js";
import { me, now } from "../api/session.js";
import { show } from "../ui/dialog.js";
import { fill, h, patch } from "../ui/dom.js";
import { input, select, valuesOf } from "../ui/form.js";
import { bytes, count, dateTime, plural, visible } from "../ui/format.js";
import { badge, button, card, empty, failure, heading, href, notice, table } from "../ui/parts.js";
import { bucketNames } from "./buckets.js";

const maxRows = 200;
const starts = [["now", "Now"], ["600", "10 minutes ago"], ["3600", "An hour ago"], ["start", "The oldest kept"]];
const toneOf = (name) => (name.startsWith("ObjectCreated") ? "good" : /Removed|Expiration/.test(name) ? "bad" : "plain");

const columns = [
  { title: "Time", kind: "tight extra", cell: (r) => dateTime(r.eventTime) },
  { title: "Event", kind: "tight", cell: (r) => badge(r.eventName.replace(/^Object(Created|Removed):/, "").replace("CompleteMultipartUpload", "Put in parts"), toneOf(r.eventName)) },
  { title: "Object", kind: "name", cell: (r) =>
    h("button.entry", { type: "button", onclick: () => show(r.eventName, h("pre.preview.tall", { tabindex: 0 }, JSON.stringify(r, null, 2))) },
      h("span", h("span.muted", r.s3.bucket.name + "/"), visible(r.tarn.rawKey ?? ""))) },
  { title: "Size", kind: "number extra", cell: (r) => r.s3.object.size !== undefined && bytes(r.s3.object.size) },
  { title: "Written at", kind: "tight extra", cell: (r) => r.tarn.origin },
];

// follow watches until the signal aborts or the server refuses, and after a cut goes on where it was.
async function follow(options, signal, { onEvent, onCut }) {
  const onItem = (events) => events.forEach((event) => {
    options.from = event.token;
    onEvent(event);
  });
  for (;;) {
    try {
      await stream("POST", "watch", options, { signal, onItem });
    } catch (error) {
      if (signal.aborted) return;
      if (error.status < 500 && !["Unreachable", "ServiceUnavailable"].includes(error.code)) throw error;
    }
    onCut();
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}

function feed(options, signal) {
  const state = h("span", { role: "status" }), tally = h("span.muted"), problems = h("div.padded.outcome"), rows = h("div");
  let records = [], seen = 0, frozen = false, timer;
  const draw = () => {
    timer = undefined;
    tally.textContent = plural(seen, "event") + (seen > maxRows ? `, of which the last ${count(maxRows)} are shown` : "");
    // Groups are read side by side, so events arrive in order only within a bucket.
    const newestFirst = records.toSorted((a, b) => a.eventTime.localeCompare(b.eventTime)).reverse();
    if (!frozen) patch(rows, seen > 0 ? table("Events", columns, newestFirst) : empty("events", "Waiting for events", "Each write and delete shows here as soon as it is committed."));
  };
  const freeze = button("Pause", () => {
    frozen = !frozen;
    freeze.textContent = frozen ? "Resume" : "Pause";
    draw();
  }, { look: "small" });

  function onEvent({ message, gap }) {
    if (state.textContent !== "live") fill(state, badge("live", "good"));
    if (gap) fill(problems, notice("warn", `Changes ${gap.from} to ${gap.to} of ${gap.group} are no longer kept, and were skipped.`));
    if (!message) return;
    records = [...records.slice(1 - maxRows), ...message.Records];
    seen++;
    timer ??= setTimeout(draw, 100);
  }

  fill(state, badge("connecting"));
  draw();
  follow(options, signal, { onEvent, onCut: () => fill(state, badge("reconnecting", "warn")) }).catch((error) => {
    fill(state, badge("stopped", "bad"));
    fill(problems, failure(error));
    if (seen === 0) fill(rows);
  });
  return h("section.card.flush", h("div.toolbar", h("div.actions", state, tally), freeze), problems, rows);
}

export async function eventsPage({ bucket, prefix, from = "now" }, signal) {
  const names = [...new Set([...(await bucketNames(signal)), bucket].filter(Boolean))];
  const title = heading("Events", "What the journal records, as it happens.");
  if (!me.root && names.length === 0) return [title, card("", empty("events", "Nothing to watch", "This key has no bucket yet."))];
  bucket ??= me.root ? "" : names[0];
  prefix ??= me.prefix;

  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = href("events", valuesOf(event.target));
  };
  const filters = h("form.filters", { onsubmit },
    select("Bucket", "bucket", [...(me.root ? [["", "All buckets"]] : []), ...names.map((name) => [name, name])], { value: bucket }),
    input("Prefix", "prefix", { value: prefix }),
    select("From", "from", starts, { value: from }),
    h("button", "Watch"));
  return [title, filters, feed({ bucket, prefix, from: Number(from) ? new Date(now() - from * 1000).toISOString() : from }, signal)];
}
