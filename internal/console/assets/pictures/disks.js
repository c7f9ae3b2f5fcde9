// How full each node's disk is, and what Tarn holds on it.

import { h, svg } from "../ui/dom.js";
import { bytes, sum } from "../ui/format.js";

// bar draws parts of {label, size, series} side by side, out of a whole.
function bar(title, note, parts, whole) {
  const percent = (some) => `${((100 * sum(some, (part) => part.size)) / (whole || 1)).toFixed(2)}%`;
  return h("figure",
    h("div.spread", title, h("span.muted", note)),
    svg("svg.bar", { "aria-hidden": "true" }, parts.map((part, i) => svg(`rect.${part.series}`, { x: percent(parts.slice(0, i)), width: percent([part]), height: "100%" }))),
    h("figcaption.legend", parts.map(({ label, size, series }) => h(`span.${series}`, h("i"), label, h("strong", bytes(size))))));
}

function row({ name, disk }) {
  if (!disk) return h("p", h("strong", name), h("span.muted", " did not answer"));
  const used = [{ label: "Used", size: disk.total_bytes - disk.free_bytes, series: "series0" }];
  const parts = [
    { label: "Live", size: disk.live_bytes, series: "series1" },
    { label: "History", size: disk.history_bytes, series: "series2" },
    { label: "Feeds", size: disk.feed_bytes, series: "series3" },
  ];
  const held = sum(parts, (part) => part.size);
  return h("div.columns.disk",
    bar(h("strong", name), `${bytes(disk.free_bytes)} free of ${bytes(disk.total_bytes)}`, used, disk.total_bytes),
    bar(h("span", "Of which Tarn's"), bytes(held), parts, held));
}

export const disks = (nodes) => h("div.stack", nodes.map(row));
