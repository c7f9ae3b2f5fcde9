// Previewing a rewind, and carrying it out.

import { stream } from "../api/admin.js";
import { now } from "../api/session.js";
import { confirm } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { form, input } from "../ui/form.js";
import { bytes, count, dateTime, localTime, plural, progress, visible } from "../ui/format.js";
import { badge, button, card, empty, heading, href, notice, table, tile } from "../ui/parts.js";
import { bucketNames } from "./buckets.js";

const maxListed = 200;
const tones = { restore: "good", revert: "warn", delete: "bad" };

const stepColumns = [
  { title: "Action", kind: "tight", cell: (step) => badge(step.action, tones[step.action]) },
  { title: "Object", kind: "name", cell: (step) => visible(step.key) },
  { title: "Size", kind: "number extra", cell: (step) => bytes(step.size) },
  { title: "Written", kind: "number extra", cell: (step) => dateTime(step.modified) },
];

function outcome({ bucket, prefix }, result, skips) {
  return [
    notice("good", `Rewound ${plural(result.done, "object")}${result.made_bucket ? ", and brought back the bucket" : ""}. `,
      h("a", { href: href("objects", { bucket, prefix }) }, "Browse"), " or ", h("a", { href: href("rewind", { bucket, prefix, to: result.began }) }, "preview an undo"), "."),
    result.skipped > 0 && card(`Left alone: ${plural(result.skipped, "object")}`,
      table("Skipped objects", [{ title: "Object", kind: "name", cell: (skip) => visible(skip.key) }, { title: "Why", cell: (skip) => skip.message }], skips)),
  ];
}

function preview(plan, steps, area) {
  const { bucket, prefix, to, through } = plan;
  const total = plan.restore + plan.revert + plan.delete;
  if (total === 0 && !plan.makes_bucket) return card("", empty("rewind", "Nothing to rewind", `It looks as it did at ${dateTime(to)}.`));

  const carryOut = () => confirm(`Rewind ${bucket}?`,
    `${plural(total, "object")} will be as at ${dateTime(to)}. Listeners and peers see ordinary writes. What has changed since the preview is left alone.`,
    "Rewind now", async (_, say, signal) => {
      const skips = [];
      const onItem = (skip) => skips.length < maxListed && skips.push(skip);
      const result = await stream("POST", "rewind", { bucket, prefix, to, through }, { signal, onItem, onProgress: (p) => say(progress(p)) });
      fill(area, outcome(plan, result, skips));
    });
  return [
    plan.makes_bucket && notice("warn", "The bucket has been deleted. It comes back with its owner and settings."),
    h("div.tiles",
      tile("Restore", count(plan.restore), "deleted since"),
      tile("Revert", count(plan.revert), "changed since"),
      tile("Delete", count(plan.delete), "created since"),
      tile("Comes back", bytes(plan.bytes), "without a copy")),
    h("section.card.flush",
      h("div.toolbar", h("span.muted", total > steps.length ? `The first ${count(steps.length)} of ${plural(total, "step")}.` : "Nothing has been changed yet."),
        button(`Rewind ${plural(total, "object")}`, carryOut, { look: "primary", symbol: "rewind" })),
      table("Steps", stepColumns, steps)),
  ];
}

export async function rewindPage(params, signal) {
  const names = await bucketNames(signal);
  const area = h("div.stack", card("", empty("rewind", "Undo a mistake", "Choose a bucket and a time. You see what would change before anything does, and it needs no versioning.")));
  const start = localTime(params.to ?? now() - 600_000);

  async function submit({ bucket, prefix, time }, say) {
    // The field has whole seconds, and the time of an undo is exact.
    const to = params.to && +new Date(time) === +new Date(start) ? params.to : new Date(time);
    const steps = [];
    fill(area);
    const plan = await stream("POST", "rewind/plan", { bucket, prefix, to, limit: maxListed }, { signal, onItem: (step) => steps.push(step), onProgress: (p) => say(progress(p)) });
    fill(area, preview(plan, steps, area));
  }

  const choice = form({
    fields: [
      input("Bucket", "bucket", { required: true, value: params.bucket, list: "buckets" }),
      input("Prefix", "prefix", { value: params.prefix, placeholder: "Everything" }),
      input("As it was at", "time", { type: "datetime-local", step: 1, required: true, value: start }),
    ],
    action: "Preview", look: "", submit,
  });
  choice.className = "filters";
  if (params.to) setTimeout(() => choice.isConnected && choice.requestSubmit());
  return [heading("Rewind", "Put a bucket back as it was."), choice, h("datalist", { id: "buckets" }, names.map((value) => h("option", { value }))), area];
}
