// One case: its marks and images, and the reader's answers so far.
import { SourceImage } from "./image.js";
import { Unreachable, askJson, pause } from "./requests.js";

const POLL_MS = 1000;
const DRAFT = "kubnode draft";

export class Case {
  constructor(job) {
    Object.assign(this, { job, history: [], seen: new Set(), selected: 0 });
    this.onwait = () => {};
    this.isWanted = true;
    this.ready = this.#load();
    this.ready.catch(() => {}); // the page shows the reason once this case's turn comes
  }

  async #load() {
    this.facts = await this.#patiently("wait", () => askJson(`/jobs/${this.job}/review/case`));
    this.answers = this.#draft() ?? this.facts.own ?? { verdicts: {}, missed: [], note: "" };
    const [image, marks] = await this.#loadImage("wait", this.facts);
    Object.assign(this, { image, marks });
    if (this.facts.ct) {
      this.ct = this.#loadImage("ctWait", this.facts.ct);
      this.ct.catch(() => {});
    }
  }

  // As far as the slice of the first mark. A purged image is fetched again from the archive.
  async #loadImage(status, { job, marks }) {
    let layout = await this.#patiently(status, () => askJson(`/jobs/${job}/review/image`, { fetch_again: true }));
    for (const began = Date.now(); layout.wait && this.isWanted; ) {
      this.#tell(status, `${layout.wait} ${Math.round((Date.now() - began) / 1000)} s`);
      await pause(POLL_MS);
      layout = await this.#patiently(status, () => askJson(`/jobs/${job}/review/image`, {}));
    }
    const image = new SourceImage(job, layout);
    const shaped = marks.map((mark) => {
      const slice = mark.slice ?? image.labels.indexOf(mark.label); // 0.2.0 kept only the label of a frame
      return { ...mark, slice, shape: image.shapeOf({ ...mark, slice }) };
    });
    image.firstSlice = shaped[0]?.shape.slice ?? image.slices.length >> 1;
    await this.#patiently(status, () => image.load(image.firstSlice));
    return [image, shaped];
  }

  async #patiently(status, request) {
    for (;;) {
      try {
        return await request();
      } catch (error) {
        if (!(error instanceof Unreachable && this.isWanted)) throw error;
        this.#tell(status, error.message);
        await pause(POLL_MS);
      }
    }
  }

  #tell(status, text) {
    this[status] = text;
    this.onwait();
  }

  get unanswered() {
    return this.marks.filter((mark) => !this.answers.verdicts[mark.number]);
  }

  get hasStone() {
    return this.answers.missed.length > 0 || Object.values(this.answers.verdicts).includes("stone");
  }

  get hasDoubt() {
    return Object.values(this.answers.verdicts).includes("cannot_tell");
  }

  change(answers) {
    this.history.push({ answers: this.answers, selected: this.selected });
    this.answers = { ...this.answers, ...answers };
    this.keepDraft();
  }

  undo() {
    Object.assign(this, this.history.pop());
    this.keepDraft();
  }

  // For this tab and reader, so that a case that is half done outlasts a new login.
  keepDraft() {
    const { job, answers, facts: { result_key } } = this;
    sessionStorage.setItem(`${DRAFT} ${document.body.dataset.user}`, JSON.stringify({ job, result_key, answers }));
  }

  #draft() {
    const draft = JSON.parse(sessionStorage.getItem(`${DRAFT} ${document.body.dataset.user}`));
    return draft?.job === this.job && draft.result_key === this.facts.result_key ? draft.answers : null;
  }

  save(conclusion) {
    const { verdicts, missed, note } = this.answers;
    const outlines = missed.map((stone) => stone.outline);
    outbox.put(this.job, { result_key: this.facts.result_key, conclusion, verdicts, missed: outlines, note });
    sessionStorage.removeItem(`${DRAFT} ${document.body.dataset.user}`);
    this.conclusion = conclusion;
  }
}
