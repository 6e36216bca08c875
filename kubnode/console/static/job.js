// The report's Copy button. navigator.clipboard is missing where the console is reached over plain HTTP.
"use strict";

document.addEventListener("click", (event) => {
  if (event.target.id !== "copy") return;
  getSelection().selectAllChildren(document.getElementById("report"));
  const copied = document.execCommand("copy");
  if (copied) getSelection().removeAllRanges();
  document.getElementById("copied").textContent = copied ? "Copied." : "Press Ctrl+C to copy.";
});
