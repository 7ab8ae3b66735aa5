// The third-party libraries, with a stricter type for `h`.

import { h as createElement } from "preact";

export { options, render } from "preact";
export { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
export { default as UPlot } from "uplot";

/**
 * Creates an element. Strings among the children become text, and never markup.
 * @type {{
 *   (tag: string, attributes?: object | null, ...children: Child[]): Child,
 *   <P>(component: (props: P) => Child, props: NoInfer<P> & {key?: string}): Child,
 * }}
 */
export const h = /** @type {never} */ (createElement);
