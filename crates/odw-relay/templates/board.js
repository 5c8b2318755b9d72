// Keeps the page fresh by fetching it again. Only the panels that changed are replaced, so scrolling and a selection
// survive. All markup comes from the relay's own template, which has escaped every subscriber's text.
"use strict";

const REFRESH_MS = 1500;
const PANELS = ["pulse", "axes", "tape", "directory", "terms", "templates"];

function show(isLive) {
  document.body.classList.toggle("lost", !isLive);
  document.getElementById("link").textContent = isLive ? "LIVE" : "NO CONNECTION: this page is out of date";
}

async function refresh() {
  try {
    if (!document.hidden) {
      const answer = await fetch(location.pathname, { signal: AbortSignal.timeout(5000) });
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
      for (const id of PANELS) {
        const [shown, next] = [document.getElementById(id), fresh.getElementById(id)];
        if (!shown.isEqualNode(next)) shown.replaceChildren(...next.childNodes);
      }
      show(true);
    }
  } catch {
    show(false);
  }
  setTimeout(refresh, REFRESH_MS);
}

show(true);
setTimeout(refresh, REFRESH_MS);
