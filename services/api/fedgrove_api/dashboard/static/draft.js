// An operator's unsaved choices, laid over what the server has. They are kept in the browser, each
// with the saved operation that it replaces, which shows if someone else has changed that since.

export class Draft {
  #key;
  #choices;
  #fields = [];

  /** Without a key nothing is kept or suggested, which is how a viewer sees the page. */
  constructor(key) {
    this.#key = key;
    this.load();
  }

  load() {
    this.#choices = new Map(JSON.parse((this.#key && localStorage.getItem(this.#key)) ?? "[]"));
  }

  /** Takes the server's list, and forgets the choices that it has caught up with. */
  rebase(fields) {
    this.#fields = fields;
    const saved = new Map(fields.map((field) => [field.name, field.saved]));
    for (const [name, { was, operation }] of this.#choices) {
      const now = saved.get(name) ?? null;
      // A blank over a blank only turned a suggestion down, and gives way to whatever is saved.
      if (was !== now && (operation === now || operation === was)) this.#choices.delete(name);
    }
    this.#store();
  }

  rows() {
    const known = new Set(this.#fields.map((field) => field.name));
    const added = [...this.#choices.keys()].filter((name) => !known.has(name));
    return [...this.#fields, ...added.map((name) => ({ name, saved: null }))].map((field) => {
      const choice = this.#choices.get(field.name);
      const prefilled = Boolean(this.#key && !choice && !field.saved && field.suggested);
      const operation = choice ? choice.operation : prefilled ? field.suggested : field.saved;
      const was = choice ? choice.was : field.saved;
      const unsaved = operation !== field.saved;
      return { ...field, operation, was, prefilled, unsaved, contested: unsaved && was !== field.saved };
    });
  }

  choose(rows, operation) {
    for (const { name, saved } of rows) {
      if (operation && operation === saved) this.#choices.delete(name);
      else this.#choices.set(name, { was: saved, operation });
    }
    this.#store();
  }

  forget(names = [...this.#choices.keys()]) {
    for (const name of names) this.#choices.delete(name);
    this.#store();
  }

  #store() {
    if (!this.#key) return;
    if (this.#choices.size) localStorage.setItem(this.#key, JSON.stringify([...this.#choices]));
    else localStorage.removeItem(this.#key);
  }
}
