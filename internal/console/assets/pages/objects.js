// The objects of a bucket, a folder and a page at a time, so that its size does not matter.

import { list, remove, removeAll, request } from "../api/s3.js";
import { me } from "../api/session.js";
import { ask, confirm } from "../ui/dialog.js";
import { fill, h, patch } from "../ui/dom.js";
import { input } from "../ui/form.js";
import { bytes, plural, visible } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { button, empty, failure, heading, href, iconButton, table, when } from "../ui/parts.js";
import { toast } from "../ui/tray.js";
import { download, share, showObject } from "./object.js";
import { acceptDrops, uploadButtons } from "./uploads.js";

const pageSize = 100;
const folderOf = (key) => key.slice(0, key.lastIndexOf("/") + 1);
// A key that is limited to a prefix may list nothing above it.
const withinScope = (prefix) => (me.prefix.startsWith(prefix) ? me.prefix : prefix);

function breadcrumbs(bucket, folder) {
  const names = folder.split("/").slice(0, -1);
  const crumb = (name, depth) =>
    depth === names.length ? name : h("a", { href: href("objects", { bucket, prefix: names.slice(0, depth).map((n) => n + "/").join("") }) }, name);
  return [crumb(bucket, 0), names.map((name, i) => [h("span.slash", "/"), crumb(visible(name) || "(no name)", i + 1)])];
}

