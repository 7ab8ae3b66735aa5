// The sign-in page.

import { connection, getSavedToken, saveToken } from "./api.js";
import { renderHint } from "./components.js";
import { fetchIssuer, startSignIn } from "./single_sign_on.js";
import { h, useEffect, useLayoutEffect, useRef, useState } from "./vendor.js";

/** @param {{signInError: string}} props `signInError` is why the provider's response was not accepted. */
export function SignInPage({ signInError }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  const providerButton = useRef(/** @type {HTMLButtonElement | null} */ (null));
  const [issuer, setIssuer] = useState(/** @type {string | null} */ (null));
  const [startError, setStartError] = useState("");
  useEffect(() => void fetchIssuer().then(setIssuer, () => {}), []);
  useLayoutEffect(
    () => (input.current?.value ? undefined : (providerButton.current ?? input.current)?.focus()),
    [issuer],
  );
  /** @param {SubmitEvent} event */
  const onSubmit = (event) => {
    event.preventDefault();
    saveToken(input.current?.value.trim() ?? "");
  };
  const onClick = () => startSignIn().catch((error) => setStartError(error.message));
  const field = {
    ref: input,
    name: "token",
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    autocomplete: "current-password",
  };
  const failure = startError || (!getSavedToken() && signInError);
  const alert = failure ? `Failed: ${failure}.` : getSavedToken() && `Refused: ${connection.authError}.`;
  const form = h(
    "form",
    { class: "card sign-in", onSubmit },
    h("h1", null, "Sign in"),
    alert && h("p", { class: "notice bad", role: "alert" }, alert),
    issuer &&
      h(
        "button",
        { ref: providerButton, type: "button", class: "primary", onClick },
        `Sign in with ${new URL(issuer).host}`,
      ),
    h("label", null, issuer ? "Or use a token" : "Token", h("input", field)),
    renderHint("A viewer's token is enough to read. It is kept until this tab closes."),
    h("button", { type: "submit", class: issuer ? undefined : "primary" }, "Sign in"),
  );
  return [h("header", null, h("strong", null, "stemloop")), h("main", null, form)];
}
