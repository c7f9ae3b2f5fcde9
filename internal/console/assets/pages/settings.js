// A bucket's settings.

import { call, get } from "../api/admin.js";
import { element, listVersions, removeAll, request, text } from "../api/s3.js";
import { me } from "../api/session.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { checkbox, form, input, textArea } from "../ui/form.js";
import { exactBytes, parseBytes, plural } from "../ui/format.js";
import { button, card, failure, heading, href } from "../ui/parts.js";
import { toast } from "../ui/tray.js";

export function setVersioning(bucket, on) {
  const body = `<VersioningConfiguration>${element("Status", on ? "Enabled" : "Suspended")}</VersioningConfiguration>`;
  return request("PUT", { bucket, query: { versioning: "" }, body });
}

const saving = (what, fields, save, beside) =>
  form({ fields, action: `Save ${what}`, beside, look: "", submit: async (values) => save(values).then(() => toast(`Saved the ${what}.`)) });

async function versioning(bucket) {
  const status = text((await request("GET", { bucket, query: { versioning: "" } })).responseXML, "Status");
  const field = checkbox("Keep versions", "on", { checked: status === "Enabled", hint: "Turning this off keeps the versions that exist." });
  return saving("versioning", field, ({ on }) => setVersioning(bucket, on));
}

async function quota(bucket) {
  const limit = (await get("buckets")).find((b) => b.name === bucket)?.quota_bytes;
  const field = input("Largest size", "quota", { value: exactBytes(limit), placeholder: "No limit", hint: "Such as 500 GiB. It counts old versions and open uploads." });
  return saving("quota", field, async ({ quota }) => call("PUT", `buckets/${bucket}/quota`, { bytes: parseBytes(quota) }));
}

async function policy(bucket) {
  const query = { policy: "" };
  const value = await request("GET", { bucket, query }).then(
    (reply) => reply.responseText,
    (error) => (error.code === "NoSuchBucketPolicy" ? "" : Promise.reject(error)));
  const field = textArea("Bucket policy", "policy", { value, rows: 9, hint: "JSON, as on AWS. Empty means none." });
  const publicRead = { Version: "2012-10-17", Statement: [{ Effect: "Allow", Principal: "*", Action: "s3:GetObject", Resource: `arn:aws:s3:::${bucket}/*` }] };
  const example = button("Fill in public read", () => (field.querySelector("textarea").value = JSON.stringify(publicRead, null, 2)));
  const save = ({ policy }) => (policy.trim() ? request("PUT", { bucket, query, body: policy }) : request("DELETE", { bucket, query }));
  return saving("policy", field, save, example);
}

function remove(bucket) {
  ask(`Delete ${bucket}?`, {
    fields: [
      input("Type its name to confirm", "name", { required: true }),
      checkbox("Also delete every object and version in it", "contents"),
    ],
    action: "Delete bucket",
    look: "danger",
    async submit({ name, contents }, say, signal) {
      if (name !== bucket) throw new Error(`That is not “${bucket}”.`);
      let removed = 0;
      if (contents) await removeAll(bucket, listVersions, { signal, onRemoved: (n) => say(`Deleted ${plural((removed += n), "object")}…`) });
      await request("DELETE", { bucket, signal });
      toast(`Deleted ${bucket}.`);
      location.hash = href("buckets");
    },
  });
}

export async function settingsPage({ bucket }) {
  const section = async (title, draw) => card(title, await draw(bucket).catch(failure));
  return [
    heading([h("a", { href: href("objects", { bucket }) }, bucket), h("span.slash", "/"), "Settings"]),
    h("div.columns", await Promise.all([section("Versioning", versioning), me.root && section("Quota", quota)])),
    await section("Access", policy),
    card("Delete", h("div.spread", h("p.muted", "Remove this bucket and its settings."), button("Delete bucket", () => remove(bucket), { look: "danger" }))),
  ];
}
