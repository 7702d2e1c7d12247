// On each server event, fetch this page again and swap the regions that are marked data-live. Drafts lie outside them.
const here = new URL(location);
for (const key of ["token", "done"]) here.searchParams.delete(key);
history.replaceState(null, "", here);

const offline = document.getElementById("offline");
const rendered = new Map([...document.querySelectorAll("[data-live]")].map((region) => [region.id, region.innerHTML]));
let events, stale = false, busy = false;

function swap(region, fresh) {
  if (rendered.get(region.id) === fresh.innerHTML) return;
  // A button must not change under the pointer or the focus, nor a selection vanish.
  const aimedAt = region.hasAttribute("data-hold") && region.querySelector("form:hover, form:focus-within");
  if (aimedAt || (!getSelection().isCollapsed && region.contains(getSelection().anchorNode))) return void (stale = true);
  const focused = region.contains(document.activeElement) && document.activeElement.getAttribute("href");
  rendered.set(region.id, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  if (focused) region.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

async function refresh() {
  if (!stale || busy) return;
  [stale, busy] = [false, true];
  try {
    const response = await fetch(location.pathname === "/send" ? "/compose" : location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) return;
    document.title = page.title;
    for (const id of rendered.keys()) swap(document.getElementById(id), page.getElementById(id));
  } catch {
    stale = events?.readyState === EventSource.OPEN;
  } finally {
    busy = false;
  }
}

// A browser allows six connections to a server, so hidden tabs give theirs up.
function listen() {
  events?.close();
  if (document.hidden) return;
  events = new EventSource("/events");
  events.onmessage = () => { offline.hidden = stale = true; refresh(); };
  events.onerror = () => { offline.hidden = false; };
}

listen();
setInterval(refresh, 1000);
document.addEventListener("visibilitychange", listen);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector("[type=search]").focus();
  }
});
