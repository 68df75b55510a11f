// The account's streams.

import { call } from "../lib/api.js";
import { href, may } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { action } from "../ui/actions.js";
import { field } from "../ui/fields.js";
import { blankAsNull } from "../ui/forms.js";
import { card, chip, heading, link, paragraph, quiet } from "../ui/layout.js";
import { table } from "../ui/tables.js";

/** @param {Api["StreamView"]} [stream] */
const streamFields = (stream) => [
  field("Name", "name", { required: true, value: stream?.name }),
  field("Mail expires after", "maxAge", {
    value: stream?.maxAge,
    hint: "Such as 15m or 2d. Leave it blank to keep trying for as long as the server does.",
  }),
];

/** @param {Api["StreamView"]} stream */
const editAction = (stream) =>
  action({
    route: "PATCH /v1/streams/{stream}",
    label: "Edit",
    of: stream.slug,
    title: `Edit the stream ${stream.slug}`,
    confirm: "Save",
    repeatable: true,
    onlyEdits: true,
    ask: () => streamFields(stream),
    async run({ name, maxAge }) {
      const body = { name, maxAge: blankAsNull(maxAge) };
      await call("PATCH /v1/streams/{stream}", { path: { stream: stream.slug }, body });
      return `Saved ${stream.slug}.`;
    },
  });

/** @type {Columns<Api["StreamView"]>} */
const COLUMNS = {
  Slug: ({ slug }) =>
    may("GET /v1/messages") ? link(href("messages", { stream: slug }), slug) : slug,
  Name: ({ name, isDefault }) => [name, " ", isDefault && chip("default")],
  Status: ({ held }) =>
    held ? [chip("held"), " Too many bounces or complaints. Ask the operator."] : chip("active"),
  "Mail expires after": ({ maxAge }) => maxAge ?? quiet("the server's limit"),
  Action: editAction,
};

export function streamsPage() {
  const add = action({
    route: "POST /v1/streams",
    label: "Add a stream",
    title: "Add a stream",
    confirm: "Add",
    primary: true,
    repeatable: true,
    ask: () => [
      field("Slug", "slug", { required: true, hint: "What a send names, such as newsletter." }),
      streamFields(),
    ],
    async run({ slug, name, maxAge }) {
      const stream = await call("POST /v1/streams", {
        body: { slug, name, maxAge: maxAge || null },
      });
      return `Added ${stream.slug}.`;
    },
  });
  const streams = watch(() => call("GET /v1/streams"));
  return [
    heading("Streams", add),
    paragraph(quiet("Each stream has its own unsubscribes. Mail in the default one goes first.")),
    card(
      null,
      streams.view(({ data }) => table("Streams", COLUMNS, data)),
    ),
  ];
}
