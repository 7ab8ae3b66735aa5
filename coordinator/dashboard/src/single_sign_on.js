// Sign-in through the coordinator's OpenID Connect provider, by the authorization code flow with PKCE.

const TIMEOUT_MS = 30000;
/** The fraction of an ID token's lifetime after which it is renewed. */
const RENEWAL_AGE = 0.75;
/** The page without its query and fragment, which must be a redirect URI of the client. */
const redirectUrl = location.origin + location.pathname;

/** @typedef {{id_token: string, refresh_token: string | null, lifetime_seconds: number}} TokenSet */

/**
 * Throws the response's message, with `isRefused` unless a retry may succeed.
 * @param {string} path @param {object} [body]
 */
async function callRoute(path, body) {
  const post = body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`auth/${path}`, { signal: AbortSignal.timeout(TIMEOUT_MS), ...post });
  if (response.ok) return response.json();
  throw Object.assign(new Error((await response.text()).slice(0, 300)), { isRefused: response.status < 500 });
}

/** Returns the provider's URL, or null if there is none. @returns {Promise<string | null>} */
export const fetchIssuer = async () => (await callRoute("config")).issuer;

/** Navigates to the provider. */
export async function startSignIn() {
  const { url, state, verifier } = await callRoute("start", { redirect_url: redirectUrl });
  sessionStorage.setItem("signInFlow", JSON.stringify({ state, verifier, hash: location.hash }));
  location.assign(url);
}

/** Whether the provider has redirected to this page. */
export const isSignInResponse = () => new URLSearchParams(location.search).has("state");

/** Redeems the code in the URL, restores the view that started the flow, and returns the ID token. */
export async function completeSignIn() {
  const query = new URLSearchParams(location.search);
  const flow = JSON.parse(sessionStorage.getItem("signInFlow") ?? "null");
  sessionStorage.removeItem("signInFlow");
  history.replaceState(null, "", redirectUrl + (flow?.hash ?? ""));
  if (!flow || flow.state !== query.get("state")) throw new Error("this tab did not start the sign-in");
  const code = query.get("code");
  if (!code) throw new Error(query.get("error_description") ?? query.get("error") ?? "the provider sent no code");
  return saveTokens(await callRoute("redeem", { redirect_url: redirectUrl, code, verifier: flow.verifier }));
}

export const clearSignIn = () => sessionStorage.removeItem("signIn");

/** @param {TokenSet} tokens */
function saveTokens(tokens) {
  const renewalTime = Date.now() + RENEWAL_AGE * 1000 * tokens.lifetime_seconds;
  sessionStorage.setItem("signIn", JSON.stringify({ ...tokens, renewalTime }));
  return tokens.id_token;
}

/** Shared by concurrent requests, since a provider may accept a refresh token only once. @type {Promise<string> | undefined} */
let renewal;

/**
 * Returns the current ID token, or undefined without a sign-in. If the renewal fails, it returns the old token while
 * that is valid. Afterwards an outage is an error, and a refusal leads to the sign-in page.
 * @returns {Promise<string | undefined>}
 */
export async function getIdToken() {
  const saved = JSON.parse(sessionStorage.getItem("signIn") ?? "null");
  if (!saved?.refresh_token || Date.now() < saved.renewalTime) return saved?.id_token;
  const isCurrent = () => sessionStorage.getItem("signIn") === JSON.stringify(saved);
  renewal ??= callRoute("refresh", { refresh_token: saved.refresh_token })
    .then((tokens) => (isCurrent() ? saveTokens(tokens) : tokens.id_token))
    .finally(() => {
      renewal = undefined;
    });
  return renewal.catch((error) => {
    if (error.isRefused && isCurrent())
      sessionStorage.setItem("signIn", JSON.stringify({ ...saved, refresh_token: null }));
    const expiryTime = saved.renewalTime + (1 - RENEWAL_AGE) * 1000 * saved.lifetime_seconds;
    if (error.isRefused || Date.now() < expiryTime) return saved.id_token;
    throw error;
  });
}
