// Reviews wait in the browser's storage until the node has them. Every page sends those of its own user.
"use strict";

const outbox = (() => {
  const PREFIX = "kubnode review ";
  const RETRY_MS = 3000;
  const entries = () =>
    Object.keys(localStorage)
      .filter((key) => key.startsWith(PREFIX))
      .map((key) => ({ key, text: localStorage.getItem(key) }))
      .map((entry) => ({ ...JSON.parse(entry.text), ...entry }));
  const own = () => entries().filter((entry) => entry.reader === document.body.dataset.user);
  let [isLate, retry] = [false, null];

  // True once there is nothing more to try.
  async function send({ key, text, job, reader, review, made }) {
    const age_s = Math.max(Date.now() - made, 0) / 1000;
    const body = new URLSearchParams({ csrf: document.body.dataset.csrf, reader, age_s, review: JSON.stringify(review) });
    const options = { method: "POST", body, redirect: "manual", headers: { Accept: "application/json" } };
    const response = await fetch(`/jobs/${job}/review`, { ...options, signal: AbortSignal.timeout(15000) }).catch(() => null);
    const answer = await response?.json().catch(() => null); // a proxy's own page is no answer
    const isRefused = [400, 404, 409, 413].includes(response?.status) && answer?.error;
    if (response?.type === "opaqueredirect" || response?.status === 403) checkSession();
    if (!answer?.saved && !isRefused) return false;
    if (localStorage.getItem(key) !== text) return true; // it has been corrected meanwhile
    if (isRefused) localStorage.setItem(key, JSON.stringify({ ...JSON.parse(text), refusal: answer.error }));
    else localStorage.removeItem(key);
    dispatchEvent(new CustomEvent("reviewsent", { detail: { job, saved: !isRefused } }));
    return true;
  }

  // One tab at a time, so that a review cannot overtake its correction.
  const flush = () =>
    (navigator.locks?.request.bind(navigator.locks) ?? ((_, work) => work()))("outbox", async () => {
      clearTimeout(retry);
      isLate = false;
      for (const entry of own().filter((each) => !each.refusal)) isLate = !(await send(entry)) || isLate;
      if (isLate) retry = setTimeout(flush, RETRY_MS);
      show();
    });

  function show() {
    const isLogin = location.pathname === "/login";
    const waiting = (isLogin ? entries() : own()).filter((entry) => !entry.refusal).length;
    const lines = own().filter((entry) => entry.refusal).map(refusal);
    if (waiting && (isLate || isLogin)) {
      const until = isLogin ? "the same reader logs in here" : "the node answers";
      lines.push(message("warn", `${waiting} review${waiting > 1 ? "s are" : " is"} kept in this browser, and will be saved when ${until}.`));
    }
    document.getElementById("outbox")?.replaceChildren(...lines);
  }

  function message(tone, textContent) {
    return Object.assign(document.createElement("p"), { className: `message row ${tone}`, role: "alert", textContent });
  }

  function refusal({ key, job, refusal }) {
    const line = message("bad", `The review of job ${job} was not saved. ${refusal}`);
    const onclick = () => (localStorage.removeItem(key), show());
    line.append(Object.assign(document.createElement("button"), { textContent: "Dismiss", onclick }));
    return line;
  }

  addEventListener("DOMContentLoaded", flush);
  return {
    put(job, review) {
      const reader = document.body.dataset.user;
      localStorage.setItem(`${PREFIX}${job} ${reader}`, JSON.stringify({ job, reader, review, made: Date.now() }));
      flush();
    },
    waiting: () => own().filter((entry) => !entry.refusal),
  };
})();
