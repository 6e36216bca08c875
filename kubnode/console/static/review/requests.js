// Asks the node, and turns each way of failing into a sentence for the reader.

export class Unreachable extends Error {}

function unreachable() {
  throw new Unreachable("The node is not answering. Trying again…");
}

async function ask(path, fields) {
  const body = fields && new URLSearchParams({ csrf: document.body.dataset.csrf, ...fields });
  const options = { method: body ? "POST" : "GET", body, redirect: "manual", headers: { Accept: "application/json" } };
  const response = await fetch(path, options).catch(() => null);
  if (response?.ok) return response;
  if (response?.type === "opaqueredirect" || response?.status === 403) checkSession();
  if (!response || !response.status || response.status === 403 || response.status > 500) unreachable();
  throw new Error((await response.json().catch(() => ({}))).error ?? "The node refused the request.");
}

export const askJson = async (path, fields) => (await ask(path, fields)).json().catch(unreachable);
export const askBytes = async (path) => (await ask(path)).arrayBuffer().catch(unreachable);

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
