// The Challenge panel: random digits, a recording, and the verdict.

import { getLimits, getResource, parseJson, uploadFile } from "./api.js";
import { openDevices, recordClip } from "./capture.js";
import { bindCaptureTask, getElement, setButton, showList, waitForClick } from "./dom.js";
import { getSelectedProfile } from "./profiles.js";

// By the codes in a verdict's `rejection_reasons`: what failed, then what to do.
const REJECTION_MESSAGES = {
  digits_mismatch: "The spoken digits do not match. Say each digit once, in order, and nothing else.",
  lips_mismatch: "Your lips did not show these digits. Face the camera in good light, and speak clearly.",
  no_lip_motion: "Your lips did not move. Keep your mouth in view, and say the digits yourself.",
  no_voice: "No voice was heard. Unmute the microphone, and say the digits aloud.",
  no_face: "No face was found. Face the camera, come closer or add light.",
  multiple_faces: "More than one face was in view. Try again alone.",
  out_of_sync: "The voice and the lips were out of sync. Close other programs, or use a wired microphone.",
  incomplete_file: "The recording was damaged. Try again.",
};
const [button, prompt, status, verdictLabel, warningList] =
  ["toggle", "digits", "status", "verdict", "warnings"].map((name) => getElement(`challenge-${name}`));

const spaceDigits = (digits) => [...digits].join(" ");

function clearVerdict() {
  prompt.textContent = status.textContent = verdictLabel.textContent = "";
  showList(warningList, []);
}

function showVerdict({ match, recognized_digits, rejection_reasons, warnings, warning_codes }, lipsOnly) {
  verdictLabel.textContent = match ? "Match" : "No match";
  verdictLabel.classList.toggle("match", match);
  const recognized = recognized_digits ? spaceDigits(recognized_digits) : "no digits";
  status.textContent = lipsOnly
    ? `Read from the lips alone, which is a weaker check: ${recognized}.`
    : `Heard: ${recognized}.`;
  showList(warningList, [
    ...rejection_reasons.map((reason) => REJECTION_MESSAGES[reason] ?? reason),
    ...warnings.filter((_, index) => !rejection_reasons.includes(warning_codes[index])),
  ]);
  status.scrollIntoView({ block: "nearest" });
  warningList.scrollIntoView({ block: "nearest" });
}

async function runChallenge(signal, { lipsOnly }) {
  clearVerdict();
  const mode = lipsOnly ? "lips" : "auto";
  const limits = await getLimits(signal);
  const { digits } = await parseJson(await getResource("api/challenge", signal));
  const media = await openDevices(getElement("challenge-video"), mode, signal);
  try {
    prompt.textContent = spaceDigits(digits);
    status.textContent = "Recording. Say each digit, then press Done.";
    const timer = getElement("challenge-timer");
    const clip = await recordClip(media, waitForClick(button, "Done", signal), { timer, limits, signal });
    setButton(button, "Checking…");
    status.textContent = "";
    const fields = { digits, mode, profile: getSelectedProfile() };
    showVerdict(await parseJson(await uploadFile("verify", clip, fields, signal)), lipsOnly);
  } catch (error) {
    clearVerdict();
    throw error;
  }
}

export const deactivatePanel = bindCaptureTask(button, "New challenge", runChallenge);
