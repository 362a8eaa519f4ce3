// The profiles enrolled in this browser tab. The selected one is sent with every request.

import { decodeBase64, downloadBlob, encodeBase64, getElement, setButton } from "./dom.js";

const [select, saveButton] = [getElement("profile-select"), getElement("profile-save")];
// Each profile is { filename, base64, isSaved }. `selectedIndex` is -1 for none.
const state = JSON.parse(sessionStorage.getItem("profiles")) ?? { profiles: [], selectedIndex: -1 };

// Returns the selected profile as a File, or null.
export function getSelectedProfile() {
  const profile = state.profiles[state.selectedIndex];
  return profile ? new File([decodeBase64(profile.base64)], profile.filename) : null;
}

// Adds a profile beside the earlier ones, and selects it.
export async function addProfile(blob) {
  const base64 = encodeBase64(new Uint8Array(await blob.arrayBuffer()));
  const filename = state.profiles.length ? `me-${state.profiles.length + 1}.profile` : "me.profile";
  state.selectedIndex = state.profiles.push({ filename, base64, isSaved: false }) - 1;
  commitState();
  saveButton.focus();
}

function saveProfile() {
  const file = getSelectedProfile();
  downloadBlob(file, file.name);
  state.profiles[state.selectedIndex].isSaved = true;
  commitState();
}

function commitState() {
  getElement("profiles").hidden = !state.profiles.length;
  const labels = state.profiles.map(({ filename, isSaved }) => (isSaved ? filename : `${filename} (not saved)`));
  select.replaceChildren(...["none", ...labels].map((label) => new Option(label)));
  select.selectedIndex = state.selectedIndex + 1;
  setButton(saveButton, "Save the profile", state.selectedIndex < 0 ? null : saveProfile);
  try {
    sessionStorage.setItem("profiles", JSON.stringify(state));
  } catch {
    // Over the storage quota, the profiles stay in memory and `beforeunload` still protects them.
  }
}

select.onchange = () => {
  state.selectedIndex = select.selectedIndex - 1;
  commitState();
};
addEventListener("beforeunload", (event) => {
  if (state.profiles.some((profile) => !profile.isSaved)) event.preventDefault();
});
commitState();
