// Keeps the keyboard focus on a control while live data moves it, within its table or to another.

import { options } from "./vendor.js";

/** @param {Element} element */
const getControlKey = (element) => element.getAttribute("href") ?? element.getAttribute("aria-label");

/** Calls `render`, and focuses the same control again if that has moved or replaced it. @param {() => void} render */
export function renderKeepingFocus(render) {
  const focused = document.activeElement;
  const key = focused && getControlKey(focused);
  render();
  if (!focused || focused === document.body || document.activeElement !== document.body) return;
  const findReplacement = () =>
    [...document.querySelectorAll(`main ${focused.localName}`)].find((other) => key && getControlKey(other) === key);
  const control = focused.isConnected ? focused : findReplacement();
  /** @type {HTMLElement | undefined} */ (control)?.focus({ preventScroll: true });
}

options.debounceRendering = (render) => queueMicrotask(() => renderKeepingFocus(render));
