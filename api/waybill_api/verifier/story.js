// What a verified receipt says, in the words of the engine's proof/story.py.

const OUTCOMES = new Map([
  ["delivered", "accepted it"],
  ["deferred", "did not take it yet"],
  ["bounced", "refused it"],
  ["failed", "did not take it, and the sender gave up"],
]);

function tell(events, statement) {
  const lines = [];
  if (statement.simulated === true) lines.push("This is a test account's mail. It went to a simulator, and reached nobody.");
  const lastOutcome = events.findLast(({ type }) => OUTCOMES.has(type))?.seq ?? 0;
  for (const event of events) {
    if (event.type !== "attempted" || event.seq > lastOutcome) lines.push(`${event.at}: ${wordsFor(event)}`);
  }
  if (events.some(({ detail }) => detail?.outcome === "unknown") && !events.some(({ type }) => type === "delivered")) {
    lines.push("One attempt's outcome is unknown, so the message may have arrived even so.");
  }
  for (const { seq, at } of statement.restores ?? []) {
    const effect = seq > events[0].seq ? "Events of this message may have been lost." : "That was before this message.";
    lines.push(`${at}: the record was restored from a backup. ${effect}`);
  }
  return [...lines, `As of ${statement.at}, nothing else was on record for this message.`];
}

function wordsFor({ type, detail }) {
  if (detail === null) return `there was an event of the type ${type}, whose details have been erased.`;
  const text = (name) => (["string", "number"].includes(typeof detail[name]) ? String(detail[name]) : "");
  if (type === "accepted") {
    const subject = text("subject") ? `the subject "${text("subject")}"` : "no subject";
    return `${text("from")} submitted a message for ${text("to")}, with ${subject}.`;
  }
  if ("report" in detail) {
    const what = type === "complained" ? "a complaint" : "a bounce";
    const peer = text("peer") ? ` from ${text("peer")}` : "";
    const vouched = detail.authenticated === true ? `was signed by ${text("signedBy")}` : "was not authenticated";
    return `a third party reported ${what}${peer}. That is its word, and the report ${vouched}.`;
  }
  if (OUTCOMES.has(type) && text("stage") === "dns") return `no server was reached (${type}): ${text("response") || text("error")}`;
  if (OUTCOMES.has(type) && text("code")) {
    const server = detail.simulated === true ? "the simulator" : `the server ${text("host")} at ${text("ip")}`;
    return `${server} ${OUTCOMES.get(type)}, with "${text("code")} ${text("response")}". ${channelOf(detail)}`;
  }
  if (OUTCOMES.has(type) || type === "rejected") {
    const result = detail.outcome === "unknown" ? "it may or may not have arrived" : "it was not delivered";
    return `${result} (${type}): ${text("error") || text("reason")}.`;
  }
  return new Map([
    ["attempted", "an attempt to deliver it began, and no server's answer is on record."],
    ["scheduled", `it was scheduled for ${text("scheduledAt")}.`],
    ["schedule_canceled", "the sender cancelled it before it was due."],
    ["suppressed", `the address was suppressed (${text("reason")}).`],
  ]).get(type) ?? `there was an event of the type ${type}.`;
}

function channelOf({ tls, certificate }) {
  if (!tls) return "The connection was not encrypted, so nothing shows who answered.";
  if (certificate === "verified") return "The connection was encrypted, and the server's certificate was verified.";
  if (certificate === "unchecked") return "The connection was encrypted, but the server's certificate was not checked.";
  return "The connection was encrypted. The record does not say if the certificate was checked.";
}
