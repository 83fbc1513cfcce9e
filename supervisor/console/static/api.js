// Requests to the console's server. A failure is an Error whose message can be shown.

const READ_TIMEOUT = 15000;

export function url(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  // Not the document's own URL, which may hold a password: fetch refuses those.
  return new URL(`api/${path}?${new URLSearchParams(given)}`, location.origin + location.pathname);
}

export const get = (path, query) =>
  send(url(path, query), { signal: AbortSignal.timeout(READ_TIMEOUT) });

export const post = (path, body) =>
  send(url(path), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

async function send(target, options) {
  const response = await fetch(target, options).catch(() => {
    throw new Error("The console's server does not answer.");
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  const { status } = response;
  throw Object.assign(new Error(error ?? `The console's server answered ${status}.`), { status });
}
