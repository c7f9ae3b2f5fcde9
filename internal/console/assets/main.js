// Starts the console: the sign-in page, or the frame and the page that the address names.

import { get } from "./api/admin.js";
import { accessKey, hasKey, me, setClock, signOut } from "./api/session.js";
import { bucketsPage } from "./pages/buckets.js";
import { eventsPage } from "./pages/events.js";
import { keysPage } from "./pages/keys.js";
import { listenersPage } from "./pages/listeners.js";
import { nodesPage } from "./pages/nodes.js";
import { objectsPage } from "./pages/objects.js";
import { overviewPage } from "./pages/overview.js";
import { peersPage } from "./pages/peers.js";
import { rewindPage } from "./pages/rewind.js";
import { settingsPage } from "./pages/settings.js";
import { signInPage } from "./pages/signin.js";
import { spacePage } from "./pages/space.js";
import { cancelUploads } from "./pages/uploads.js";
import { closeDialogs } from "./ui/dialog.js";
import { fill, h } from "./ui/dom.js";
import { icon } from "./ui/icons.js";
import { button, empty, failure, href, iconButton } from "./ui/parts.js";
import { clearTray } from "./ui/tray.js";

// A page's draw(params, signal) returns its content. The signal aborts when the user leaves.
const pages = [
  { name: "overview", title: "Overview", symbol: "overview", draw: overviewPage, root: true },
  { name: "buckets", title: "Buckets", symbol: "bucket", draw: bucketsPage },
  { name: "objects", title: "Objects", under: "buckets", draw: objectsPage },
  { name: "settings", title: "Bucket settings", under: "buckets", draw: settingsPage },
  { name: "events", title: "Events", symbol: "events", draw: eventsPage },
  { name: "rewind", title: "Rewind", symbol: "rewind", draw: rewindPage, root: true },
  { name: "keys", title: "Keys", symbol: "key", draw: keysPage, root: true },
  { name: "listeners", title: "Listeners", symbol: "listener", draw: listenersPage, root: true },
  { name: "peers", title: "Peers", symbol: "site", draw: peersPage, root: true },
  { name: "nodes", title: "Nodes", symbol: "node", draw: nodesPage, root: true },
  { name: "space", title: "Disk space", symbol: "space", draw: spacePage, root: true },
];

const app = document.getElementById("app");
let visit = new AbortController();

function leave() {
  visit.abort();
  visit = new AbortController();
  closeDialogs();
}

function sidebar(allowed, current) {
  const link = ({ name, title, symbol }) => h("a", { href: href(name), "aria-current": name === current && "page" }, icon(symbol), title);
  return h("aside.sidebar",
    h("div.brand", h("img", { src: "assets/logo.svg", alt: "" }), h("div", h("strong", "Tarn"), h("small.muted", { title: `Node ${me.node}, version ${me.version}` }, me.site))),
    h("nav", { "aria-label": "Pages" }, allowed.filter((page) => page.symbol).map(link)),
    h("div.account", h("div", h("strong", me.account), h("small.muted", accessKey())), iconButton("leave", "Sign out", () => signOut())));
}

async function route() {
  leave();
  const { signal } = visit;
  const url = new URL(location.hash.slice(1), location.origin);
  const allowed = pages.filter((page) => me.root || !page.root);
  const page = allowed.find(({ name }) => url.pathname === "/" + name) ?? allowed[0];
  const main = h("main.stack", { tabindex: -1 });
  document.title = `${page.title} · ${me.site} · Tarn`;
  fill(app, h("div.frame", sidebar(allowed, page.under ?? page.name), main));
  app.querySelector("[aria-current]").scrollIntoView({ block: "nearest", inline: "center" });
  main.focus({ preventScroll: true });
  try {
    fill(main, await page.draw(Object.fromEntries(url.searchParams), signal));
  } catch (error) {
    fill(main, failure(error));
  }
}

function enter(description) {
  Object.assign(me, { buckets: [] }, description);
  onhashchange = route;
  route();
}

function askForKey(reason) {
  onhashchange = null;
  leave();
  cancelUploads();
  clearTray();
  document.title = "Sign in · Tarn";
  fill(app, signInPage(reason, enter));
  app.querySelector("input").focus();
}

async function start() {
  if (!hasKey()) return askForKey();
  try {
    await setClock();
    enter(await get("session"));
  } catch (error) {
    if (error.status === 403) signOut("That key no longer works. Sign in again.");
    else if (hasKey()) fill(app, empty("warning", "The console cannot start", error.message, button("Try again", start)));
  }
}

addEventListener("signedout", (event) => askForKey(event.detail));
start();
