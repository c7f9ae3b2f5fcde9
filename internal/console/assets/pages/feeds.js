// What listeners and peers have in common.

import { call } from "../api/admin.js";
import { confirm } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { bytes, count, duration, plural, sum } from "../ui/format.js";
import { badge, button, notice } from "../ui/parts.js";
import { attempt } from "../ui/tray.js";

export const toneOf = (feed) => ({ ok: "good", syncing: "warn", paused: "plain" })[feed.state] ?? "bad";

export const lagOf = (feed) =>
  feed.lag_txns === 0 ? "up to date" : plural(feed.lag_txns, "change") + (feed.lag_seconds >= 1 ? `, ${duration(feed.lag_seconds)}` : "");

// feedCard draws one feed. path is its place in the admin API, and loss what its removal means.
export function feedCard(feed, { path, url, covers, figures = [], actions, loss, onRemoved, refresh }) {
  const verb = feed.state === "paused" ? "Resume" : "Pause";
  const toggle = attempt(() => call("POST", `${path}/${verb.toLowerCase()}`).then(refresh));
  const remove = () => confirm(`Remove ${feed.name}?`, loss, `Remove ${feed.kind}`, () => call("DELETE", path).then(onRemoved).then(refresh));
  const small = ([label, onclick, look = ""]) => button(label, onclick, { look: `small ${look}`, "aria-label": `${label} ${feed.name}` });
  const all = [["Behind by", feed.lag_txns === 0 ? "nothing" : lagOf(feed)], ["Delivered", count(feed.delivered)], ["Retried", count(feed.retried)], ...figures, ["Holds", bytes(feed.held_bytes)]];
  return h("section.card.stack", { "aria-label": feed.name },
    h("div.spread",
      h("div", h("h2.named", feed.name, badge(feed.state, toneOf(feed))), h("p.muted", h("code", url), " · ", covers)),
      h("div.actions.start", [[verb, toggle], ...actions, ["Remove", remove, "danger"]].map(small))),
    h("dl.figures", all.map(([name, value]) => h("div", h("dt", name), h("dd", value)))),
    feed.last_error && feed.state !== "ok" && notice("bad", feed.last_error),
    feed.lost?.length > 0 && notice("warn", `It passed its backlog limit, and missed ${plural(sum(feed.lost, (gap) => gap.to - gap.from + 1), "change")}.`));
}
