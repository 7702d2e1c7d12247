// Keeps a tap that was meant for one thing from answering a dialog that an update has put in its place.
const PAUSE = 1500; // Milliseconds. A finger that is on its way has landed by then.
const NUDGE = 4; // Pixels by which buttons may move and still count as in their place.

const dialogs = () => [...document.querySelectorAll("[data-dialog]")];
const choicesOf = (form) => form.querySelector(".choices");
const lockOf = (form) => form.querySelector(".lock");
const topOf = (form) => choicesOf(form).getBoundingClientRect().top;
const pauses = new WeakMap();

// The dialogs that this page has shown and the person has not answered here, also those that have gone since.
let unanswered = new Set(dialogs());

// While the person may have another dialog in mind, no pause is long enough.
function turnOff(form) {
  clearTimeout(pauses.get(form));
  choicesOf(form).disabled = true;
  if ([...unanswered].some((other) => other !== form)) lockOf(form).hidden = false;
  if (lockOf(form).hidden) pauses.set(form, setTimeout(() => { choicesOf(form).disabled = false; }, PAUSE));
  unanswered.add(form);
}

// Run `update`, and turn off the buttons of each dialog that it has brought or moved.
export function guardingDialogs(update) {
  const before = new Map(dialogs().map((form) => [form, topOf(form)]));
  update();
  for (const form of dialogs()) { // From the top down, since a lock moves what is below it.
    if (!before.has(form) || Math.abs(topOf(form) - before.get(form)) > NUDGE) turnOff(form);
  }
}

document.addEventListener("click", (event) => {
  const form = event.target.closest(".lock button")?.form;
  if (!form || event.defaultPrevented) return;
  unanswered = new Set(dialogs());
  lockOf(form).hidden = true;
  choicesOf(form).disabled = false;
});

document.addEventListener("acted", ({ detail: { form, isDone } }) => isDone && unanswered.delete(form));
