// The part of the URL after "#": #/PAGE/ID?FILTERS. For an operator it may start with /as/ACCOUNT.

/**
 * A list repeats its name. Values are trimmed, and blank ones are left out.
 * @param {Record<string, unknown>} values
 */
export function queryOf(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) =>
    [value].flat().map((each) => [name, String(each ?? "").trim()]),
  );
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value)));
  return text && `?${text}`;
}

/**
 * @param {string} hash
 * @returns {PageAddress}
 */
export function parseAddress(hash) {
  const [path, ...search] = hash.replace(/^#/, "").split("?");
  const parts = path.split("/").filter(Boolean);
  const [, accountId = null] = parts[0] === "as" ? parts.splice(0, 2) : [];
  const query = new URLSearchParams();
  for (const [name, value] of new URLSearchParams(search.join("?"))) {
    if (value.trim()) query.append(name, value.trim());
  }
  return { accountId, page: parts[0]?.toLowerCase() ?? "", id: parts[1] ?? "", query };
}

/**
 * @param {string | null} accountId
 * @param {string} path
 * @param {Record<string, unknown>} [query]
 */
export const addressOf = (accountId, path, query = {}) =>
  `#/${accountId ? `as/${accountId}/` : ""}${path}${queryOf(query)}`;
