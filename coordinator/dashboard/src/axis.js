// Ticks and widths for the diagrams that are drawn as SVG.

import { useLayoutEffect, useRef, useState } from "./vendor.js";

/** Returns at most `maxCount` + 1 multiples of 1, 2 or 5 times a power of ten. @param {number} low @param {number} high @param {number} maxCount */
export function computeTicks(low, high, maxCount) {
  const minStep = (high - low) / Math.max(1, maxCount);
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= minStep) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step || 0);
}

/** Returns a ref for an element, and its width in pixels, so that a diagram's text is not scaled down with it. */
export function useElementWidth() {
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(Math.floor(entry.contentRect.width)));
    if (ref.current) observer.observe(ref.current);
    setWidth(ref.current?.clientWidth ?? 0);
    return () => observer.disconnect();
  }, []);
  return { ref, width };
}
