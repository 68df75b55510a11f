// Reading a list again without moving the reader, although new rows arrive at its top.

/**
 * @template Row
 * @typedef {(cursor: string | null) => Promise<{data: Row[], nextCursor: string | null}>} Loader
 */

/**
 * The stretch of a list that is shown. A row's id is also the cursor that follows it.
 * @typedef {object} Stretch
 * @property {string} first the id of its first row
 * @property {number} count
 */

/**
 * Without `held`, return the first page. With it, return that stretch, and any new rows above it.
 * If there is a whole page of those, they are left out, and `isBehind` is true. The stretch's first
 * row is then left out too, because no cursor reads it again.
 * @template {{id: string}} Row
 * @param {Loader<Row>} load
 * @param {Stretch | null} held
 * @returns {Promise<{rows: Row[], hasMore: boolean, isBehind: boolean}>}
 */
export async function readRows(load, held) {
  const top = await load(null);
  if (!held || !top.nextCursor) {
    return { rows: top.data, hasMore: Boolean(top.nextCursor), isBehind: false };
  }
  let page = top;
  let rows = [...top.data];
  let arrivals = rows.findIndex((row) => row.id === held.first);
  let isBehind = false;
  if (arrivals < 0) {
    // Either the first row is gone, or it has been pushed off the first page.
    const below = await load(held.first);
    arrivals = rows.findIndex((row) => row.id === below.data[0]?.id);
    isBehind = arrivals < 0;
    if (isBehind) [page, rows, arrivals] = [below, [...below.data], -1];
  }
  const wanted = arrivals + held.count;
  while (rows.length < wanted && page.nextCursor) {
    page = await load(page.nextCursor);
    rows.push(...page.data);
  }
  const hasMore = rows.length > wanted || Boolean(page.nextCursor);
  return { rows: rows.slice(0, wanted), hasMore, isBehind };
}
