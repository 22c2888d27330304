// An operator's unsaved choices, laid over what the server has. They are kept in the browser, each
// with the saved operation that it replaces, which shows if someone else has changed that since.

export class Draft {
  #key;
  #choices;
  #fields = [];
  /** The operations that are being saved. Until that ends, the server's list may or may not have them. */
  #sending = new Map();

  /** Without a key nothing is kept or suggested, which is how a viewer sees the page. */
  constructor(key) {
    this.#key = key;
    this.load();
  }

  load() {
    this.#choices = new Map(JSON.parse((this.#key && localStorage.getItem(this.#key)) ?? "[]"));
  }

  /** Takes the server's list, and forgets the choices that it has caught up with. */
  rebase(fields = this.#fields) {
    this.#fields = fields;
    const saved = new Map(fields.map((field) => [field.name, field.saved]));
    for (const [name, { was, operation }] of this.#choices) {
      const now = saved.get(name) ?? null;
      // A blank over a blank only turned a suggestion down, and gives way to whatever is saved.
      const isSpent = operation === now ? Boolean(now ?? was) : operation === was && was !== now;
      if (isSpent && !this.#sending.has(name)) this.#choices.delete(name);
    }
    this.#store();
  }

  rows() {
    const known = new Set(this.#fields.map((field) => field.name));
    const added = [...this.#choices.keys()].filter((name) => !known.has(name));
    return [...this.#fields, ...added.map((name) => ({ name, saved: null }))].map((field) => {
      const { name, saved, suggested } = field;
      const choice = this.#choices.get(name);
      const isOffered = suggested && field.senders && !field.lacking && !field.removed;
      const prefilled = Boolean(this.#key && !choice && !saved && isOffered);
      const operation = choice ? choice.operation : prefilled ? suggested : saved;
      const was = choice ? choice.was : saved;
      const unsaved = operation !== saved;
      const contested = unsaved && was !== saved && this.#sending.get(name) !== saved;
      return { ...field, operation, was, prefilled, unsaved, contested };
    });
  }

  /** A row keeps the operation that it was first chosen over, so that choosing again hides no conflict. */
  choose(rows, operationOf) {
    for (const row of rows) {
      this.#choices.set(row.name, { was: row.unsaved ? row.was : row.saved, operation: operationOf(row) });
    }
    this.rebase();
  }

  /** Settles conflicts in favour of this operator's choices. */
  insist(rows) {
    for (const { name, saved, operation } of rows) this.#choices.set(name, { was: saved, operation });
    this.#store();
  }

  forget(names = [...this.#choices.keys()]) {
    for (const name of names) this.#choices.delete(name);
    this.#store();
  }

  /** Gives the changes to `send`, and returns its answer. A choice that is made meanwhile is kept. */
  async save(send, fetchFields) {
    const unsaved = this.rows().filter((row) => row.unsaved);
    this.#sending = new Map(unsaved.map((row) => [row.name, row.operation]));
    let answer;
    try {
      answer = await send(Object.fromEntries(unsaved.map(({ name, was, operation }) => [name, { was, operation }])));
      return answer;
    } finally {
      const before = this.#fields;
      await fetchFields();
      if (answer) this.#settle(this.#fields === before);
      this.#sending = new Map();
      this.rebase();
    }
  }

  /** Lays the choices over what has just been saved. Without a fresh list, it also corrects the old one. */
  #settle(isStale) {
    for (const [name, sent] of this.#sending) {
      const choice = this.#choices.get(name);
      if (choice?.operation === sent) this.#choices.delete(name);
      else if (choice) choice.was = sent;
    }
    if (!isStale) return;
    const fields = new Map(this.#fields.map((field) => [field.name, field]));
    for (const [name, saved] of this.#sending) fields.set(name, { ...fields.get(name), name, saved, removed: !saved });
    this.#fields = [...fields.values()];
  }

  #store() {
    if (!this.#key) return;
    if (this.#choices.size) localStorage.setItem(this.#key, JSON.stringify([...this.#choices]));
    else localStorage.removeItem(this.#key);
  }
}
