// Asks for a fresh proof of identity, without leaving the page.

let asking;

/** Resolves to whether one was given. Requests that need it at the same time share one dialog. */
export const prove = (request) => (asking ??= ask(request).finally(() => (asking = null)));

async function ask(request) {
  const html = await (await request("GET", "/sign-in/proof")).text();
  const dialog = new DOMParser().parseFromString(html, "text/html").querySelector("dialog");
  const form = dialog.querySelector("form");
  // The provider's tab has no opener to tell, because pages are isolated from other origins.
  const provider = new BroadcastChannel("proof");
  provider.onmessage = () => dialog.close("proved");
  dialog.querySelector("a[target]")?.addEventListener("click", () => (form.querySelector("[role=status]").textContent = "Finish signing in, in the tab that has opened."));
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    const fault = form.querySelector("[data-fault]");
    [form.ariaBusy, fault.textContent] = ["true", ""];
    try {
      await request("POST", "/sign-in/proof", JSON.stringify(Object.fromEntries(new FormData(form))));
      dialog.close("proved");
    } catch (error) {
      fault.textContent = error.message;
      form.querySelector("input[name]").select();
    }
    form.ariaBusy = "false";
  };
  document.querySelector("main").append(dialog);
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed));
  provider.close();
  dialog.remove();
  return dialog.returnValue === "proved";
}
