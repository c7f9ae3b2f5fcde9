// Regions that keep themselves up to date.

import { fill, h, patch } from "./dom.js";
import { failure } from "./parts.js";

const every = 2000;

// live draws what render resolves to, now and every few seconds until the signal
// aborts. After a failure the last picture stays, under the error.
export function live(signal, render) {
  const problem = h("div.outcome");
  const content = h("div.stack", h("p.muted.loading", "Loading…"));
  let timer, latest = 0;

  async function refresh() {
    const turn = ++latest;
    clearTimeout(timer);
    if (signal.aborted) return;
    try {
      const drawn = await render();
      if (turn !== latest) return;
      patch(content, drawn);
      fill(problem);
    } catch (error) {
      if (turn !== latest || signal.aborted) return;
      content.querySelector(".loading")?.remove();
      patch(problem, failure(error));
    }
    timer = setTimeout(() => document.hidden || refresh(), every);
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  queueMicrotask(refresh);
  return { element: h("div.stack", problem, content), refresh };
}
