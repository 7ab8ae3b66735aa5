// A real OpenID Connect provider on loopback: `node provider.js PORT REDIRECT_URL`. A test controls it under /test/.

import { createHmac, generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [port, redirectUrl] = process.argv.slice(2);
const issuer = `http://127.0.0.1:${port}`;
/** @type {Record<string, string[]>} */
const GROUPS = { ann: ["vision"], bob: ["other"] };
const settings = { isDown: false, lifetimeSeconds: 600, issuesRefreshTokens: true };

/** The provider's default pages load fonts from another host. @param {string} body */
const renderPage = (body) => `<!doctype html><link rel="icon" href="data:,"><main>${body}</main>`;

/** @param {"rsa" | "ec"} type */
function generateKey(type) {
  const options = type === "rsa" ? { modulusLength: 2048 } : { namedCurve: "P-256" };
  return { ...generateKeyPairSync(type, options), kid: randomUUID(), alg: type === "rsa" ? "RS256" : "ES256" };
}

/** Keeps sessions and grants when the provider is replaced. */
const records = new Map();

/** @param {string} model */
function createAdapter(model) {
  const findBy = (field) => async (value) =>
    records.values().find((payload) => payload.kind === model && payload[field] === value);
  return {
    upsert: async (id, payload) => void records.set(`${model}:${id}`, payload),
    find: async (id) => records.get(`${model}:${id}`),
    findByUid: findBy("uid"),
    findByUserCode: findBy("userCode"),
    consume: async (id) => void Object.assign(records.get(`${model}:${id}`), { consumed: Date.now() / 1000 }),
    destroy: async (id) => void records.delete(`${model}:${id}`),
    revokeByGrantId: async (id) => void records.delete(`Grant:${id}`),
  };
}

/** @param {ReturnType<typeof generateKey>[]} keys */
function createProvider(keys) {
  const renderForm = (id) => (context, form) => {
    context.body = renderPage(`${form}<button form="${id}">Continue</button>`);
  };
  return new Provider(issuer, {
    adapter: createAdapter,
    clients: [
      {
        client_id: "dashboard",
        client_secret: "test-only-client-secret",
        redirect_uris: [redirectUrl],
        grant_types: ["authorization_code", "refresh_token"],
      },
      {
        client_id: "cli",
        token_endpoint_auth_method: "none",
        response_types: [],
        grant_types: ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"],
      },
    ],
    jwks: { keys: keys.map(({ privateKey, kid, alg }) => ({ ...privateKey.export({ format: "jwk" }), kid, alg })) },
    cookies: { keys: ["test-only-cookie-key"] },
    claims: { email: ["email", "email_verified"], profile: ["groups"] },
    conformIdTokenClaims: false,
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, email: `${sub}@example.com`, email_verified: true, groups: GROUPS[sub] }),
    }),
    pkce: { required: () => true },
    issueRefreshToken: () => settings.issuesRefreshTokens,
    rotateRefreshToken: true,
    ttl: { IdToken: () => settings.lifetimeSeconds },
    renderError: (context, details) => {
      context.body = renderPage(details.error);
    },
    features: {
      devInteractions: { enabled: false },
      deviceFlow: {
        enabled: true,
        userCodeInputSource: renderForm("op.deviceInputForm"),
        userCodeConfirmSource: renderForm("op.deviceConfirmForm"),
        successSource: (context) => {
          context.body = renderPage("Approved");
        },
      },
    },
  });
}

let keys = [generateKey("rsa"), generateKey("ec")];
let provider = createProvider(keys);

/** Shows one button for each account, and grants every scope to the chosen one. */
async function handleInteraction(request, response) {
  if (request.method === "GET") {
    const buttons = Object.keys(GROUPS).map((name) => `<button name="account" value="${name}">${name}</button>`);
    response.setHeader("content-type", "text/html");
    return response.end(renderPage(`<form method="post">${buttons.join("")}</form>`));
  }
  const accountId = new URLSearchParams(await text(request)).get("account");
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}

/** Signs a token as an issuer of workload tokens would. `signer` selects a correct or an incorrect signature. */
function signToken({ claims, signer }) {
  const key = keys[signer === "ES256" ? 1 : 0];
  const alg = ["none", "HS256", "RS512"].includes(signer) ? signer : key.alg;
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const now = Math.floor(Date.now() / 1000);
  const message = `${encode({ alg, kid: key.kid })}.${encode({ iss: issuer, iat: now, exp: now + 600, ...claims })}`;
  const privateKey = signer === "foreign" ? generateKey("rsa").privateKey : key.privateKey;
  const signatures = {
    none: () => Buffer.alloc(0),
    HS256: () =>
      createHmac("sha256", key.publicKey.export({ type: "spki", format: "pem" }))
        .update(message)
        .digest(),
    RS512: () => sign("sha512", Buffer.from(message), privateKey),
  };
  const signature =
    signatures[signer]?.() ?? sign("sha256", Buffer.from(message), { key: privateKey, dsaEncoding: "ieee-p1363" });
  return `${message}.${signature.toString("base64url")}`;
}

const controlRoutes = {
  "/test/sign": signToken,
  "/test/configure": (changes) => void Object.assign(settings, changes),
  "/test/revoke": () => records.clear(),
  "/test/rotate": () => {
    keys = [generateKey("rsa"), generateKey("ec")];
    provider = createProvider(keys);
  },
};

createServer(async (request, response) => {
  if (Object.hasOwn(controlRoutes, request.url)) return response.end(controlRoutes[request.url](await json(request)));
  if (settings.isDown) return request.socket.destroy();
  if (request.url.startsWith("/interaction/")) return handleInteraction(request, response);
  return provider.callback()(request, response);
}).listen(Number(port), "127.0.0.1", () => console.error(`listening on ${issuer}`));
