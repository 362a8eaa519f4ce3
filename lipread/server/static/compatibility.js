// Reports an unsupported browser. This is a classic ES5 script, so that it runs where the modules do not.

(function () {
  var isSupported =
    window.AbortSignal && AbortSignal.any && HTMLVideoElement.prototype.requestVideoFrameCallback;
  document.getElementById("unsupported-browser").hidden = Boolean(isSupported);
})();
