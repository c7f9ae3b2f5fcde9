// The site at a glance.

import { get, traffic } from "../api/admin.js";
import { chart } from "../pictures/chart.js";
import { disks } from "../pictures/disks.js";
import { flow } from "../pictures/flow.js";
import { h } from "../ui/dom.js";
import { bytes, count, plural, sum } from "../ui/format.js";
import { live } from "../ui/live.js";
import { card, heading, href, tile, warnings } from "../ui/parts.js";

const maxSamples = 61;

// rates turns a total into its growth per second. One that fell belongs to a node that restarted.
const rates = (samples, name) =>
  samples.slice(1).map((sample, i) => Math.max(0, (1000 * (sample[name] - samples[i][name])) / (sample.time - samples[i].time)));

function tiles({ site, nodes, feeds }, buckets) {
  const up = nodes.filter((node) => node.alive).length;
  const troubled = feeds.filter((feed) => feed.state === "failing" || feed.state === "overrun").length;
  const lag = Math.max(0, ...feeds.map((feed) => feed.lag_txns));
  return h("div.tiles",
    tile("Objects", count(sum(buckets, (b) => b.objects)), `in ${plural(buckets.length, "bucket")}`),
    tile("Stored", bytes(sum(buckets, (b) => b.bytes)), "with old versions"),
    tile("Nodes up", `${up} of ${nodes.length}`, site.redundant ? "can lose one" : "not redundant"),
    tile("Peers and listeners", count(feeds.length), feeds.length === 0 ? "none yet" : troubled > 0 ? `${troubled} in trouble` : lag > 0 ? `${plural(lag, "change")} behind` : "up to date"));
}

export function overviewPage(_, signal) {
  let samples = [];
  const view = live(signal, async () => {
    // A proxy may well hide the metrics.
    const [status, buckets, moved] = await Promise.all([get("status", signal), get("buckets", signal).catch(() => []), traffic(signal).catch(() => ({ received: 0, sent: 0 }))]);
    const groups = status.groups.filter((g) => g.name.startsWith("data-"));
    // A group without a leader may report nothing, and its return would look like a burst.
    if (groups.some((g) => !g.leader)) samples = [];
    else samples = [...samples.slice(1 - maxSamples), { time: performance.now(), changes: sum(groups, (g) => g.committed), ...moved }];
    const hint = h("p.muted", "Changes go nowhere else yet. Add a ", h("a", { href: href("peers") }, "peer"), " or a ", h("a", { href: href("listeners") }, "listener"), ".");
    return [
      warnings(status),
      tiles(status, buckets),
      h("div.columns",
        card("Changes per second", chart([{ label: "Whole site", values: rates(samples, "changes") }], (n) => count(Number(n.toFixed(n < 10 ? 1 : 0))))),
        card(`Traffic at ${status.node}`, chart([{ label: "In", values: rates(samples, "received") }, { label: "Out", values: rates(samples, "sent") }], (n) => bytes(n) + "/s"))),
      card("Where changes go", flow(status, status.feeds), status.feeds.length === 0 && hint),
      card("Disk space", disks(status.nodes)),
    ];
  });
  return [heading("Overview"), view.element];
}
