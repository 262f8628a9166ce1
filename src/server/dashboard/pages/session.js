// Keeps the token for as long as the tab is open. It is no cookie, so the browser never sends it by itself.

const tabs = new BroadcastChannel("longshore");

export function token() {
  return sessionStorage.getItem("token");
}

/** @param {string} text */
export function signIn(text) {
  sessionStorage.setItem("token", text);
  sessionStorage.removeItem("refusal");
  location.reload();
}

/** @param {string} refusal Why the user has to sign in again, if they have not asked to. */
export function signOut(refusal = "") {
  sessionStorage.removeItem("token");
  sessionStorage.setItem("refusal", refusal);
  if (!refusal) tabs.postMessage({ signsOut: true });
  location.reload();
}

export function refusal() {
  return sessionStorage.getItem("refusal");
}

/** Takes the token out of a link, so that it stays neither in the address bar nor in the history. */
export function takeTokenFromLink() {
  const given = location.hash.match(/^#token=(\w+)$/);
  if (!given) return false;
  sessionStorage.setItem("token", given[1]);
  history.replaceState(null, "", "#/");
  return true;
}

/** Lets a link that is opened in a new tab work, by asking the other tabs of this dashboard for their token. */
export function shareWithOtherTabs() {
  tabs.onmessage = ({ data }) => {
    if (data.asks && token()) tabs.postMessage({ token: token() });
    else if (data.token && !token()) signIn(data.token);
    else if (data.signsOut && token()) signOut("You have signed out in another tab.");
  };
  if (!token() && refusal() === null) tabs.postMessage({ asks: true });
}
