// The token of a console with no password. It comes in the URL's fragment, which no request
// carries, and is kept in this origin's storage. A cookie would go to every port of the host.

import { linkWith, route } from "./route.js";

const NAME = "workqueue-token";
let given; // for a browser that refuses storage

/** Takes a token out of the URL, so that no link that is copied from the page holds it. */
export function adoptToken() {
  const { token } = route();
  if (!token) return;
  try {
    localStorage.setItem(NAME, token);
  } catch {
    given = token;
  }
  history.replaceState(null, "", linkWith({ token: null }));
}

export function forgetToken() {
  given = null;
  if (stored()) localStorage.removeItem(NAME);
}

export function authorization() {
  const token = given ?? stored();
  return token ? { Authorization: `Bearer ${encodeURIComponent(token)}` } : {};
}

function stored() {
  try {
    return localStorage.getItem(NAME);
  } catch {
    return null;
  }
}
