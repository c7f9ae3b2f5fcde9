// What the tests do in the page. Each function returns undefined or false until it can succeed.

const scope = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document;
const shown = (selector) => [...scope.querySelectorAll(selector)].filter((e) => e.checkVisibility());
const nameOf = (e) => (e.ariaLabel ?? (e.labels?.[0] ?? e).innerText).trim().split("\n")[0];
const named = (selector, name) => shown(selector).findLast((e) => !e.disabled && nameOf(e) === name);
const field = (label) => named("input, select, textarea", label);

const shows = (...texts) => texts.every((text) => document.body.innerText.includes(text));
const lacks = (text) => !shows(text);
const alerts = () => shown("[role=alert]").length > 0;
const noDialog = () => scope === document;
const read = (label) => field(label)?.value;
const pictured = (text) => shown("svg[role=img]").some((e) => e.ariaLabel.includes(text));
const hasFocus = (name) => nameOf(document.activeElement) === name;
const imageLoaded = () => shown("img.preview").some((e) => e.naturalWidth > 0);

const enter = (label, value) => {
  const e = field(label);
  if (!e) return false;
  e.value = value;
  return ["input", "change"].every((type) => e.dispatchEvent(new Event(type, { bubbles: true })));
};

const locate = (name) => {
  const e = named("a, button, summary, input[type=checkbox]", name);
  if (!e) return false;
  e.scrollIntoView({ block: "nearest", inline: "nearest" });
  const { x, y, width, height } = e.getBoundingClientRect();
  const middle = [x + width / 2, y + height / 2];
  return e.contains(document.elementFromPoint(...middle)) && middle;
};

const flaws = () => [
  ...shown("a, button, input, select, textarea").filter((e) => !nameOf(e)).map((e) => `no label: ${e.outerHTML}`),
  ...[document.documentElement, ...shown("dialog")].filter((e) => e.scrollWidth > e.clientWidth).map((e) => `${e.tagName} is too wide`),
  ...(document.body.innerText.match(/undefined|NaN|\[object/g) ?? []),
];
