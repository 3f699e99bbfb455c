// Keyboard shortcuts, row selection, note drafts and case leases. Every page also works without this script.
"use strict";

const queryAll = (selector) => [...document.querySelectorAll(selector)];
const verdictForm = document.getElementById("verdict");
const shortcutsToggle = document.getElementById("keys-on");
const LEASE_RENEWAL_INTERVAL_MS = 60_000;

shortcutsToggle.checked = localStorage.getItem("keys") !== "off";
shortcutsToggle.addEventListener("change", () => {
  localStorage.setItem("keys", shortcutsToggle.checked ? "on" : "off");
});
for (const button of queryAll("[data-opens]")) {
  button.addEventListener("click", () => document.getElementById(button.dataset.opens).showModal());
}

function moveRowFocus(step) {
  const links = queryAll("[data-opens-row]");
  const row = document.activeElement.closest("[data-row]");
  const index = links.findIndex((link) => link.closest("[data-row]") === row);
  links[Math.min(Math.max(index + step, 0), links.length - 1)]?.focus();
}

const rowShortcuts = {
  j: () => moveRowFocus(1),
  k: () => moveRowFocus(-1),
  x: () => document.activeElement.closest("[data-row]")?.querySelector("[name=number]")?.click(),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input:not([type=checkbox]), select, textarea")) {
    const shouldBlur =
      event.key === "Escape" || (event.key === "Enter" && event.target.matches("input[name=note], .detail input, input.amount"));
    if (shouldBlur) event.target.blur();
    return;
  }
  if (!shortcutsToggle.checked || document.querySelector("dialog[open]")) return;
  const key = event.key.toLowerCase();
  const control = queryAll("[data-key]").find((element) => element.dataset.key.split(" ").includes(key));
  if (Object.hasOwn(rowShortcuts, key)) rowShortcuts[key]();
  // Key auto-repeat must not submit verdicts on successive cases.
  else if (event.repeat || !control?.offsetParent) return;
  else if (control.matches("input")) control.focus();
  else control.click();
  event.preventDefault();
});

// A second submit while the first is in flight would store a second verdict.
let submittedForm = null;
function endSubmission() {
  submittedForm = null;
  document.body.classList.remove("sending");
}
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target === submittedForm) event.preventDefault();
  submittedForm = event.target;
  document.body.classList.add("sending");
});
// This fires when the user stops a submission, which leaves the page in place.
window.navigation?.addEventListener("navigateerror", endSubmission);
addEventListener("pageshow", () => {
  endSubmission();
  if (verdictForm) updateSelectionCount();
});

function updateSelectionCount() {
  const formData = new FormData(verdictForm);
  const count = formData.getAll("number").length + (formData.get("unlisted")?.split(" ").length ?? 0);
  const isCountVisible = count > 1 || verdictForm.matches(".for-ticked");
  const label = `For ${count} record${count > 1 ? "s" : ""}`;
  verdictForm.elements.covered.value = isCountVisible ? label : "";
}

document.addEventListener("change", ({ target }) => {
  const undecidedCheckboxes = queryAll("[data-undecided]");
  const selectionCheckboxes = [...undecidedCheckboxes, ...queryAll("[name=unlisted]")];
  const checkboxesByScope = {
    listed: undecidedCheckboxes,
    selection: selectionCheckboxes,
    claim: queryAll("[data-claim-line]"),
  };
  if (target.dataset.ticksAll) {
    const scope = target.dataset.ticksAll;
    const checkboxes =
      target.checked || scope === "claim" ? checkboxesByScope[scope] : queryAll("[form=verdict]:not([data-claim-line])");
    for (const checkbox of checkboxes) checkbox.checked = target.checked;
  }
  for (const toggle of queryAll("[data-ticks-all]")) {
    toggle.checked = checkboxesByScope[toggle.dataset.ticksAll].every((checkbox) => checkbox.checked);
  }
  if (target.matches(".filters select")) target.form.requestSubmit();
  if (verdictForm) updateSelectionCount();
});

// A note stays in the tab's storage until a page shows that the server has stored it.
const savedNote = document.querySelector("[data-saved-note]")?.dataset.savedNote;
for (const [key, draft] of Object.entries(sessionStorage)) {
  if (draft.trim() === savedNote) sessionStorage.removeItem(key);
}
if (verdictForm) {
  const key = verdictForm.dataset.draftKey;
  const noteInput = verdictForm.elements.note;
  if (sessionStorage.getItem(key)?.trim() === noteInput.dataset.storedNote) sessionStorage.removeItem(key);
  noteInput.value = sessionStorage.getItem(key) ?? noteInput.value;
  noteInput.addEventListener("input", () => sessionStorage.setItem(key, noteInput.value));
}
document.querySelector("[action='/signout']")?.addEventListener("submit", () => sessionStorage.clear());

if (verdictForm?.dataset.holds) {
  const body = new URLSearchParams({ number: verdictForm.dataset.holds });
  const renewLease = () =>
    document.hidden || fetch("/hold", { method: "POST", body }).catch(() => {});
  renewLease();
  setInterval(renewLease, LEASE_RENEWAL_INTERVAL_MS);
  document.addEventListener("visibilitychange", renewLease);
}
