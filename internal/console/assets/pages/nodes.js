// The site's nodes, and which of them holds each group.

import { get, stream } from "../api/admin.js";
import { placement } from "../pictures/placement.js";
import { confirm, show } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { copyable } from "../ui/form.js";
import { bytes, count, progress } from "../ui/format.js";
import { live } from "../ui/live.js";
import { badge, button, card, heading, iconButton, table, warnings } from "../ui/parts.js";

const groupColumns = [
  { title: "Group", kind: "tight", cell: (g) => g.name },
  { title: "Leader", cell: (g) => g.leader || badge("none", "bad") },
  { title: "Voters", kind: "extra", cell: (g) => g.voters.join(", ") },
  { title: "Term", kind: "number extra", cell: (g) => count(g.term) },
  { title: "Journal", kind: "number", cell: (g) => `${count(g.first_txid)} – ${count(g.committed)}` },
];

function explainJoining(status) {
  const { url } = status.nodes.find((node) => node.name === status.node);
  show("Add a node",
    h("p", "On the new machine, set TARN_ACCESS_KEY and TARN_SECRET_KEY to the root key, and run this. With three nodes, the site can lose one."),
    copyable("Command", `tarn serve --listen :9000 --join ${url}`));
}

export function nodesPage(_, signal) {
  let status;
  const remove = ({ name }) => confirm(`Remove ${name}?`,
    "Its groups move to the other nodes first. Once begun, this goes on even if you leave the page.", "Remove node",
    (_, say, signal) => stream("DELETE", `nodes/${name}`, undefined, { signal, onProgress: (p) => say(progress(p)) }).then(view.refresh));
  const nodeColumns = () => [
    { title: "Node", cell: (n) => [h("strong", n.name), n.role !== "voter" && [" ", badge(n.role)], h("small.muted.mono", n.url)] },
    { title: "State", kind: "tight", cell: (n) => (n.alive ? badge("up", "good") : badge("down", "bad")) },
    { title: "Safe to stop", kind: "tight extra", cell: (n) => (n.safe_to_stop ? "yes" : "no") },
    { title: "Version", kind: "extra", cell: (n) => n.version },
    { title: "Disk free", kind: "number extra", cell: (n) => n.disk && bytes(n.disk.free_bytes) },
    status.nodes.length > 1 && { kind: "tight", cell: (n) => iconButton("trash", `Remove ${n.name}`, () => remove(n)) },
  ].filter(Boolean);
  const view = live(signal, async () => {
    status = await get("status", signal);
    return [
      warnings(status),
      card("", table("Nodes", nodeColumns(), status.nodes)),
      card("Who holds what", placement(status)),
      card("", table("Groups", groupColumns, status.groups)),
    ];
  });
  return [heading("Nodes", "The machines of this site, and the Raft groups on them.", button("Add node", () => status && explainJoining(status), { symbol: "plus" })), view.element];
}
