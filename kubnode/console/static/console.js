// Only the review page needs a script. This one adds the key "/", keeps the parts marked data-live up to date,
// makes a double-click one action, and leaves a page whose session has ended.
"use strict";

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=radio], [type=checkbox]), textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const search = event.key === "/" && document.getElementById("search");
  if (!search) return;
  search.focus();
  search.select();
  event.preventDefault();
});

// The second click may land on the next page, on another row's button.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button, a.button")) event.preventDefault();
});

// Two slower clicks, or Enter twice, while the first answer is on its way.
let isPosting = false;
document.addEventListener("submit", (event) => {
  if (event.target.getAttribute("method") !== "post") return;
  if (isPosting) return event.preventDefault();
  isPosting = true;
  setTimeout(() => (isPosting = false), 30000); // the user may have stopped the request
});

async function checkSession() {
  const shown = document.body?.dataset.session;
  if (!shown || isPosting) return;
  const response = await fetch("/session", { redirect: "manual" }).catch(() => null);
  const hasEnded = response?.type === "opaqueredirect" || [401, 403].includes(response?.status);
  const hasChanged = response?.ok && (await response.text()) !== shown;
  if ((hasEnded || hasChanged) && !isPosting) {
    document.body.hidden = true;
    history.replaceState(null, "", location.pathname + location.search); // or a #fragment would keep the page
    location.replace(location.href);
  }
}

const tabs = new BroadcastChannel("session");
tabs.onmessage = checkSession;
document.addEventListener("visibilitychange", () => document.hidden || checkSession());
setInterval(checkSession, 15000);
addEventListener("pageshow", (event) => {
  isPosting = false;
  if (event.persisted) checkSession();
  if (location.pathname === "/login") tabs.postMessage("logged out");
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
