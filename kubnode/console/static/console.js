// Every page works without this. It adds the keys "/" and 1 to 5, and keeps the parts marked data-live up to date.
"use strict";

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=radio], [type=checkbox]), textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const search = event.key === "/" && document.getElementById("search");
  const review = document.getElementsByName("review")[Number(event.key) - 1];
  if (search) {
    search.focus();
    search.select();
  } else if (review) {
    review.checked = true;
    document.getElementById("note").focus();
  } else return;
  event.preventDefault();
});

async function refresh() {
  const shown = document.querySelector("[data-live]");
  if (!shown) return;
  if (!document.hidden) {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) }).catch(() => null);
    if (response?.redirected) return location.reload(); // the session has ended
    const text = response?.ok ? await response.text().catch(() => "") : "";
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById(shown.id);
    document.getElementById("offline").hidden = Boolean(fresh);
    if (fresh && fresh.innerHTML !== shown.innerHTML && !inUse(shown)) replace(shown, fresh);
  }
  setTimeout(refresh, 1000 * shown.dataset.live);
}

// Someone may be about to copy a UID.
function inUse(part) {
  const selection = getSelection();
  return !selection.isCollapsed && part.contains(selection.anchorNode);
}

function replace(shown, fresh) {
  const controls = (part) => [...part.querySelectorAll("a, button")];
  const name = (control) => control.getAttribute("href") ?? control.form?.action;
  const focused = controls(shown).find((control) => control === document.activeElement);
  shown.replaceWith(fresh);
  if (focused) controls(fresh).find((control) => name(control) === name(focused))?.focus({ preventScroll: true });
}

setTimeout(refresh, 2000);
