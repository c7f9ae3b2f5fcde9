// Access keys.

import { call, get } from "../api/admin.js";
import { now, s3Address } from "../api/session.js";
import { ask, confirm, show } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { checkbox, copyable, input, more, pair, textArea } from "../ui/form.js";
import { parseList, visible } from "../ui/format.js";
import { live } from "../ui/live.js";
import { badge, button, card, empty, heading, iconButton, notice, table, when } from "../ui/parts.js";

function reveal(key) {
  show(`A key for ${key.account_id}`,
    notice("warn", "Copy the secret key now. It is not shown again."),
    copyable("Access key", key.access_key),
    copyable("Secret key", key.secret_key),
    copyable("Endpoint", s3Address()));
}

function create(refresh) {
  ask("Create a key", {
    fields: [
      input("Account", "account", { required: true, hint: "A person or a program. It owns the buckets that it makes." }),
      pair(
        input("Buckets", "buckets", { placeholder: "The account's own", hint: "Gives the key these, and no others." }),
        input("Prefix", "prefix", { placeholder: "Any", hint: "Only objects that start so." })),
      checkbox("Read only", "read_only"),
      more("Expiry, policy and import",
        input("Expires", "expires", { type: "datetime-local" }),
        textArea("Policy", "policy", { hint: "An identity policy in JSON, to narrow the key further." }),
        pair(input("Access key", "access_key", { placeholder: "Generated" }), input("Secret key", "secret_key", { type: "password", autocomplete: "new-password", placeholder: "Generated" }))),
    ],
    action: "Create key",
    async submit({ buckets, expires, ...spec }) {
      const key = await call("POST", "keys", {
        ...spec, buckets: buckets ? parseList(buckets) : undefined, expires: expires ? new Date(expires) : undefined,
      });
      setTimeout(reveal, 0, key); // Once this dialog has closed and given the focus back.
      refresh();
    },
  });
}

function scope(key) {
  if (key.peer_site) return badge("replication only");
  const limited = key.buckets || key.prefix || key.read_only || key.policy;
  return h("div.actions.start",
    key.buckets?.join(", ") ?? (key.account_id === "root" ? (limited ? "All buckets" : badge("everything", "warn")) : "Its own buckets"),
    key.prefix && h("code", visible(key.prefix) + "*"),
    key.read_only && badge("read only"),
    key.policy && button("Policy", () => show(`Policy of ${key.access_key}`, h("pre.preview.tall", { tabindex: 0 }, key.policy)), { look: "small" }));
}

const expiry = ({ expires }) => (!expires ? h("span.muted", "never") : new Date(expires) < now() ? badge("expired", "bad") : when(expires));

export function keysPage(_, signal) {
  const remove = (key) => confirm(`Remove ${key.access_key}?`,
    `Whatever uses it stops working, share links too. The account ${key.account_id} keeps its buckets.`,
    "Remove key", () => call("DELETE", `keys/${key.access_key}`).then(list.refresh));
  const columns = [
    { title: "Account", cell: (key) => [h("strong", key.account_id), h("small.muted.mono", key.access_key)] },
    { title: "May use", cell: scope },
    { title: "Expires", kind: "tight extra", cell: expiry },
    { title: "Created", kind: "number extra", cell: (key) => when(key.created) },
    { kind: "tight", cell: (key) => iconButton("trash", `Remove ${key.access_key}`, () => remove(key)) },
  ];
  const list = live(signal, async () => {
    const keys = await get("keys", signal);
    return card("", keys.length > 0 ? table("Keys", columns, keys) : empty("key", "Only the root key so far", "Give each person and program a key of its own, with no more than it needs."));
  });
  return [heading("Keys", "Who may use this site, and for what.", button("Create key", () => create(list.refresh), { look: "primary", symbol: "plus" })), list.element];
}
