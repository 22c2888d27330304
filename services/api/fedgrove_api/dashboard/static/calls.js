// Requests to the server.

export const headers = { "x-csrf-token": document.querySelector("[name=csrf-token]").content };

/** Throws the server's own sentence unless the response is a success. */
export async function send(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server cannot be reached; check the connection.");
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({}));
  throw new Error(failure.error ?? `The server answered ${response.status}; try again shortly.`);
}

export async function call(method, url, body) {
  const options = { method, body, headers: { ...headers, "content-type": "application/json" } };
  return (await (await send(url, options)).json()).data;
}
