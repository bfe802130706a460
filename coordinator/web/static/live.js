// Draws the page again whenever the cluster changes. Only what differs is touched, so the focus,
// what has been typed and what has been opened all stay.
"use strict";

const pause = 250;
let stale = false, drawing = false;

function merge(shown, fresh) {
  if (shown.nodeName !== fresh.nodeName || shown.id !== fresh.id) {
    shown.replaceWith(fresh);
  } else if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (!shown.isEqualNode(fresh)) {
    // A button that has come to mean something else must not keep a press or the focus.
    if (["action", "value"].some((name) => shown.matches("form, button") && shown.getAttribute(name) !== fresh.getAttribute(name))) {
      return shown.replaceWith(fresh);
    }
    for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name === "open") continue;
      if (fresh.hasAttribute(name)) shown.setAttribute(name, fresh.getAttribute(name));
      else shown.removeAttribute(name);
    }
    const were = [...shown.childNodes], are = [...fresh.childNodes];
    are.forEach((node, i) => (i < were.length ? merge(were[i], node) : shown.append(node)));
    were.slice(are.length).forEach((node) => node.remove());
  }
}

async function draw() {
  stale = true;
  if (drawing || document.hidden || "still" in document.body.dataset) return;
  drawing = true;
  while (stale) {
    stale = false;
    const began = performance.now();
    try {
      const text = await (await fetch(location.href)).text();
      merge(document.querySelector("main"), new DOMParser().parseFromString(text, "text/html").querySelector("main"));
    } catch {
      detach(true);
    }
    await new Promise((resume) => setTimeout(resume, pause + performance.now() - began));
  }
  drawing = false;
}

function detach(is) {
  document.getElementById("detached").hidden = !is;
}

// A browser has few connections to one server, so only pages in sight hold one.
let events;
function listen() {
  events?.close();
  if (document.hidden) return;
  events = new EventSource(document.body.dataset.live);
  events.onmessage = () => { detach(false); draw(); };
  events.onerror = () => detach(true);
}
document.addEventListener("visibilitychange", listen);
addEventListener("pagehide", () => events?.close());
addEventListener("pageshow", listen);
