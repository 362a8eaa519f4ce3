// The Enrol panel. Each line of digits is recorded, checked by the server, and added to the profile.

import { getLimits, uploadFile } from "./api.js";
import { openDevices, recordClip } from "./capture.js";
import { bindCaptureTask, getElement, setButton, showList, waitForClick } from "./dom.js";
import { addProfile } from "./profiles.js";

const REPETITION_COUNT = 3; // of each digit
const LINE_LENGTH = 5;
const [button, secondaryButton, cancelButton, prompt, status, warningList] =
  ["toggle", "secondary", "cancel", "digits", "status", "warnings"].map((name) => getElement(`enroll-${name}`));

// Returns the ten digits in random order, as two lines.
function generateLinePair() {
  const digits = [..."0123456789"];
  const drawDigit = () => digits.splice(Math.floor(Math.random() * digits.length), 1);
  const drawLine = () => Array.from({ length: LINE_LENGTH }, drawDigit).join(" ");
  return [drawLine(), drawLine()];
}

// Resolves with whichever of the two buttons is clicked.
async function waitForChoice(primaryLabel, secondaryLabel, signal) {
  secondaryButton.hidden = false;
  const clicked = await Promise.race([
    waitForClick(button, primaryLabel, signal),
    waitForClick(secondaryButton, secondaryLabel, signal),
  ]);
  setButton(button, "Wait…");
  hideSecondaryButton();
  return clicked;
}

function hideSecondaryButton() {
  if (document.activeElement === secondaryButton) button.focus();
  secondaryButton.hidden = true;
}

// Records a line until the server accepts it. Returns the response, or null if the user skips the line.
async function enrollLine({ text, position, profile, media, limits, signal }) {
  prompt.textContent = text;
  for (;;) {
    status.textContent = `Recording line ${position}. Say each digit once, with “zero” for 0.`;
    showList(warningList, []);
    let choice = button;
    const stopped = waitForChoice("Next", "Retake", signal).then((clicked) => (choice = clicked));
    const clip = await recordClip(media, stopped, { timer: getElement("enroll-timer"), limits, signal });
    if (choice === secondaryButton) continue;
    hideSecondaryButton();
    setButton(button, "Checking…");
    status.textContent = `Checking line ${position}.`;
    try {
      return await uploadFile("enroll", clip, { text, profile }, signal);
    } catch (error) {
      // After any error, a lost connection included, the accepted lines are kept.
      signal.throwIfAborted();
      status.textContent = `Line ${position} was not accepted.`;
      showList(warningList, [error.message]);
    }
    if ((await waitForChoice("Retake", "Skip", signal)) === secondaryButton) return null;
  }
}

async function runEnrollment(signal, { lipsOnly }) {
  const limits = await getLimits(signal);
  const media = await openDevices(getElement("enroll-video"), lipsOnly ? "lips" : "auto", signal);
  const lines = Array.from({ length: REPETITION_COUNT }, generateLinePair).flat();
  let response = null; // for the last accepted line; its body is the profile so far
  cancelButton.hidden = false;
  try {
    for (const [index, text] of lines.entries()) {
      const [position, profile] = [`${index + 1} of ${lines.length}`, response?.body ?? null];
      response = (await enrollLine({ text, position, profile, media, limits, signal })) ?? response;
    }
  } finally {
    hideSecondaryButton();
    cancelButton.hidden = true;
    prompt.textContent = "";
    status.textContent = "No profile was made.";
    showList(warningList, []);
  }
  if (!response) return;
  await addProfile(response.body);
  status.textContent = "Your profile is ready, and this page now uses it. Save it to keep it, or to use it with --profile.";
  showList(warningList, JSON.parse(response.headers.get("Lipread-Warnings")));
}

export const deactivatePanel = bindCaptureTask(button, "Start", runEnrollment);
cancelButton.onclick = () => {
  deactivatePanel();
  button.focus();
};
