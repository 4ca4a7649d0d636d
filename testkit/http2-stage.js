// What cases of `runCases` need to put an HTTP/2 backend on their host.
import { makeCertificate } from "./certificates.js";
import { register, startHttp2App, startRawHttp2Backend } from "./http2-backends.js";

const { cert, key, caFile } = makeCertificate({ names: ["instance"] });
export const settings = { http2_websockets: true, backend_tls: { ca: caFile } };
export const identity = { cert, key, serverName: "instance" };
export const CARRIERS = { cleartext: {}, TLS: { identity } };

export async function announce(stage, backend) {
  await register(stage.daemon, stage.host, backend, { protocol: "http2" });
  return backend;
}

export const rawHttp2Backend = async (t, stage, options) => announce(stage, await startRawHttp2Backend(t, options));
export const http2App = async (t, stage, handler, options) => announce(stage, await startHttp2App(t, handler, options));
export const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));
export const echo = (request, response) => request.pipe(response);

/** Takes a request as far as a new raw backend. */
export async function begin(t, stage, request, options) {
  const backend = await rawHttp2Backend(t, stage, options);
  const call = await stage.send(request);
  return { backend, call, stream: await backend.accept() };
}
