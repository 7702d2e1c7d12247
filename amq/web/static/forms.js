// Sends forms without leaving the page, and keeps each draft in the browser until it has been sent.
const said = document.getElementById("said");
const AWAY = "Nothing was sent, and your text is kept. Start amq ui if it has ended, open the URL that it prints, and send this again from there.";
let fading;
let refused; // The form whose failure the banner tells.

function say(words, isGood) {
  clearTimeout(fading);
  said.className = `banner ${isGood ? "good" : "bad"}`;
  said.textContent = words;
  if (isGood) fading = setTimeout(() => said.replaceChildren(), 4000);
}

// An error goes when its cause may have: its form is edited or sent again, or the server is back.
function takeBackError() {
  if (said.classList.contains("bad")) said.replaceChildren();
}
document.addEventListener("reconnected", takeBackError);

const placeOf = (form) => `amq ${document.body.dataset.queue} ${form.dataset.draft}`;
const fieldsOf = (form) => [...form.querySelectorAll("textarea, input:not([type=file], [type=hidden]), [name=key], [name=session]")];
const nameOf = (field) => (field.type === "checkbox" ? `${field.name}=${field.value}` : field.name);
const filesOf = (form) => [...(form.querySelector("[type=file]")?.files ?? [])];

function keep(form) {
  const values = fieldsOf(form).map((field) => [nameOf(field), field.type === "checkbox" ? field.checked : field.value]);
  values.push(["files", filesOf(form).map((file) => file.name)]);
  const isEmpty = !form.querySelector("textarea").value && !form.elements.subject?.value;
  form.toggleAttribute("data-edited", !isEmpty || !form.closest("[data-live]"));
  try {
    if (isEmpty) localStorage.removeItem(placeOf(form));
    else localStorage.setItem(placeOf(form), JSON.stringify(Object.fromEntries(values)));
  } catch {} // Storage may be full or off. The text is still on this page.
}

// What a draft had, and its form does not have again.
function lossesOf(form, kept, keepsRecipients) {
  const ticked = new Set(keepsRecipients ? fieldsOf(form).filter((field) => field.checked).map(nameOf) : []);
  const recipients = Object.keys(kept).filter((name) => /^(to|all)=/.test(name) && kept[name] && !ticked.has(name));
  const names = recipients.map((name) => (name === "all=1" ? "everyone" : name.slice("to=".length)));
  const losses = [];
  if (names.length) losses.push(`This draft was for ${names.join(", ")} in ${kept.session || "the base root"}. Check who gets it.`);
  if (kept.files?.length && !filesOf(form).length) losses.push(`A draft keeps no files. Attach ${kept.files.join(", ")} again.`);
  return losses.join(" ");
}

function restore(form) {
  let kept;
  try { kept = JSON.parse(localStorage.getItem(placeOf(form))); } catch {}
  if (!kept) return false;
  const query = new URL(location).searchParams;
  if (form.dataset.draft === "write" && !query.size && kept.session !== form.elements.session.value) {
    location.replace(`compose?${new URLSearchParams({ session: kept.session })}`);
  }
  // Recipients that were ticked for another session, or before a link named one, are not the ones that are meant now.
  const keepsRecipients = kept.session === form.elements.session.value && !query.has("to");
  for (const field of fieldsOf(form).filter((field) => nameOf(field) in kept && field.name !== "session")) {
    if (field.type !== "checkbox") field.value = kept[nameOf(field)];
    else if (keepsRecipients || !["to", "all"].includes(field.name)) field.checked = kept[nameOf(field)];
  }
  form.querySelector(".losses").textContent = lossesOf(form, kept, keepsRecipients);
  form.setAttribute("data-edited", "");
  form.closest("details")?.setAttribute("open", "");
  return true;
}

export const restoreDrafts = () => document.querySelectorAll("[data-draft]:not([data-edited])").forEach(restore);

function empty(form) {
  form.reset();
  form.querySelector("textarea").value = "";
  form.querySelector(".losses").replaceChildren();
  form.querySelector("[name=key]").value = crypto.randomUUID();
}

// Another tab has edited a draft, or sent it.
addEventListener("storage", ({ key }) => {
  for (const form of document.querySelectorAll("[data-draft]")) {
    if (placeOf(form) !== key || restore(form)) continue;
    empty(form);
    form.removeAttribute("data-edited");
  }
});

const announce = (form, isDone) => document.dispatchEvent(new CustomEvent("acted", { detail: { form, isDone } }));

function finish(form, answer) {
  if (form.dataset.draft) {
    empty(form);
    keep(form);
  }
  form.removeAttribute("data-edited");
  form.closest("details")?.removeAttribute("open");
  const showsOlderMail = form.dataset.draft && document.getElementById("later"); // What was sent would not show here.
  if (form.hasAttribute("data-leave") || showsOlderMail) return location.assign(answer.location);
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
  if (form === refused) takeBackError();
  if (form?.dataset.draft) keep(form);
  else form?.setAttribute("data-edited", "");
});

// The second click of a double click may land on a button that has only just come to be there.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
  if (event.target === said) said.replaceChildren();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  if ((event.ctrlKey || event.metaKey) && event.target.matches("textarea")) event.target.form.requestSubmit();
  if (event.target.matches("[name=subject]")) {
    event.preventDefault();
    event.target.form.querySelector("textarea").focus();
  }
});

// A browser refuses to read a file that has changed since it was picked, and reports that as a network error.
async function changedFile(form) {
  for (const file of filesOf(form)) {
    try { await file.slice(0, 1).arrayBuffer(); } catch { return file.name; }
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  const boxes = form.querySelectorAll("textarea");
  form.ariaBusy = "true";
  refused = form;
  takeBackError();
  for (const box of boxes) box.readOnly = true; // What was typed now would be cleared with the rest.
  try {
    const body = new FormData(form, event.submitter);
    const response = await fetch(form.getAttribute("action"), { method: "POST", body, headers: { accept: "application/json" } });
    if (response.status === 401) return say(AWAY);
    const answer = await response.json();
    if (response.ok) finish(form, answer);
    else refuse(form, answer);
  } catch {
    const name = await changedFile(form);
    if (name) say(`Nothing was sent: ${name} has changed or gone since you picked it. Attach it again.`);
    else say(AWAY.replace("Nothing was sent", "amq ui gave no answer"));
  } finally {
    form.ariaBusy = null;
    for (const box of boxes) box.readOnly = false;
  }
});

restoreDrafts();
