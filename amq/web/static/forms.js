// Sends forms without leaving the page, and keeps each draft in the browser until it has been sent.
const said = document.getElementById("said");
const AWAY = "Nothing was sent, and your text is kept. Start amq ui if it has ended, open the URL that it prints, and send this again from there.";
let fading;

function say(words, isGood) {
  clearTimeout(fading);
  said.className = `banner ${isGood ? "good" : "bad"}`;
  said.textContent = words;
  if (isGood) fading = setTimeout(() => said.replaceChildren(), 4000);
}

const placeOf = (form) => `amq ${document.body.dataset.queue} ${form.dataset.draft}`;
const fieldsOf = (form) => [...form.querySelectorAll("textarea, input:not([type=file], [type=hidden]), [name=key], [name=session]")];
const nameOf = (field) => (field.type === "checkbox" ? `${field.name}=${field.value}` : field.name);

function keep(form) {
  const values = fieldsOf(form).map((field) => [nameOf(field), field.type === "checkbox" ? field.checked : field.value]);
  const isEmpty = !form.querySelector("textarea").value;
  form.toggleAttribute("data-edited", !isEmpty || !form.closest("[data-live]"));
  try {
    if (isEmpty) localStorage.removeItem(placeOf(form));
    else localStorage.setItem(placeOf(form), JSON.stringify(Object.fromEntries(values)));
  } catch {} // Storage may be full or off. The text is still on this page.
}

function restore(form) {
  let kept;
  try { kept = JSON.parse(localStorage.getItem(placeOf(form))); } catch {}
  if (!kept) return false;
  // Recipients that were ticked for another session, or before a link named one, are not the ones that are meant now.
  const keepsRecipients = kept.session === form.elements.session.value && !new URL(location).searchParams.has("to");
  for (const field of fieldsOf(form).filter((field) => nameOf(field) in kept && field.name !== "session")) {
    if (field.type !== "checkbox") field.value = kept[nameOf(field)];
    else if (keepsRecipients || !["to", "all"].includes(field.name)) field.checked = kept[nameOf(field)];
  }
  form.setAttribute("data-edited", "");
  form.closest("details")?.setAttribute("open", "");
  return true;
}

export const restoreDrafts = () => document.querySelectorAll("[data-draft]:not([data-edited])").forEach(restore);

// Another tab has edited a draft, or sent it.
addEventListener("storage", ({ key }) => {
  for (const form of document.querySelectorAll("[data-draft]")) {
    if (placeOf(form) !== key || restore(form)) continue;
    form.querySelector("textarea").value = "";
    form.querySelector("[name=key]").value = crypto.randomUUID();
    form.removeAttribute("data-edited");
  }
});

const announce = (form, isDone) => document.dispatchEvent(new CustomEvent("acted", { detail: { form, isDone } }));

function finish(form, answer) {
  if (form.dataset.draft) {
    form.reset();
    form.querySelector("textarea").value = "";
    form.querySelector("[name=key]").value = crypto.randomUUID();
    keep(form);
  }
  form.removeAttribute("data-edited");
  form.closest("details")?.removeAttribute("open");
  if (form.hasAttribute("data-leave")) return location.assign(answer.location);
  document.activeElement.blur();
  say(answer.notice, true);
  announce(form, true);
}

// The page may have been out of date, so it is loaded again.
function refuse(form, answer) {
  say(answer.problem);
  announce(form, false);
}

document.addEventListener("input", ({ target: { form } }) => {
  if (form?.dataset.draft) keep(form);
  else form?.setAttribute("data-edited", "");
});

// The second click of a double click may land on a button that has only just come to be there.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
  if (event.target === said) said.replaceChildren();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) {
    event.target.form.requestSubmit();
  }
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  const boxes = form.querySelectorAll("textarea");
  form.ariaBusy = "true";
  for (const box of boxes) box.readOnly = true; // What was typed now would be cleared with the rest.
  try {
    const body = new FormData(form, event.submitter);
    const response = await fetch(form.getAttribute("action"), { method: "POST", body, headers: { accept: "application/json" } });
    if (response.status === 401) return say(AWAY);
    const answer = await response.json();
    if (response.ok) finish(form, answer);
    else refuse(form, answer);
  } catch {
    say(AWAY.replace("Nothing was sent", "amq ui gave no answer"));
  } finally {
    form.ariaBusy = null;
    for (const box of boxes) box.readOnly = false;
  }
});

restoreDrafts();