function newFolder(bucket, folder) {
  ask("New folder", {
    fields: input("Name", "name", { required: true }),
    action: "Create folder",
    async submit({ name }) {
      const key = folder + name.replace(/\/*$/, "/");
      await request("PUT", { bucket, key });
      location.hash = href("objects", { bucket, prefix: key });
    },
  });
}

function removeEntries(bucket, entries, done) {
  const folders = entries.filter((entry) => entry.isFolder);
  const title = entries.length === 1 ? `Delete ${entries[0].name}?` : `Delete ${entries.length} items?`;
  const consequence = (folders.length > 0 ? "A folder goes with everything in it. " : "") + "The root key can undo this with a rewind, while history reaches back to now.";
  confirm(title, consequence, "Delete", async (_, say, signal) => {
    const objects = entries.filter((entry) => !entry.isFolder);
    let removed = objects.length;
    try {
      await remove(bucket, objects, signal);
      for (const { key } of folders) await removeAll(bucket, list, { prefix: key, signal, onRemoved: (n) => say(`Deleted ${plural((removed += n), "object")}…`) });
      toast(`Deleted ${plural(removed, "object")}.`);
    } finally {
      done();
    }
  });
}

export function objectsPage({ bucket, prefix = "" }, signal) {
  const folder = folderOf(withinScope(prefix));
  const writable = !me.read_only;
  const listing = h("div", h("p.muted.loading", "Loading…"));
  const search = h("input", { type: "search", "aria-label": "Find by prefix", placeholder: "Find by prefix", value: prefix.slice(folder.length), oninput: () => turnTo([]) });
  const removeButton = button("Delete", () => removeEntries(bucket, selected(), reload), { look: "danger", symbol: "trash", hidden: true });
  const position = h("span.muted", { "aria-live": "polite" });
  const previous = button("Previous", () => turnTo(trail.slice(0, -1)), { look: "small" });
  const next = button("Next", () => turnTo([...trail, nextToken]), { look: "small" });
  const pager = h("div.pager", { hidden: true }, previous, next, position);
  // trail has the token of each page after the first, up to the one on show.
  let trail = [], nextToken, entries = [], latest = 0;

  const boxes = () => [...listing.querySelectorAll("tbody input")];
  const selected = () => boxes().flatMap((box, i) => (box.checked ? [entries[i]] : []));
  const noteSelection = () => {
    removeButton.hidden = selected().length === 0;
    for (const all of listing.querySelectorAll("thead input")) all.checked = selected().length === entries.length;
  };
  const selectAll = ({ target }) => boxes().forEach((box) => (box.checked = target.checked));
  const reload = () => turnTo(trail);
  listing.onchange = noteSelection;

  const nameCell = ({ key, name, isFolder }) => isFolder
    ? h("a.entry", { href: href("objects", { bucket, prefix: key }) }, icon("folder"), name)
    : h("button.entry", { type: "button", onclick: () => showObject(bucket, key, reload) }, icon("file"), name);

  const actionsCell = (entry) => h("div.actions",
    !entry.isFolder && iconButton("download", `Download ${entry.name}`, () => download(bucket, entry.key)),
    !entry.isFolder && iconButton("link", `Share ${entry.name}`, () => share(bucket, entry.key)),
    writable && iconButton("trash", `Delete ${entry.name}`, () => removeEntries(bucket, [entry], reload)));

  const columns = () => [
    writable && {
      title: h("input", { type: "checkbox", "aria-label": "Select all on this page", onclick: selectAll }),
      kind: "tight",
      cell: ({ name }) => h("input", { type: "checkbox", "aria-label": `Select ${name}` }),
    },
    { title: "Name", kind: "name", cell: nameCell },
    { title: "Size", kind: "number", cell: (entry) => !entry.isFolder && bytes(entry.size) },
    { title: "Modified", kind: "number extra", cell: (entry) => !entry.isFolder && when(entry.modified) },
    { kind: "tight extra", cell: actionsCell },
  ].filter(Boolean);

  function nothingHere() {
    if (search.value) return empty("file", "Nothing starts with that", "Names are matched from their start, and case matters.");
    return empty("upload", folder ? "This folder is empty" : "This bucket is empty", writable ? "Drop files here, or choose Upload." : "This key can only read.");
  }

  async function turnTo(tokens) {
    const turn = ++latest;
    try {
      const page = await list(bucket, { prefix: withinScope(folder + search.value), delimiter: "/", after: tokens.at(-1), limit: pageSize, signal });
      if (turn !== latest) return;
      // An upload may end while the user is choosing what to delete.
      const chosen = new Set(selected().map(({ key }) => key));
      const found = [...page.folders.map((key) => ({ key, isFolder: true })), ...page.objects.filter(({ key }) => key !== folder)];
      if (found.length === 0 && tokens.length > 0) return turnTo(tokens.slice(0, -1));
      entries = found.map((entry) => ({ ...entry, name: visible(entry.key.slice(folder.length)) }));
      if (tokens.length !== trail.length) scrollTo(0, 0);
      [trail, nextToken] = [tokens, page.next];
      patch(listing, entries.length > 0 ? table("Objects", columns(), entries) : nothingHere());
      boxes().forEach((box, i) => (box.checked = chosen.has(entries[i].key)));
    } catch (error) {
      if (turn === latest) fill(listing, h("div.padded", failure(error)));
    }
    position.textContent = `Page ${trail.length + 1}`;
    [previous.disabled, next.disabled] = [trail.length === 0, !nextToken];
    pager.hidden = previous.disabled && next.disabled;
    noteSelection();
  }

  const toolbar = h("div.toolbar", search, h("div.actions", removeButton,
    writable && button("New folder", () => newFolder(bucket, folder), { symbol: "folder" }),
    writable && uploadButtons(bucket, folder)));
  const browser = h("section.card.flush", toolbar, listing, pager);
  if (writable) acceptDrops(browser, bucket, folder);
  addEventListener("uploaded", reload, { signal });
  reload();

  const link = (symbol, label, page, params) => h("a.button", { href: href(page, params) }, icon(symbol), label);
  return [
    heading(breadcrumbs(bucket, folder), "",
      link("events", "Events", "events", { bucket, prefix: folder }),
      me.root && link("rewind", "Rewind", "rewind", { bucket, prefix: folder }),
      writable && !me.prefix && link("settings", "Settings", "settings", { bucket })),
    browser,
  ];
}
