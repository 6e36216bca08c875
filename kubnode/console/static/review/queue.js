// The cases that come next. They are reserved for this reader, and loaded before their turn.
import { Case } from "./case.js";
import { askJson } from "./requests.js";

export class Queue {
  constructor(path) {
    Object.assign(this, { path, ahead: [], taken: new Set(), skipped: [] });
  }

  // Null when none is left. Raises if the node must be asked and does not answer.
  async next() {
    if (!this.ahead.length) await this.refill(1);
    const next = this.ahead.shift() ?? null;
    if (next) this.taken.add(next.job);
    return next;
  }

  putBack(item) {
    this.taken.delete(item.job);
    this.ahead.unshift(item);
  }

  // The node renews the reservations too, and drops a case that another reader has taken meanwhile.
  async refill(most = Infinity) {
    const exclude = [...this.skipped, ...outbox.waiting().map((entry) => entry.job)];
    const { jobs } = await askJson(this.path, { exclude: JSON.stringify(exclude) });
    const wanted = jobs.filter((job) => !this.taken.has(job)).slice(0, most);
    for (const item of this.ahead) item.isWanted = wanted.includes(item.job);
    this.ahead = wanted.map((job) => this.ahead.find((item) => item.job === job) ?? new Case(job));
  }
}
