// Renews a run's progress, and reloads the page for the scores when the run ends.
const FOCUSABLE = "a, [tabindex]";
const REST_MS = 1000;

async function renew() {
  const shown = document.getElementById("progress");
  const response = await fetch(shown.dataset.from);
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("progress");
  if (shown.dataset.status !== fresh.dataset.status) return location.reload();
  if (shown.isEqualNode(fresh)) return;
  // Readers keep their place, with the keyboard and in a table that is scrolled.
  const before = [...shown.querySelectorAll(FOCUSABLE)];
  const focused = before.indexOf(document.activeElement);
  const scrolled = before.map((element) => element.scrollLeft);
  shown.replaceWith(fresh);
  const after = fresh.querySelectorAll(FOCUSABLE);
  after.forEach((element, at) => (element.scrollLeft = scrolled[at] ?? 0));
  after[focused]?.focus({ preventScroll: true });
}

async function watch() {
  const began = performance.now();
  if (!document.hidden) {
    document.getElementById("lost").hidden = await renew().then(() => true, () => false);
  }
  // A large run is slow to count, and watching must leave the database to the run.
  const isRunning = document.getElementById("progress").dataset.status === "running";
  setTimeout(watch, Math.max(REST_MS, 4 * (performance.now() - began)) * (isRunning ? 1 : 5));
}

setTimeout(watch, REST_MS);
