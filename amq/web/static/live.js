// Keeps the page up to date: on each server event it fetches the page again, and changes only what differs.
import { guardingDialogs } from "./dialogs.js";
import { restoreDrafts } from "./forms.js";
import { holdingTheView, land } from "./view.js";

const here = new URL(location);
here.searchParams.delete("done");
history.replaceState(null, "", here);

const offline = document.getElementById("offline");
const paused = document.getElementById("paused");
let events, stale = false, busy = false;
let isBehind = false; // News has come while the page was being fetched.
// A screen or a running job changes without any event, so its page asks again, after a rest in proportion to the cost.
const REST_FACTOR = 20, LONGEST_REST = 3000; // The second is in milliseconds.
let screenIsDue = 0;

// A form's `id` property may be one of its fields.
const idOf = (node) => node.getAttribute?.("id");
const hasDraft = (node) => node.matches?.("[data-draft][data-edited]") || node.querySelector?.("[data-draft][data-edited]");
const isTickedByThePerson = (node) => node.matches?.("label") && node.querySelector("[name=to]:checked:not([checked])");

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue; // The person opens and closes these.
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
}

// Every card and form has an id, so none ever turns into another, and a reply box stays with its message.
function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.matches?.("form[data-edited], form:focus-within, [data-dialog]")) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = fresh.data);
  copyAttributes(old, fresh);
  const named = new Map([...old.children].filter(idOf).map((child) => [idOf(child), child]));
  const others = [...old.childNodes].filter((child) => !idOf(child));
  const wanted = new Set([...fresh.childNodes].map((child) => {
    const index = idOf(child) ? -1 : others.findIndex((other) => other.nodeName === child.nodeName);
    const twin = index < 0 ? named.get(idOf(child)) : others.splice(index, 1)[0];
    if (twin) patch(twin, child);
    return twin ?? child;
  }));
  for (const child of [...old.childNodes].filter((child) => !wanted.has(child))) {
    if (hasDraft(child) || isTickedByThePerson(child)) child.setAttribute("data-left", "");
    else child.remove();
  }
  arrange(old, wanted);
}

// A node that is moved loses its cursor, its selection and how far it is scrolled. So cards stay where they are while
// their order allows it, the one with the cursor always does, and the rest is put around them.
function arrange(parent, wanted) {
  const places = new Map([...parent.childNodes].map((child, place) => [child, place]));
  const focused = [...wanted].find((child) => child.contains(document.activeElement));
  let next = parent.firstChild;
  const isAhead = (child) => places.get(child) >= places.get(next);
  for (const child of wanted) {
    while (next && !wanted.has(next)) next = next.nextSibling;
    const wouldPassTheCursor = isAhead(focused) && places.get(focused) < places.get(child);
    if (child === next || child === focused || (idOf(child) && isAhead(child) && !wouldPassTheCursor)) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

const cardsOf = (region) => [...region.querySelectorAll("[id]")].map(idOf).join();

function update(page, afterAnAction) {
  paused.hidden = true;
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    // Another button must not slide under a pointer that is about to click.
    const isAimedAt = !afterAnAction && matchMedia("(hover)").matches && region.querySelector("button:hover");
    if (fresh && isAimedAt && cardsOf(region) !== cardsOf(fresh)) [stale, paused.hidden] = [true, false];
    else if (fresh) patch(region, fresh);
  }
  restoreDrafts();
}

async function refresh(afterAnAction = false) {
  isBehind = stale && busy && paused.hidden;
  if (!stale || busy) return;
  [stale, busy] = [false, true];
  const began = performance.now();
  try {
    const response = await fetch(document.body.dataset.source || location.href);
    if (!response.ok) return;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    document.title = page.title;
    document.body.dataset.source ||= page.body.dataset.source;
    guardingDialogs(() => holdingTheView(() => update(page, afterAnAction)));
    screenIsDue = performance.now() + Math.min(REST_FACTOR * (performance.now() - began), LONGEST_REST);
  } catch {
    stale = events?.readyState === EventSource.OPEN;
  } finally {
    busy = false;
  }
  if (isBehind) refresh();
}

// A browser allows six connections to a server, so hidden tabs give theirs up, and only look now and then.
function listen() {
  events?.close();
  if (document.hidden) return;
  events = new EventSource("events");
  events.onmessage = () => {
    if (!offline.hidden) document.dispatchEvent(new Event("reconnected"));
    offline.hidden = stale = true;
    refresh();
  };
  events.onerror = () => { offline.hidden = false; };
}

function tick() {
  if (!document.hidden && events?.readyState === EventSource.CLOSED) return listen();
  const changesUntold = events?.readyState === EventSource.OPEN && document.querySelector("[data-from-a-screen], [data-running]");
  if (changesUntold && !busy && performance.now() > screenIsDue) stale = true;
  refresh();
}

listen();
setInterval(tick, 1000);
setInterval(() => { stale ||= document.hidden; }, 20_000); // For the count in the tab's title.
document.addEventListener("visibilitychange", listen);
document.addEventListener("pointerout", ({ target }) => target.matches("button") && refresh());
document.addEventListener("acted", async () => {
  while (busy) await new Promise((done) => setTimeout(done, 20));
  stale = true;
  refresh(true);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector("[type=search]").focus();
  }
});
if (!location.hash) land();
