// The public API. The key is kept in the browser's storage, and is sent only in a header.

export class ApiError extends Error {
  constructor(status, error) {
    super(error?.message ?? `The server answered ${status}.`);
    this.status = status;
    this.type = error?.type;
  }
}

export const key = {
  get: () => sessionStorage.getItem("key") ?? localStorage.getItem("key"),
  set: (value, remember) => (remember ? localStorage : sessionStorage).setItem("key", value),
  forget: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem("key")),
};

/** Lists repeat their parameter, and blank values are left out. */
export function queryOf(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((v) => [name, v]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  return text.size ? `?${text}` : "";
}

export async function request(method, path, { query = {}, body, signal } = {}) {
  const response = await fetch(`v1/${path}${queryOf(query)}`, {
    method,
    signal,
    cache: "no-store",
    headers: { Authorization: `Bearer ${key.get()}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  }).catch((error) => {
    throw error.name === "AbortError" ? error : new ApiError(0, { message: "Waybill cannot be reached." });
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  throw new ApiError(response.status, (await response.json().catch(() => null))?.error);
}

export const get = async (path, query) => (await request("GET", path, { query })).json();

export async function send(method, path, body, query) {
  const response = await request(method, path, { body, query });
  return response.status === 204 ? null : response.json();
}

export async function download(path, name) {
  const link = document.createElement("a");
  const bytes = await (await request("GET", path)).arrayBuffer();
  link.href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
