// The HTTP and WebSocket client.

import { getElement, runScoped, sleep } from "./dom.js";

export const CONNECTION_LOST_MESSAGE =
  "The connection to lipread was lost. Check that `lipread serve` is still running, and try again.";
export const TIMEOUT_MESSAGE =
  "The server has stopped responding. Check `lipread serve`, and try again.";
export const RESPONSE_TIMEOUT_MS = 15_000;
const HEALTH_CHECK_INTERVAL_MS = 3000;
const PROFILE_CHUNK_BYTES = 64_000; // below the server's limit on a WebSocket message

const getToken = () => sessionStorage.getItem("token");

export const setToken = (token) => sessionStorage.setItem("token", encodeURIComponent(token));

// Returns the response's headers and its whole body as a Blob.
async function sendRequest(path, options) {
  const headers = getToken() ? { Authorization: `Bearer ${getToken()}` } : {};
  let response, body;
  try {
    response = await fetch(path, { ...options, headers });
    body = new Blob([await response.arrayBuffer()]);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error(CONNECTION_LOST_MESSAGE);
  }
  if (response.ok) return { headers: response.headers, body };
  if (response.status === 401) {
    getElement("token-form").hidden = false;
    throw new Error(getToken() ? "That token is wrong." : "Enter this server’s token above.");
  }
  const { error } = await parseJson({ body }).catch(() => ({}));
  throw new Error(error ?? `The server responded with status ${response.status}.`);
}

export const parseJson = async ({ body }) => JSON.parse(await body.text());

export function getResource(path, parentSignal) {
  return runScoped(parentSignal, (signal) => Promise.race([
    sendRequest(path, { signal }),
    sleep(RESPONSE_TIMEOUT_MS, signal).then(() => Promise.reject(new Error(TIMEOUT_MESSAGE))),
  ]));
}

export const getLimits = (signal) => getResource("api/limits", signal).then(parseJson);

// Rejects when a health check fails. An upload has no timeout of its own: it may take minutes.
async function monitorHealth(signal) {
  for (;;) {
    await sleep(HEALTH_CHECK_INTERVAL_MS, signal);
    await getResource("healthz", signal);
  }
}

// `fetch` reports an unreadable file, and a 413 during the upload, as a network error.
async function validateUpload(file, profile, signal) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(`${file.name} cannot be opened: it is a folder, or was moved or changed. Choose a video or audio file.`);
  }
  const maxBytes = (await getLimits(signal)).upload_bytes;
  if (file.size + (profile?.size ?? 0) > maxBytes) {
    throw new Error(`The upload exceeds the limit of ${maxBytes / 1e6} MB.`);
  }
}

// Posts `file` and the non-null `fields` as a multipart form.
export async function uploadFile(endpoint, file, fields, parentSignal) {
  await validateUpload(file, fields.profile, parentSignal);
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value !== null) body.set(name, value);
  body.set("file", file);
  return runScoped(parentSignal, (signal) => Promise.race([
    sendRequest(`api/${endpoint}`, { method: "POST", body, signal }),
    monitorHealth(signal),
  ]));
}

// Opens the stream with the non-null `options` as its query.
export function openStream(options) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value !== null));
  const url = new URL(`api/stream?${query}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url, getToken() ? ["lipread", `bearer.${getToken()}`] : ["lipread"]);
}

function createMessage(type, headerSize, payload) {
  const message = new Uint8Array(headerSize + payload.length);
  message[0] = type.charCodeAt(0);
  message.set(payload, headerSize);
  return new DataView(message.buffer);
}

export function encodeVideoMessage(time, jpeg) {
  const message = createMessage("V", 9, jpeg);
  message.setFloat64(1, time, true);
  return message;
}

export function encodeAudioMessage(time, sampleRate, samples) {
  const message = createMessage("A", 13, new Uint8Array(samples.buffer));
  message.setFloat64(1, time, true);
  message.setUint32(9, sampleRate, true);
  return message;
}

export function* encodeProfileMessages(bytes) {
  for (let offset = 0; offset < bytes.length; offset += PROFILE_CHUNK_BYTES) {
    yield createMessage("P", 1, bytes.subarray(offset, offset + PROFILE_CHUNK_BYTES));
  }
}
