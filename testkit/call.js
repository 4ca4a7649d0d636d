/** What the calls of `downstreams.js` share. A subclass has `nextHead()`, which gives each head that it reads to `noteHead`. */
export class Call {
  interim = [];
  #final;

  /** `bodyOf` makes the reader of the body, if this is the final head. */
  noteHead(head, bodyOf) {
    if (head.status < 200 && head.status !== 101) this.interim.push(head);
    else this.body = bodyOf((this.#final = head));
    return head;
  }

  async head() {
    while (!this.#final) await this.nextHead();
    return this.#final;
  }

  async response() {
    const head = await this.head();
    return { ...head, interim: this.interim, body: await this.body.rest(), trailers: this.body.trailers };
  }
}
