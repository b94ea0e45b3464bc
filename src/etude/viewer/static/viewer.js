// Keys for reviewing, and pages that follow a run. Every page works without this file.

const POLL_MILLISECONDS = 2000;
const DECIDING = ["a", "r"];

const controlOf = (key) => [...document.querySelectorAll("[aria-keyshortcuts]")].find((one) => one.ariaKeyShortcuts === key);
const parsed = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

// Keys take turns: each waits until the page that the one before it leads to is on screen, and acts on that page.
const waiting = [];

async function press(key) {
  // A decision moves on by itself, so a second one would fall on a pair that nobody chose or saw.
  if (DECIDING.includes(key) && DECIDING.includes(waiting.at(-1))) return;
  if (waiting.push(key) > 1) return;
  try {
    for (; waiting.length; waiting.shift()) await operate(controlOf(waiting[0]));
  } catch {
    document.body.classList.add("stale");
    waiting.length = 0;
  }
}

async function operate(control) {
  if (!control) return;
  const { form } = control;
  const body = form && new URLSearchParams(new FormData(form, control));
  const response = await (form ? fetch(form.action, { method: "POST", body }) : fetch(control.href));
  const fresh = await parsed(response);
  const focused = document.activeElement === control;
  document.querySelector("main").replaceWith(fresh.querySelector("main"));
  document.title = fresh.title;
  document.body.classList.remove("stale");
  if (response.ok) history.replaceState(null, "", response.url);
  scrollTo(0, 0);
  if (focused) controlOf(control.ariaKeyShortcuts)?.focus();
}

addEventListener("click", (event) => {
  const control = event.target.closest("[aria-keyshortcuts]");
  if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  press(control.ariaKeyShortcuts);
});

addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.repeat) return;
  if (target.matches("textarea")) {
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) target.form.requestSubmit();
  } else if (target.matches("fieldset input") && key === "Enter" && !event.isComposing) {
    event.preventDefault(); // which would press the form's first button, and so call another tool
    target.closest("fieldset").querySelector("button").click();
  } else if (!target.matches("input") && !event.ctrlKey && !event.metaKey && !event.altKey && key.length === 1) {
    press(key.toLowerCase());
  }
});

async function follow() {
  let shown = document.querySelector("main").outerHTML;
  while (document.querySelector("main[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    if (document.hidden) continue;
    const page = await fetch(location.href).then((response) => response.ok && parsed(response)).catch(() => null);
    document.body.classList.toggle("stale", !page);
    const fresh = page && page.querySelector("main");
    if (!fresh || fresh.outerHTML === shown) continue;
    shown = fresh.outerHTML;
    for (const details of document.querySelectorAll("details[id]")) {
      fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
    }
    // Only the parts that changed are replaced, so that a selection in another stays.
    const main = document.querySelector("main");
    const [before, after] = [[...main.children], [...fresh.children]];
    after.forEach((part, at) => (at >= before.length ? main.append(part) : part.isEqualNode(before[at]) || before[at].replaceWith(part)));
    before.slice(after.length).forEach((part) => part.remove());
    main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  }
}

follow();
