// Requests to the console's server. A failure is an Error whose message can be shown.

import { authorization, forgetToken } from "./token.js";

const READ_TIMEOUT = 15000;

function url(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  // Not the document's own URL, which may hold a password: fetch refuses those.
  return new URL(`api/${path}?${new URLSearchParams(given)}`, location.origin + location.pathname);
}

export const get = (path, query) =>
  send(url(path, query), { signal: AbortSignal.timeout(READ_TIMEOUT) }).then((reply) => reply.json());

export const post = (path, body) =>
  send(url(path), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  }).then((reply) => reply.json());

/** Saves a reply as a file. A plain link could not carry the token. */
export async function download(path, query) {
  const reply = await send(url(path, query), {});
  const [, name] = /filename="(.*)"/.exec(reply.headers.get("Content-Disposition"));
  const href = URL.createObjectURL(await reply.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), READ_TIMEOUT);
}

async function send(target, options) {
  const headers = { ...options.headers, ...authorization() };
  const response = await fetch(target, { ...options, headers }).catch(() => {
    throw new Error("The console's server does not answer.");
  });
  if (response.ok) return response;
  // A console that has been given a password since would be sent the token in its place.
  if (response.headers.get("WWW-Authenticate")?.startsWith("Basic")) forgetToken();
  const { error } = await response.json().catch(() => ({}));
  const { status } = response;
  throw Object.assign(new Error(error ?? `The console's server answered ${status}.`), { status });
}
