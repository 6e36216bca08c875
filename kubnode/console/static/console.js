// Every page works without this. It adds the "/" key, and keeps the parts marked data-live up to date.
"use strict";

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  const typing = event.target.matches("input:not([type=radio], [type=checkbox]), textarea, select");
  if (search && event.key === "/" && !typing && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});

async function refresh() {
  const shown = document.querySelector("[data-live]");
  if (!shown) return;
  if (!document.hidden) {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) }).catch(() => null);
    if (response?.redirected) return location.reload(); // the session has ended
    const text = response?.ok ? await response.text().catch(() => "") : "";
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById(shown.id);
    document.getElementById("stale").hidden = Boolean(fresh);
    if (fresh && fresh.innerHTML !== shown.innerHTML && !inUse(shown)) replace(shown, fresh);
  }
  setTimeout(refresh, 1000 * shown.dataset.live);
}

function inUse(part) {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && part.contains(selection.anchorNode);
  return selecting || part.querySelector("details[open], .review:focus-within");
}

function replace(shown, fresh) {
  const controls = (part) => [...part.querySelectorAll("a, button, summary")];
  const name = (control) => control.getAttribute("href") ?? control.form?.action ?? control.textContent;
  const focused = controls(shown).find((control) => control === document.activeElement);
  shown.replaceWith(fresh);
  if (focused) controls(fresh).find((control) => name(control) === name(focused))?.focus({ preventScroll: true });
}

setTimeout(refresh, 2000);
