// Routing. The view state is in the URL fragment, as `#/runs/RUN/TAB?stage=NAME`.

/** The fragment that the views have been told about. It lags `location.hash` until `hashchange` is dispatched. */
let renderedHash = location.hash;
addEventListener("hashchange", () => {
  renderedHash = location.hash;
});

export function getRoute() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { parts: path.split("/"), query: new URLSearchParams(query.join("?")), path };
}

/** Returns the URL of a view. Empty parameters are omitted. @param {string} path @param {Record<string, string>} params */
export function formatRoute(path, params) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value));
  return `#/${path}${query.size ? `?${query}` : ""}`;
}

/** Returns this view's URL with `params` set; an empty value removes a parameter. @param {Record<string, string>} params */
export function withQueryParams(params) {
  const { path, query } = getRoute();
  return formatRoute(path, { ...Object.fromEntries(query), ...params });
}

/** @param {Record<string, string>} params */
export const setQueryParams = (params) => location.replace(withQueryParams(params));

/** Like `setQueryParams`, without a `hashchange` event. @param {Record<string, string>} params @param {unknown} state */
export function replaceQueryParams(params, state = null) {
  history.replaceState(state, "", withQueryParams(params));
  renderedHash = location.hash;
}

/** Returns the empty string for a parameter that is absent, or that `pinDefaults` has set. @param {string} name */
export const getQueryParam = (name) =>
  history.state?.defaults?.includes(name) ? "" : (getRoute().query.get(name) ?? "");

/**
 * Writes what the view displays into the URL, so that a copied link shows the same. The history entry records which
 * parameters the user has not chosen, so that this tab still follows the run.
 * @param {Record<string, string>} params
 */
export function pinDefaults(params) {
  const defaults = Object.keys(params).filter((name) => !getQueryParam(name));
  const defaultParams = Object.fromEntries(defaults.map((name) => [name, params[name]]));
  if (location.hash === renderedHash && withQueryParams(defaultParams) !== location.hash) {
    replaceQueryParams(defaultParams, { defaults });
  }
}
