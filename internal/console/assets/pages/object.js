// One object: its details, versions, download and share link.

import { listVersions, ownLink, remove, request, shareLink, tags } from "../api/s3.js";
import { me, now, s3Address } from "../api/session.js";
import { escape } from "../api/sigv4.js";
import { confirm, show } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { copyable, form, input, pair, select } from "../ui/form.js";
import { bytes, count, dateTime, visible } from "../ui/format.js";
import { badge, button, facts, failure, iconButton, table } from "../ui/parts.js";

const maxImageBytes = 20 * 2 ** 20;
const maxTextBytes = 8192;
const maxVersions = 50;
const baseName = (key) => key.slice(key.lastIndexOf("/") + 1);

export function download(bucket, key, versionId) {
  const query = { versionId, "response-content-disposition": `attachment; filename*=UTF-8''${escape(baseName(key))}` };
  h("a", { href: ownLink(bucket, key, query), download: "" }).click();
}

export function share(bucket, key) {
  const result = h("div.stack.outcome");
  show(`Share ${visible(baseName(key))}`, form({
    fields: pair(
      select("Valid for", "seconds", [["3600", "1 hour"], ["86400", "1 day"], ["604800", "7 days"]], { value: "86400" }),
      input("Address", "address", { type: "url", required: true, value: s3Address(), hint: "Where the recipient reaches S3." })),
    action: "Make link",
    submit({ seconds, address }) {
      fill(result, copyable("Link", shareLink(address, bucket, key, seconds)),
        h("p.muted", `Anyone with the link can read the object until ${dateTime(now() + seconds * 1000)}, or until your key is removed.`));
    },
  }), result);
}

// A browser reads a header's bytes as Latin-1.
const asUTF8 = (value) => new TextDecoder().decode(Uint8Array.from(value, (c) => c.charCodeAt(0)));

function metadata(head) {
  const names = head.getAllResponseHeaders().match(/^x-amz-(meta-|object-lock-)[^:]*/gm) ?? [];
  return names.map((name) => [name.replace(/^x-amz-(meta-)?/, ""), visible(asUTF8(head.getResponseHeader(name)))]);
}

// An image runs no script, and anything else is shown as text.
async function preview(bucket, key, type, size) {
  if (type.startsWith("image/") && size <= maxImageBytes) return h("img.preview", { src: ownLink(bucket, key), alt: "Preview" });
  if (size === 0 || !/^text\/|json|xml|yaml|toml/.test(type)) return null;
  const reply = await request("GET", { bucket, key, headers: { range: `bytes=0-${maxTextBytes - 1}` } });
  return h("pre.preview", { tabindex: 0 }, reply.responseText, size > maxTextBytes && "…");
}

async function versions(bucket, key, changed) {
  const found = (await listVersions(bucket, { prefix: key, limit: maxVersions })).objects.filter((v) => v.key === key);
  if (found.every((v) => v.versionId === "null")) return null;
  const destroy = (v) => confirm("Delete this version?", `The version of ${dateTime(v.modified)} is removed for good.`, "Delete version", () => remove(bucket, [v]).then(changed));
  return [h("h3", found.length === maxVersions ? `The newest ${maxVersions} versions` : "Versions"), table("Versions", [
    { title: "Written", cell: (v) => [dateTime(v.modified), " ", v.latest && badge("current", "good")] },
    { title: "Size", kind: "number", cell: (v) => (v.marker ? badge("delete marker") : bytes(v.size)) },
    { kind: "tight", cell: (v) => h("div.actions",
      !v.marker && iconButton("download", "Download this version", () => download(bucket, key, v.versionId)),
      !me.read_only && iconButton("trash", "Delete this version", () => destroy(v))) },
  ], found)];
}

async function details(bucket, key, changed) {
  const head = await request("HEAD", { bucket, key });
  const header = (name) => head.getResponseHeader(name) ?? "";
  const size = Number(header("content-length"));
  // A key may be allowed the object and not these.
  const optional = [preview(bucket, key, header("content-type"), size), tags(bucket, key), versions(bucket, key, changed)];
  const [picture, tagged, history] = await Promise.all(optional.map((part) => part.catch(() => null)));
  const section = (title, pairs) => pairs?.length > 0 && [h("h3", title), facts(pairs)];
  return [
    picture,
    facts([
      ["Path", h("code", visible(`s3://${bucket}/${key}`))],
      ["Size", size < 1024 ? bytes(size) : `${bytes(size)} (${count(size)} bytes)`],
      ["Modified", dateTime(header("last-modified"))],
      ["Type", header("content-type")],
      ["ETag", h("code", header("etag").replaceAll('"', ""))],
    ]),
    section("Metadata", metadata(head)),
    section("Tags", tagged),
    history,
  ];
}

export async function showObject(bucket, key, reload) {
  const content = h("div.stack", h("p.muted", "Loading…"));
  const dialog = show(visible(baseName(key)), h("div.actions.start",
    button("Download", () => download(bucket, key), { look: "primary", symbol: "download" }),
    button("Share", () => share(bucket, key), { symbol: "link" })), content);
  const changed = () => {
    dialog.close();
    reload();
  };
  fill(content, await details(bucket, key, changed).catch(failure));
}
