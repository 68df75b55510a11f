// A request that failed.

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {Partial<Api["Error"]>} [error]
   */
  constructor(status, error) {
    super(error?.message ?? `The server answered ${status}.`);
    this.status = status;
    this.fields = error?.fields ?? [];
  }

  /** Whether the server may have done what was asked. A proxy's 5xx does not tell either. */
  get isUncertain() {
    return this.status === 0 || this.status >= 500;
  }

  /** Whether an earlier request with the same idempotency key, and another body, was accepted. */
  get isReusedKey() {
    return this.fields[0]?.path === "idempotencyKey";
  }
}

/**
 * An error that the console finds by itself, and that is shown as one of the API's is.
 * @param {string} path the field's name
 * @param {string} message
 */
export const fieldError = (path, message) =>
  new ApiError(400, { message, fields: [{ path, message }] });

/**
 * The API names a part of a field too, such as "to.1". Return the field that is meant.
 * @param {string} path
 * @param {string[]} names
 */
export const fieldFor = (path, names) =>
  names
    .filter((name) => `${path}.`.startsWith(`${name}.`))
    .sort((one, other) => other.length - one.length)
    .at(0);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** Whether the work was for a page or a key that has gone. @param {unknown} error */
export const isAbandoned = (error) => error instanceof Error && error.name === "AbortError";
