// The API's types, for the type checker. `scripts/check-console` makes "#openapi" from the routes.

import type { components, paths } from "#openapi";

type Method = "get" | "post" | "patch" | "delete";

type Entry = {
  [P in keyof paths]: {
    [M in Method]: paths[P][M] extends undefined
      ? never
      : { route: `${Uppercase<M>} ${P}`; operation: paths[P][M] };
  }[Method];
}[keyof paths];

type Operations = { [E in Entry as E["route"]]: E["operation"] };

type JsonOf<T> = T extends { content: { "application/json": infer Body } } ? Body : null;

declare global {
  type Api = components["schemas"];

  /** A method and a path, as `GET /v1/caller` lists them. */
  type Route = keyof Operations;

  type Answer<R extends Route> = Operations[R] extends { responses: infer Responses }
    ? JsonOf<Responses[Extract<keyof Responses, number>]>
    : never;

  interface CallOptions<R extends Route> {
    path?: Record<string, string>;
    query?: { [Name in keyof NonNullable<Operations[R]["parameters"]["query"]>]?: unknown };
    body?: Operations[R] extends { requestBody: infer Body } ? JsonOf<Body> : never;
    file?: Blob;
    /** For an operator. By default it is the account that the page shows. */
    account?: string;
    signal?: AbortSignal;
  }

  /** Values whose shape the API does not describe: a form's, or an event's detail. */
  // biome-ignore lint/suspicious/noExplicitAny: each use knows its own keys
  type Loose = Record<string, any>;

  /** What can go into an element. Empty values are left out. */
  type Child = Node | string | number | false | null | undefined | Child[];

  /** Each heading of a table, with a function from a row to its cell. */
  type Columns<Row> = Record<string, (row: Row) => Child>;

  interface PageAddress {
    accountId: string | null;
    page: string;
    id: string;
    query: URLSearchParams;
  }

  type PageView = (address: PageAddress) => Child | Promise<Child>;
}
