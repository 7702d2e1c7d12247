// Keeps what the person is reading or typing in its place on the screen, and lands a page on what they came for.
const newer = document.getElementById("newer");
const topOf = (element) => element.getBoundingClientRect().top;
const lastMessage = () => [...document.querySelectorAll("#thread > article")].at(-1);

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// The box with the cursor, and then the cards in view. At the top of a page, news is meant to push the rest down.
function anchors() {
  const box = document.activeElement.matches("textarea, input, select") ? [document.activeElement] : [];
  const cards = scrollY > 0 ? document.querySelectorAll("main :is(article, li[id], form.card, div.card)") : [];
  return [...box, ...cards].filter(isInView);
}

// Not every browser anchors its scrolling, so the style sheet turns that off and this does it for all.
export function holdingTheView(update) {
  const before = anchors().map((element) => [element, topOf(element)]);
  const last = lastMessage();
  update();
  const [anchor, top] = before.find(([element]) => element.isConnected) ?? [];
  if (anchor) scrollBy(0, topOf(anchor) - top);
  if (lastMessage() !== last && topOf(lastMessage()) > innerHeight) newer.hidden = false;
}

addEventListener("scroll", () => { newer.hidden ||= topOf(lastMessage()) < innerHeight; });
newer.addEventListener("click", () => lastMessage().scrollIntoView());

export function land() {
  const hit = document.querySelector(".found mark");
  hit?.closest("details")?.setAttribute("open", "");
  if (hit) hit.scrollIntoView({ block: "center", inline: "center" });
  else document.querySelector("[data-landing]")?.scrollIntoView();
}
