// Requests that outlast a busy or a stopped server.
const RETRY_SECONDS = 1;

export class Connection {
  // `onModel` gets /health's answer whenever the server is reached anew, and `onLost` is called when it is not.
  constructor(onModel, onLost) {
    Object.assign(this, { onModel, onLost, checking: null });
  }

  // Resolves once the server answers.
  reach() {
    this.checking ??= this.#poll().finally(() => { this.checking = null; });
    return this.checking;
  }

  async post(route, file, signal) {
    for (;;) {
      await this.reach();  // it may have been restarted with another model
      signal.throwIfAborted();
      const response = await fetch(route, { method: "POST", body: file, signal }).catch(() => null);
      const content = await response?.blob().catch(() => null);
      if (content && response.ok) return content;
      if (content && response.status !== 503) throw new Error(await causeOf(content, response));
      await file.slice(0, 1).arrayBuffer();  // a file that has gone fails here, and is not tried for ever
      await pause(Number(response?.headers.get("Retry-After")) || RETRY_SECONDS);
    }
  }

  async #poll() {
    for (;;) {
      const health = await fetch("health").then((response) => response.json()).catch(() => null);
      if (health?.classes) return this.onModel(health);
      this.onLost();
      await pause(RETRY_SECONDS);
    }
  }
}

const pause = (seconds) => new Promise((resume) => { setTimeout(resume, 1000 * seconds); });

const causeOf = (content, response) => content.text().then((text) => JSON.parse(text).detail).catch(() => response.statusText);
