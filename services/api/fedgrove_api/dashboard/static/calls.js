// Requests to the server.

import { prove } from "./proof.js";

export const headers = { "x-csrf-token": document.querySelector("[name=csrf-token]").content };

/** Throws the server's own sentence, with its `code`, unless the response is a success. */
export async function send(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server cannot be reached; check the connection.");
  });
  if (response.ok) return response;
  const { error, code } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `The server answered ${response.status}; try again shortly.`), { code });
}

const request = (method, url, body) => send(url, { method, body, headers: { ...headers, "content-type": "application/json" } });

/** Returns the reply's data. If the server wants a proof of identity, asks for one and tries again. */
export async function call(method, url, body) {
  for (;;) {
    try {
      return (await (await request(method, url, body)).json()).data;
    } catch (error) {
      if (error.code !== "proof_needed") throw error;
      if (!(await prove(request))) throw Object.assign(error, { message: "Nothing was changed, as you did not confirm who you are." });
    }
  }
}
