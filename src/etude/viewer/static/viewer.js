// Keys for reviewing, and pages that follow a run. Every page works without this file.

const POLL_MILLISECONDS = 2000;

// A key pressed twice must not decide a pair that has not been shown yet.
let leaving = false;
addEventListener("submit", () => (leaving = true));
addEventListener("pageshow", () => (leaving = false));

addEventListener("keydown", (event) => {
  if (leaving || event.repeat) return;
  if (event.target.matches("textarea")) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
  } else if (!event.ctrlKey && !event.metaKey && !event.altKey) {
    const controls = [...document.querySelectorAll("[aria-keyshortcuts]")];
    controls.find((control) => control.ariaKeyShortcuts === event.key.toLowerCase())?.click();
  }
});

async function follow() {
  let shown = document.querySelector("main").outerHTML;
  while (document.querySelector("main[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    if (document.hidden || !getSelection().isCollapsed) continue;
    const response = await fetch(location.href).catch(() => null);
    document.body.classList.toggle("stale", !response?.ok);
    if (!response?.ok) continue;
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (fresh.outerHTML === shown) continue;
    shown = fresh.outerHTML;
    for (const open of document.querySelectorAll("details[open][id]")) {
      fresh.querySelector(`#${open.id}`)?.setAttribute("open", "");
    }
    document.querySelector("main").replaceWith(fresh);
  }
}

follow();
