// What holds disk space, and freeing the history.

import { call, get } from "../api/admin.js";
import { now } from "../api/session.js";
import { disks } from "../pictures/disks.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { input } from "../ui/form.js";
import { bytes, duration, localTime } from "../ui/format.js";
import { live } from "../ui/live.js";
import { button, card, heading, notice, table, tile, when } from "../ui/parts.js";
import { toast } from "../ui/tray.js";

const reach = ({ since }) => (since ? when(since) : "the start");

const columns = [
  { title: "Group", kind: "tight", cell: (g) => g.group },
  { title: "Back to", kind: "tight extra", cell: reach },
  { title: "Held by", cell: (g) => (g.problem ? notice("bad", g.problem) : g.held_by) },
  { title: "Journal", kind: "number", cell: (g) => bytes(g.edits_bytes) },
  { title: "Images", kind: "number extra", cell: (g) => bytes(g.image_bytes) },
  { title: "Old content", kind: "number extra", cell: (g) => bytes(g.body_bytes) },
];

function drop(refresh) {
  ask("Drop history", {
    fields: [
      h("p", "You can no longer rewind, restore or replay to an earlier time. What a listener or a peer has yet to send is kept."),
      input("Before", "before", { type: "datetime-local", step: 1, required: true, value: localTime(now() - 3600_000) }),
    ],
    action: "Drop history",
    look: "danger",
    async submit({ before }) {
      const left = await call("POST", "history/drop", { before: new Date(before) });
      toast(`History now takes ${bytes(left.bytes)}.`);
      refresh();
    },
  });
}

export function spacePage(_, signal) {
  const view = live(signal, async () => {
    const [status, history] = await Promise.all([get("status", signal), get("history", signal)]);
    const [holder] = status.feeds.filter((feed) => feed.held_bytes > 0).sort((a, b) => b.held_bytes - a.held_bytes);
    return [
      h("div.tiles",
        tile("History takes", bytes(history.bytes), "on each replica"),
        tile("It reaches back to", reach(history), "for rewind and replay"),
        tile("It is kept for", duration(history.keep_seconds), "by --keep-history"),
        tile("Waiting to be sent", bytes(holder?.held_bytes ?? 0), holder ? `most for ${holder.name}` : "no feed is behind")),
      card("On each node", disks(status.nodes)),
      card("", table("History by group", columns, history.groups)),
    ];
  });
  return [heading("Disk space", "Live objects, the history behind them, and what waits for listeners and peers.", button("Drop history", () => drop(view.refresh))), view.element];
}
