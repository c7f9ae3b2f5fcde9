// The sign-in page.

import { get } from "../api/admin.js";
import { keepKey, setClock, signOut, useKey } from "../api/session.js";
import { h } from "../ui/dom.js";
import { form, input } from "../ui/form.js";
import { notice } from "../ui/parts.js";

const explanations = {
  InvalidAccessKeyId: "This site has no such access key, or it has expired.",
  SignatureDoesNotMatch: "The secret key is wrong. If you are sure of it, check that a proxy passes on the Host header.",
};

export function signInPage(reason, enter) {
  async function submit({ access, secret }) {
    await setClock();
    useKey(access.trim(), secret.trim());
    const description = await get("session").catch((error) => {
      signOut();
      throw new Error(explanations[error.code] ?? error.message);
    });
    keepKey();
    enter(description);
  }

  return h("main.signin", h("div.card.stack",
    h("img", { src: "assets/logo.svg", alt: "" }),
    h("h1", "Sign in to Tarn"),
    reason && notice("warn", reason),
    form({
      fields: [
        input("Access key", "access", { required: true, autocomplete: "username", pattern: "[ -~]+" }),
        input("Secret key", "secret", { required: true, type: "password", autocomplete: "current-password" }),
      ],
      action: "Sign in",
      submit,
    }),
    h("small.muted", "Your browser signs each request, so the secret key is never sent.")));
}
