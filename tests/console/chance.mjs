/** Seeded random choices, for tests of properties. */
export function chance(seed) {
  let state = seed;
  const below = (limit) => {
    state = (state * 48_271) % 2_147_483_647;
    return state % limit;
  };
  const text = (letters, most) =>
    Array.from({ length: below(most + 1) }, () => letters[below(letters.length)]).join("");
  return { below, text };
}
