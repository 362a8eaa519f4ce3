// DOM functions that all panels share. External strings are assigned only to `textContent`.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, textContent = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

export function clearError() {
  getElement("error").replaceChildren();
}

// Shows `error.message` in the page's alert, followed by any `controls`.
export function showError(error, ...controls) {
  if (error.name === "AbortError") return;
  getElement("error").replaceChildren(error.message, ...controls);
  getElement("error").scrollIntoView({ block: "nearest" });
}

export function showList(list, messages) {
  // A screen reader would announce an unchanged list again.
  if (list.textContent === messages.join("")) return;
  list.replaceChildren(...messages.map((message) => createElement("li", message)));
}

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

// Renders one number with its confidence, rounded down so that 99.6% is not shown as certain.
export function renderSegment({ digits, confidence }) {
  const element = createElement("span", "", "segment");
  const percent = createElement("small", `${Math.floor(100 * confidence)}%`, "muted");
  percent.title = "The probability that the whole number is right";
  element.append(createElement("span", digits, "digits"), percent);
  return element;
}

// Returns the value of a number field, or null if it is empty.
export function readNumberField(input) {
  if (!input.validity.valid) {
    throw new Error(`${input.labels[0].textContent.trim()}: ${input.validationMessage}`);
  }
  return input.value === "" ? null : input.valueAsNumber;
}

// Without `onClick` the button is disabled. Unlike `disabled`, `aria-disabled` keeps the keyboard focus.
export function setButton(button, label, onClick = null) {
  button.textContent = label;
  button.onclick = onClick;
  button.setAttribute("aria-disabled", !onClick);
}

// Resolves with `button` when it is clicked, and rejects when `signal` aborts.
export function waitForClick(button, label, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    signal.addEventListener("abort", () => reject(signal.reason));
    setButton(button, label, () => resolve(button));
  });
}

// Resolves after `milliseconds`, and rejects when `signal` aborts.
export function sleep(milliseconds, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const timer = setTimeout(resolve, milliseconds);
    signal.addEventListener("abort", () => {
      clearTimeout(timer);
      reject(signal.reason);
    });
  });
}

// Runs `task(signal)`, then aborts that signal to release what the task acquired.
export async function runScoped(parentSignal, task) {
  const controller = new AbortController();
  try {
    return await task(AbortSignal.any([controller.signal, parentSignal].filter(Boolean)));
  } finally {
    controller.abort();
  }
}

// Makes `button` run `task(signal, { lipsOnly })`, one run at a time. Returns a function that aborts the run.
export function bindCaptureTask(button, label, task) {
  let controller = null;
  async function startTask(lipsOnly) {
    controller = new AbortController();
    clearError();
    setButton(button, "Starting…");
    try {
      await runScoped(controller.signal, (signal) => task(signal, { lipsOnly }));
    } catch (error) {
      showError(error, ...(error.name === "MicrophoneError" ? [createLipsOnlyButton()] : []));
    } finally {
      setButton(button, label, () => startTask(false));
    }
  }
  function createLipsOnlyButton() {
    const offer = createElement("button", "Use lips alone");
    offer.onclick = () => {
      button.focus();
      startTask(true);
    };
    return offer;
  }
  setButton(button, label, () => startTask(false));
  return () => controller?.abort();
}

// Roving tabindex: arrow keys move the focus among a group's buttons, and Tab leaves the group.
export function enableArrowKeys(group, onMove = () => {}) {
  group.addEventListener("keydown", (event) => {
    const buttons = [...group.children];
    const index = buttons.indexOf(event.target);
    const nextIndex = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
    if (nextIndex === undefined) return;
    event.preventDefault();
    const nextButton = buttons.at(nextIndex % buttons.length);
    for (const button of buttons) button.tabIndex = button === nextButton ? 0 : -1;
    nextButton.focus();
    onMove(nextButton);
  });
}

export function downloadBlob(blob, filename) {
  const link = Object.assign(createElement("a"), { href: URL.createObjectURL(blob), download: filename });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function decodeBase64(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

export const encodeBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
