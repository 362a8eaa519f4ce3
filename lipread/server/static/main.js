// The entry point: tabs, drag and drop, and the token form.

import { getLimits, setToken } from "./api.js";
import * as challenge from "./challenge.js";
import * as clip from "./clip.js";
import { clearError, enableArrowKeys, getElement, showError } from "./dom.js";
import * as enroll from "./enrollment.js";
import * as live from "./live.js";

const PANELS = { live, clip, challenge, enroll };

function selectTab(selectedName) {
  for (const [name, panel] of Object.entries(PANELS)) {
    const isSelected = name === selectedName;
    if (!isSelected) panel.deactivatePanel();
    getElement(name).hidden = !isSelected;
    getElement(`tab-${name}`).setAttribute("aria-selected", isSelected);
    getElement(`tab-${name}`).tabIndex = isSelected ? 0 : -1;
  }
  sessionStorage.setItem("tab", selectedName);
  clearError();
}

for (const name in PANELS) getElement(`tab-${name}`).onclick = () => selectTab(name);
enableArrowKeys(document.querySelector("nav"), (tab) => tab.click());
selectTab(sessionStorage.getItem("tab") in PANELS ? sessionStorage.getItem("tab") : "live");

document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (!event.dataTransfer.files.length) return;
  selectTab("clip");
  clip.openFile(event.dataTransfer.files[0]);
};

getElement("token-form").onsubmit = (event) => {
  event.preventDefault();
  setToken(getElement("token").value.trim());
  getLimits().then(() => {
    getElement("token-form").hidden = true;
    clearError();
  }, showError);
};
// In an unsupported browser, its notice is the only message.
if (getElement("unsupported-browser").hidden) getLimits().catch(showError);
