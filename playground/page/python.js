// The page's side of the sandbox. Whatever comes out of it may have been written by a stranger.
import frame from "../sandbox/frame.html";

// Python is asked to stop at a request's time limit. This much later, its worker is thrown away.
const GRACE_SECONDS = 3;

export async function download(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} did not load: status ${response.status}.`);
  return response;
}

export async function downloadPython(names) {
  const file = async (name) => [name, await (await download(`python/${name}`)).arrayBuffer()];
  return Object.fromEntries(await Promise.all(names.map(file)));
}

// One interpreter. It answers one request at a time, and once it has ended it answers no more.
export class Python {
  ended = false;
  started = false;
  #frame = Object.assign(document.createElement("iframe"), { hidden: true, sandbox: "allow-scripts" });
  #port;
  #settle;
  #ready;

  constructor(files) {
    const { port1, port2 } = new MessageChannel();
    this.#port = port1;
    port1.onmessage = ({ data }) =>
      data?.fatal ? this.end(`Python failed: ${data.fatal}`) : this.#settle(Object(data));
    this.#ready = this.#reply();
    this.#frame.srcdoc = frame;
    this.#frame.onload = () =>
      files.then(
        (loaded) => this.#frame.contentWindow?.postMessage(loaded, "*", [port2]),
        (error) => this.end(`Python could not be downloaded. Reload the page. ${error.message}`),
      );
    document.body.append(this.#frame);
  }

  // Resolves when Python can take a request, or to an error if it never will.
  async ready() {
    const reply = await this.#ready;
    this.started = !this.ended;
    return reply;
  }

  async ask(request) {
    const stop = () => this.end(`Stopped after ${request.seconds} seconds. Does the code loop for ever?`);
    const timer = setTimeout(stop, 1000 * (request.seconds + GRACE_SECONDS));
    this.#port.postMessage(request);
    return this.#reply().finally(() => clearTimeout(timer));
  }

  end(error) {
    this.ended = true;
    this.#port.close();
    this.#frame.remove();
    this.#settle({ error });
  }

  #reply() {
    return new Promise((resolve) => (this.#settle = resolve));
  }
}
